"""What Claude Code and Codex send beside their calls to a model. None of it is stored.

It comes from timers and caches, so no two runs send the same, and its answers describe the account.
"""

from __future__ import annotations

import re
from typing import Literal

from cuemark.llm.endpoints import OTHER, Endpoint
from cuemark.wire import jsonio
from cuemark.wire.messages import Request

SideRole = Literal["withheld", "tracing", "download"]

_Places = dict[SideRole, tuple[str, ...]]

# "withheld": their answers change the prompt or the tools, so a recording must do without them too.
# "download": the account, its policies, and updates. A made-up token would be saved over the user's login.
_CLAUDE_CLIENTS = ("claude-c", "Bun/", "axios/")  # itself, its runtime and its HTTP library
_ANTHROPIC = r"api\.anthropic\.com"
_OF_CLAUDE: _Places = {
    "withheld": (
        rf"{_ANTHROPIC}/(api/(eval[\w-]*|features|claude_cli/bootstrap|model_selector)|v1/mcp_servers)",
        r"downloads\.claude\.ai/(model-catalog|claude-code-releases/plugins)",
    ),
    "tracing": (rf"{_ANTHROPIC}/api/(event_logging|claude_code/metrics)",),
    "download": (
        rf"{_ANTHROPIC}/(api/(claude_\w+|oauth|organizations?|directory)|mcp-registry)",
        r"(platform\.claude\.com|console\.anthropic\.com)/v1/oauth",
        r"downloads\.claude\.ai|storage\.googleapis\.com/claude-code-dist-[\w-]+",
        r"raw\.githubusercontent\.com/anthropics/claude-code/.*CHANGELOG\.md",
    ),
}
_TITLE = "You are naming a coding session"
_CHATGPT = r"chatgpt\.com/backend-api"
_PLUGINS = r"(github\.com|api\.github\.com/repos|codeload\.github\.com)/openai/plugins(\.git)?"
_OF_CODEX: _Places = {
    "withheld": (rf"{_CHATGPT}/(ps|plugins|connectors|wham/apps)", _PLUGINS),
    "tracing": (rf"{_CHATGPT}/codex/analytics-events",),
    "download": (
        r"auth\.openai\.com",
        rf"{_CHATGPT}/(wham|accounts)",
        r"(api\.github\.com/repos|raw\.githubusercontent\.com)/openai/codex",
    ),
}
_OF_GIT: _Places = {"withheld": (_PLUGINS,)}  # Codex runs it to fetch its plugins


def is_codex_socket(request: Request) -> bool:
    """On a WebSocket, Codex warms up in a race with its first turn. Refused one with a 426, it uses HTTP."""
    is_for_turns = "x-codex-window-id" in request.headers and request.url.endswith("/responses")
    return is_for_turns and "sec-websocket-key" in request.headers


def _asks_for_a_title(request: Request) -> bool:
    """That races with the turn, and with the exit. Only its system prompt sets it apart."""
    if "x-app" not in request.headers or _TITLE.encode() not in request.body:
        return False
    blocks = jsonio.objects(jsonio.dig(request.json, "system"))
    return any(str(block.get("text")).startswith(_TITLE) for block in blocks)


def _role_at(places: _Places, host: str, endpoint: Endpoint) -> SideRole | None:
    if endpoint.api is OTHER:
        for found, patterns in places.items():
            if re.match(rf"({'|'.join(patterns)})(/|$)", host + endpoint.path):
                return found
    return None


def role(request: Request, endpoint: Endpoint) -> SideRole | None:
    headers = request.headers
    if "originator" in headers:
        if is_codex_socket(request) or "/models?client_version=" in request.url:
            return "withheld"
        # Codex can be told to find ChatGPT at another host.
        is_chatgpt = "chatgpt-account-id" in headers and endpoint.path.startswith("/backend-api/")
        return _role_at(_OF_CODEX, "chatgpt.com" if is_chatgpt else endpoint.host, endpoint)
    client = headers.get("user-agent", "")
    if client.startswith(_CLAUDE_CLIENTS):
        if _asks_for_a_title(request):
            return "withheld"
        # Claude Code warms up a connection to its base URL, which may be a gateway that the user has named.
        is_warm_up = endpoint.known and endpoint.path.endswith("/api/hello")
        return "download" if is_warm_up else _role_at(_OF_CLAUDE, endpoint.host, endpoint)
    return _role_at(_OF_GIT, endpoint.host, endpoint) if client.startswith("git/") else None
