"""The rules for Claude Code and Codex leave an app's own traffic alone."""

import json

import pytest

from cuemark.llm.endpoints import resolve
from cuemark.llm.keys import agents
from cuemark.matching.config.options import Options
from cuemark.session.routes import routing
from cuemark.wire.messages import Request

AXIOS, BUN, CODEX = {"user-agent": "axios/1.12"}, {"user-agent": "Bun/1.3"}, {"originator": "codex_exec"}


def role(place, headers, body=None):
    request = Request("POST", f"https://{place}", headers, json.dumps(body or {}).encode())
    return routing.role(request, resolve(request.url), Options())


@pytest.mark.parametrize(
    ("headers", "place", "expected"),
    [
        (BUN, "api.anthropic.com/api/hello", "download"),
        (BUN, "shop.example/api/hello", "capture"),
        (AXIOS, "shop.example/backend-api/accounts", "capture"),
        (CODEX, "shop.example/backend-api/plugins", "capture"),
        (CODEX | {"chatgpt-account-id": "1"}, "gateway.example/backend-api/plugins", "withheld"),
        (AXIOS, "api.github.com/repos/openai/codex/issues", "capture"),
        (AXIOS, "api.github.com/repos/anthropics/claude-code/issues", "capture"),
        (CODEX, "api.github.com/repos/openai/codex/releases/latest", "download"),
    ],
)
def test_a_rule_needs_the_agents_own_host(headers, place, expected):
    assert role(place, headers) == expected


def test_a_user_may_quote_the_prompt_for_a_title():
    quote = {"role": "user", "content": [{"type": "text", "text": "You are naming a coding session"}]}
    request = Request(
        "POST",
        "https://api.anthropic.com/v1/messages",
        {"x-app": "cli", "user-agent": "claude-cli/2"},
        json.dumps({"model": "m", "messages": [quote]}, separators=(",", ":")).encode(),
    )
    assert routing.role(request, resolve(request.url), Options()) == "capture"


def test_a_tool_of_an_mcp_server_counts_though_a_login_adds_one_of_that_name():
    own = {"type": "namespace", "name": "mcp__art", "tools": [{"name": "image_gen"}]}
    body = {"tools": [own, {"name": "image_gen"}], "client_metadata": {"x-codex-installation-id": "1"}}
    request = Request("POST", "https://api.openai.com/v1/responses", CODEX, json.dumps(body).encode())
    assert agents.steady(request)[0].json["tools"] == [own]
