"""The project's folder and `tmp_path` in a prompt, across real runs of pytest."""

from scripted import completion, json_reply

TEST = """
import httpx2, pytest

@pytest.mark.cassette
@pytest.mark.parametrize("n", range(3))
def test_a_name_so_long_that_its_cases_share_a_prefix(tmp_path, n):
    prompt = f"Copy {{__file__}} to {{tmp_path / 'a.txt'}}"
    answer = httpx2.post("{url}", json={{"model": "m", "messages": [{{"role": "user", "content": prompt}}]}})
    assert answer.json()["choices"][0]["message"]["content"] == prompt
"""


def test_a_moved_project_replays_under_xdist(pytester, server, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    server.respond = lambda request: json_reply(completion(request.json["messages"][0]["content"]))
    first = pytester.mkdir("first")
    (first / "pytest.ini").write_text("[pytest]\naddopts = -p cuemark -p xdist")
    (first / "test_it.py").write_text(TEST.format(url=server.chat_url))
    pytester.runpytest_subprocess(first, "--cassette-record=missing").assert_outcomes(passed=3)
    second = first.rename(first.with_name("second"))
    server.stop()
    pytester.runpytest_subprocess(second, "-n2", f"--basetemp={second / 'tmp'}").assert_outcomes(passed=3)
