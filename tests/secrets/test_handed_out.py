"""A secret that a response hands out under one cassette stays out of the run's later ones."""

import httpx
import pytest
from scripted import chat, completion, json_reply

import cuemark
from cuemark.matching import config
from cuemark.matching.config.run import Run

TOKEN = "Hn4xW8bQ2rT6yM1cV9kD5sLp"
CLAIMS = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0"
HANDED_OUT = {
    "by-name": ("session_token", TOKEN),
    "jwt": ("session_token", f"{CLAIMS}.{TOKEN}"),
    "by-redact": ("member", TOKEN),
}


@pytest.fixture
def using(tmp_path):
    options = {"include_hosts": "127.0.0.1", "redact": {"fields": ["member"]}}
    return lambda name, record: cuemark.use_cassette(tmp_path / f"{name}.json", record=record, **options)


@pytest.fixture(params=HANDED_OUT)
def log_in(request, server):
    name, value = HANDED_OUT[request.param]
    server.respond = lambda received: json_reply(
        {name: value} if received.path == "/login" else completion(f"Noted: {value}")
    )
    return lambda: httpx.post(f"{server.url}/login").json()[name]


def ask(server, prompt):
    return httpx.post(server.chat_url, json=chat(prompt)).json()["choices"][0]["message"]["content"]


@pytest.mark.parametrize("prompt", ["Use {}", "What is my token?"], ids=["sent", "only-received"])
def test_a_later_cassette_hides_it_and_replays(log_in, prompt, using, server, tmp_path):
    for mode in ("missing", "none"):
        with using("login", mode):
            token = log_in()
        with using("chat", mode):
            assert ask(server, prompt.format(token)) == f"Noted: {token}"
        server.stop()
    assert TOKEN not in (tmp_path / "chat.json").read_text()


@pytest.mark.parametrize(
    "place",
    [
        lambda token: {"headers": {"authorization": f"Bearer {token}"}},
        lambda token: {"headers": {"cookie": f"session={token}"}},
        lambda token: {"params": {"access_token": token}},
    ],
    ids=["header", "cookie", "query"],
)
def test_it_replays_where_it_is_also_sent_as_a_credential(log_in, place, using, server, tmp_path):
    for mode in ("missing", "none"):
        with using("login", mode):
            token = log_in()
        with using("chat", mode):
            answer = httpx.post(f"{server.url}/notes", json={"text": f"Use {token}"}, **place(token))
            assert f"Noted: {token}" in answer.text
        server.stop()
    assert TOKEN not in (tmp_path / "chat.json").read_text()


def test_a_named_value_that_is_another_tests_constant_comes_back_to_that_test(using, server, tmp_path):
    plan = "enterprise-annual-2027"
    server.reply(json_reply({"member": plan}), json_reply(completion(f"What is {plan}?")))
    for mode in ("missing", "none"):
        with using("login", mode):
            httpx.post(f"{server.url}/login")
        with using("chat", mode):
            assert ask(server, f"Explain {plan}") == f"What is {plan}?"
        server.stop()
    assert plan not in (tmp_path / "chat.json").read_text()


def test_a_test_that_has_the_value_from_elsewhere_replays_alone(log_in, using, server, monkeypatch):
    with using("login", "missing"):
        token = log_in()
    with using("chat", "missing"):
        ask(server, f"Use {token}")
    server.stop()
    another_run = Run()
    monkeypatch.setattr(config, "runs", [lambda: another_run])
    with using("chat", "none"):
        assert ask(server, f"Use {token}").startswith("Noted")
    with pytest.raises(cuemark.CassetteMiss), using("chat", "none"):
        ask(server, f"Use {token[:-3]}7bQ")


def test_a_login_fixtures_token_is_in_no_cassette(pytester, server):
    server.respond = lambda received: json_reply(
        {"session_token": TOKEN} if received.path == "/login" else completion("Done")
    )
    pytester.makepyfile(
        f"""
        import httpx, pytest

        pytestmark = pytest.mark.cassette(include_hosts=["127.0.0.1"])

        @pytest.fixture(scope="module")
        def token():
            return httpx.post("{server.url}/login").json()["session_token"]

        @pytest.mark.parametrize("number", [1, 2])
        def test_it(token, number):
            assert httpx.get(f"{server.url}/sessions/{{token}}").is_success
        """
    )
    for mode in ("missing", "none"):
        result = pytester.runpytest_subprocess("-p", "no:asyncio", f"--cassette-record={mode}")
        result.assert_outcomes(passed=2)
        server.stop()
    files = list(pytester.path.glob("cassettes/**/*.json"))
    assert len(files) == 3
    assert not any(TOKEN in file.read_text() for file in files)
