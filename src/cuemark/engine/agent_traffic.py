"""What Claude Code and Codex send beside their calls to a model. None of it is stored.

It comes from timers and caches, so no two runs send the same, and its answers describe the account.
"""

from __future__ import annotations

import re
from typing import Literal

from cuemark.providers.endpoints import OTHER, Endpoint
from cuemark.wire.messages import Request

SideRole = Literal["withheld", "tracing", "download"]

# Claude Code's requests name it, its runtime or its HTTP library. Codex runs git to fetch its plugins.
_CLIENTS = ("claude-c", "Bun/", "axios/", "git/")
_ANTHROPIC = r"api\.anthropic\.com"
_CHATGPT = r"[^/]+/backend-api"
_TITLE = b'"text":"You are naming a coding session'
_ROLES: dict[SideRole, tuple[str, ...]] = {
    # Their answers change the prompt or the tools, so a recording must do without them as a replay does.
    "withheld": (
        rf"{_ANTHROPIC}/(api/(eval[\w-]*|features|claude_cli/bootstrap|model_selector)|v1/mcp_servers)",
        r"downloads\.claude\.ai/(model-catalog|claude-code-releases/plugins)",
        rf"{_CHATGPT}/(ps|plugins|connectors|wham/apps)",
        r"(github\.com|api\.github\.com/repos|codeload\.github\.com)/openai/plugins(\.git)?",
    ),
    "tracing": (
        rf"{_ANTHROPIC}/api/(event_logging|claude_code/metrics)",
        rf"{_CHATGPT}/codex/analytics-events",
    ),
    # The account, its policies, and updates. A made-up token would be saved over the user's login.
    "download": (
        rf"{_ANTHROPIC}/(api/(claude_\w+|oauth|organizations?|directory)|mcp-registry)",
        r"[^/]+/api/hello",
        r"(platform\.claude\.com|console\.anthropic\.com)/v1/oauth|auth\.openai\.com",
        r"downloads\.claude\.ai|storage\.googleapis\.com/claude-code-dist-[\w-]+",
        rf"{_CHATGPT}/(wham|accounts)",
        r"(api\.github\.com/repos|raw\.githubusercontent\.com)/(openai/codex|anthropics/claude-code)",
    ),
}


def is_codex_socket(request: Request) -> bool:
    """On a WebSocket, Codex warms up in a race with its first turn. Refused one with a 426, it uses HTTP."""
    is_for_turns = "x-codex-window-id" in request.headers and request.url.endswith("/responses")
    return is_for_turns and "sec-websocket-key" in request.headers


def role(request: Request, endpoint: Endpoint) -> SideRole | None:
    headers = request.headers
    if "originator" not in headers and not headers.get("user-agent", "").startswith(_CLIENTS):
        return None
    if is_codex_socket(request):
        return "withheld"
    if "originator" in headers and "/models?client_version=" in request.url:
        return "withheld"
    if "x-app" in headers and _TITLE in request.body:  # it races with the turn, and with the exit
        return "withheld"
    if endpoint.api is not OTHER:
        return None
    place = endpoint.host + endpoint.path
    for found, places in _ROLES.items():
        if re.match(rf"({'|'.join(places)})(/|$)", place):
            return found
    return None
