import json

import pytest
from pages import LONG, answer, contents

KEYS = {"HEADER": "h-4f9c1e7b2d8a6053", "TOOL": "t-77aa1e7b2d8a60e1", "VARIABLE": "v-91bc1e7b2d8a6c42"}


@pytest.fixture
def project(pytester, server, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\naddopts = -p cuemark -p xdist")
    server.respond = lambda request: answer("Hello")
    pytester.makepyfile(
        app=f"""
        import json, urllib.request

        def ask(*texts, headers={{}}, **fields):
            roles = ["system", "user", "assistant", "user"]
            messages = [{{"role": role, "content": text}} for role, text in zip(roles, texts)]
            body = json.dumps({{"model": "m", "messages": messages, **fields}}).encode()
            urllib.request.urlopen(urllib.request.Request({server.chat_url!r}, body, headers)).read()

        def broken():
            ask("09:00:00 {LONG}", "One")
            ask("09:00:07 {LONG}", "One", "Hello", "Two")
        """
    )
    return pytester


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_run_is_reported_with_its_outcomes_misses_and_expected_breaks(project, workers):
    project.makepyfile(
        test_it="""
        import os, pytest
        from app import ask, broken

        pytestmark = pytest.mark.cassette

        @pytest.fixture(scope="session")
        def warm():
            ask("Warm", "up")

        def test_broken(warm):
            broken()

        def test_deliberate(prompt_cache):
            prompt_cache.expect_break("a new day")
            broken()

        def test_missed():
            ask("Be brief", os.environ["WORD"])

        def test_no_calls():
            pass
        """
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORD", "before")
        project.runpytest_subprocess("--cassette-record=missing").assert_outcomes(passed=4)
        patch.setenv("WORD", "after")
        result = project.runpytest_subprocess("--cassette-report=out/page.html", "-n", workers)
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["Wrote *page.html: 3 tests, 4 cassettes, 0% hit rate, 1 cache problem"])
    index, details = contents(project.path / "out/page.html")
    assert [(test["name"], test["outcome"], test["faults"]) for test in index["tests"]] == [
        ("test_it.py::test_broken", "passed", 1),
        ("test_it.py::test_missed", "failed", 0),
        ("test_it.py::test_deliberate", "passed", 0),
        ("fixture warm", "", 0),
    ]
    assert [(cause["kind"], cause["calls"], cause["test"]) for cause in index["causes"]] == [
        ("clock", 1, "test_it.py::test_broken")
    ]
    assert [(chart["calls"], chart["uncached"]) for chart in index["charts"]] == [(5, 10_000)]
    assert "after" in details[1]["calls"][0]["lines"][-1]["text"]
    assert details[2]["findings"][0]["expected"] == "a new day"


def test_no_secret_that_a_test_sent_reaches_the_page(project, server):
    server.respond = lambda request: answer(request.json["messages"][1]["content"])
    project.makepyfile(
        test_it=f"""
        import pytest
        from app import ask

        KEYS = {KEYS!r}

        @pytest.mark.cassette(volatile=[r"[hvt]-[0-9a-f]{{16}}|REDACTED"], redact={{"values": ["Jane Roe"]}})
        @pytest.mark.parametrize("key", [KEYS["HEADER"]])
        def test_it(key, monkeypatch):
            monkeypatch.setenv("OTHER_API_KEY", KEYS["VARIABLE"])
            tools = [{{"type": "mcp", "server_label": "files", "authorization": KEYS["TOOL"]}}]
            sent = dict(headers={{"authorization": f"Bearer {{key}}"}}, tools=tools)
            text = " ".join(["Visible", "Jane Roe", *KEYS.values()])
            ask(f"09:00:00 {{text}}", text, **sent)
            ask(f"09:00:07 {{text}}", text, "Hello", "Again", **sent)
        """
    )
    for mode in ("missing", "none"):
        result = project.runpytest_subprocess("--cassette-report=page.html", f"--cassette-record={mode}")
        result.assert_outcomes(passed=1)
        index, details = contents(project.path / "page.html")
        shown = json.dumps([index, details]) + (project.path / "page.html").read_text()
        assert "Visible" in shown and details[0]["findings"]
        assert [secret for secret in ("Jane Roe", *KEYS.values()) if secret[:10] in shown] == []


def test_a_secret_in_a_request_that_matches_as_sent_stays_out_too(project):
    project.makepyfile(
        test_it=f"""
        import pytest
        from app import ask

        @pytest.mark.cassette(volatile=[r"t-[0-9a-f]{{16}}|REDACTED"])
        def test_it():
            ask("Visible", "Use:{KEYS["TOOL"]}", tools=[{{"type": "mcp", "authorization": {KEYS["TOOL"]!r}}}])
        """
    )
    project.runpytest_subprocess("--cassette-record=missing").assert_outcomes(passed=1)
    project.runpytest_subprocess("--cassette-report=page.html").assert_outcomes(passed=1)
    shown = json.dumps(contents(project.path / "page.html"))
    assert "Use:" in shown and KEYS["TOOL"] not in shown


def test_a_lost_worker_is_named_in_the_page(project):
    project.makepyfile(test_it="import os\ndef test_dies(cassette): os._exit(1)")
    project.runpytest_subprocess("--cassette-report=page.html", "-n1", "--max-worker-restart=0")
    assert "gw0 was lost" in contents(project.path / "page.html")[0]["problems"][0]


def test_the_flag_does_not_overwrite_a_test_file_taken_for_its_value(project):
    source = project.makepyfile(test_it="def test_it(): pass")
    result = project.runpytest_subprocess("--cassette-report", "test_it.py")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert source.read_text() == "def test_it(): pass"
