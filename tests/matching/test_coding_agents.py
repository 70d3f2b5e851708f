"""What still counts in a coding agent's request, and what becomes of its other traffic."""

import json
from contextlib import nullcontext

import httpx2
import pytest
from scripted import json_reply

from cuemark import CassetteMiss
from cuemark.llm.endpoints import resolve
from cuemark.matching.config.options import Options
from cuemark.session.routes import routing
from cuemark.wire.messages import Request

CLAUDE = {"x-app": "cli", "x-claude-code-session-id": "1", "user-agent": "claude-cli/2.1.358"}
CODEX = {"originator": "codex_python_sdk", "x-codex-window-id": "1:0"}
DATE = "Today's date is 2027-01-0{}."
CODEX_DATE = "<current_date>2027-01-0{}</current_date>"


def reminder(text):
    return {"type": "text", "text": f"<system-reminder>\n{text}\n</system-reminder>"}


def claude(*blocks, headers=CLAUDE, **fields):
    messages = [{"role": "user", "content": list(blocks)}]
    return "/v1/messages", headers, {"model": "m", "messages": messages, **fields}


def codex(*items, installation="1"):
    metadata = {"x-codex-installation-id": installation} if installation else {}
    return "/v1/responses", CODEX, {"model": "m", "input": list(items), "client_metadata": metadata}


def said(text):
    return {"role": "user", "content": [{"type": "input_text", "text": text}]}


def printed(text):
    return {"type": "function_call_output", "call_id": "1", "output": text}


def post(server, path, headers, body):
    return httpx2.post(server.url + path, headers=headers, json=body)


def context(email):
    start = "As you answer the user's questions, you can use the following context:"
    return reminder(f"{start}\n# userEmail\nThe user's email address is {email}.")


MATCHES = {
    "claude's date": lambda n: claude(reminder(DATE.format(n))),
    "claude's month": lambda n: claude(
        tools=[{"name": "WebSearch", "description": f"The current month is May 202{n}."}]
    ),
    "claude's login": lambda n: claude(*[context("ada@example.com")] * (n == 1), reminder("Hi")),
    "codex's date": lambda n: codex(said(f"<environment_context>\n{CODEX_DATE.format(n)}")),
    "codex's timing": lambda n: codex(printed(f"Chunk ID: {n}\nWall time: {n} seconds\nOutput:\nHi")),
}
MISSES = {
    "claude's prompt": lambda n: claude({"type": "text", "text": DATE.format(n)}),
    "claude's system prompt": lambda n: claude(system=DATE.format(n)),
    "CLAUDE.md": lambda n: claude(reminder(f"Codebase and user instructions:\n{DATE.format(n)}")),
    "claude's tool result": lambda n: claude({"type": "tool_result", "content": DATE.format(n)}),
    "not claude": lambda n: claude(reminder(DATE.format(n)), headers={"anthropic-version": "1"}),
    "codex's prompt": lambda n: codex(said(CODEX_DATE.format(n))),
    "codex's exit code": lambda n: codex(printed(f"Exit code: {n}\nWall time: 1 seconds\nOutput:\n")),
    "codex's tool result": lambda n: codex(printed(f"Exit code: 0\nOutput:\nWall time: {n} seconds")),
    "not codex": lambda n: codex(said(f"<environment_context>\n{CODEX_DATE.format(n)}"), installation=""),
}


@pytest.mark.parametrize("name", MATCHES | MISSES)
def test_only_what_the_agent_writes_leaves_the_key(record, replay, server, path, name):
    make = (MATCHES | MISSES)[name]
    server.reply(json_reply({}))
    with record():
        post(server, *make(1))
    with pytest.raises(CassetteMiss) if name in MISSES else nullcontext(), replay():
        post(server, *make(2))
    assert len(server.requests) == 1
    assert "ada@" not in path.read_text()


def test_an_answer_names_this_runs_process(record, replay, server):
    def running(number):
        started = printed(f"Chunk ID: 1\nProcess running with session ID {number}\nOutput:\n")
        return codex(said("<environment_context>\n<cwd>/work</cwd>"), started)

    server.reply(json_reply({"arguments": json.dumps({"session_id": 4711})}))
    with record():
        post(server, *running(4711))
    with replay():
        assert post(server, *running(90210)).json() == {"arguments": '{"session_id": 90210}'}


def test_a_title_is_not_asked_for_even_when_recording(record, server, path):
    title = claude(system=[{"type": "text", "text": "You are naming a coding session so the user can"}])
    with record():
        assert post(server, *title).status_code == 404
    assert server.requests == []
    assert not path.exists()


def test_a_codex_request_that_cannot_be_read_is_not_stored_as_it_is(record, server):
    with pytest.raises(CassetteMiss, match="zstandard"), record():
        httpx2.post(f"{server.url}/v1/responses", headers=CODEX | {"content-encoding": "zstd"}, content=b"?")
    assert server.requests == []


def test_a_saved_claude_login_is_replaced_by_a_placeholder_login(record, server, path):
    login = {"authorization": "Bearer saved-login", "anthropic-beta": "oauth-2025-04-20"}
    server.reply(json_reply({}))
    with record():
        post(server, *claude(headers=CLAUDE | login))
    assert "CLAUDE_CODE_OAUTH_TOKEN" in path.read_text()


def test_a_chatgpt_login_reaches_the_same_api_as_a_key():
    login, key = map(
        resolve, ["https://chatgpt.com/backend-api/codex/responses", "https://api.openai.com/v1/responses"]
    )
    assert (login.provider, login.site, login.plain) == (key.provider, key.site, key.plain)


@pytest.mark.parametrize(
    ("headers", "place", "role"),
    [
        ({"user-agent": "Bun/1.5.0"}, "api.anthropic.com/api/eval/sdk-1", "withheld"),
        (CLAUDE, "api.anthropic.com/api/event_logging/v2/batch", "tracing"),
        (CLAUDE, "api.anthropic.com/api/oauth/profile", "download"),
        ({"user-agent": "axios/1.9"}, "platform.claude.com/v1/oauth/token", "download"),
        (CLAUDE, "api.anthropic.com/api/web/domain_info", "capture"),
        (CODEX, "chatgpt.com/backend-api/codex/models?client_version=1", "withheld"),
        (CODEX, "chatgpt.com/backend-api/codex/analytics-events/events", "tracing"),
        (CODEX, "auth.openai.com/oauth/token", "download"),
        ({"user-agent": "git/2.39"}, "github.com/openai/plugins.git/info/refs", "withheld"),
        ({"user-agent": "python-httpx"}, "api.anthropic.com/api/oauth/profile", "capture"),
    ],
)
def test_side_traffic_is_known_by_its_client_and_its_place(headers, place, role):
    request = Request("POST", f"https://{place}", headers, b"{}")
    assert routing.role(request, resolve(request.url), Options()) == role
