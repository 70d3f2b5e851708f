"""Requests of coding agents, which write the day, the machine and the account into each one.

Only text that the agent itself writes is changed, both in the key and in the file. A path or an id that an
answer may repeat is left in place and given a label, as in `folders`. A changed request is still
recognised, and changing it again does nothing.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from cuemark.errors import CassetteError
from cuemark.llm.keys import folders
from cuemark.llm.keys.volatile import BLANK
from cuemark.secrets.markers import REDACTED
from cuemark.wire import jsonio
from cuemark.wire.messages import Request, Response

_CLAUDE_SESSION = "x-claude-code-session-id"
_CODEX_INSTALLATION = "x-codex-installation-id"
_BILLING = "x-anthropic-billing-header:"
_OF_THE_RUN = (
    r"x-(claude-code|claude-remote|cc|oai)-.*|x-codex-(?!beta-features).*"
    r"|(session|thread|conversation)[-_]id|chatgpt-account-id|version"
)


def may_have_sent(request: Request) -> bool:
    """A quick test, for a request that still has all its headers."""
    return "x-app" in request.headers or "originator" in request.headers


def steady(request: Request) -> tuple[Request, folders.Paths]:
    """`request` as any run would send it, but for the paths and ids that are returned with their labels."""
    headers, sent = request.headers, request.body
    if "x-codex-window-id" in headers and headers.get("content-encoding") == "zstd":
        raise CassetteError("Codex sent a zstd body that could not be read. Install the `zstandard` package.")
    if not (_CLAUDE_SESSION in headers or b'"x-codex-inst' in sent or b'"x-anthropic-billing' in sent):
        return request, {}
    if not isinstance(body := jsonio.parse(sent), dict):
        return request, {}
    from cuemark.llm.keys import agent_texts

    kept = {name: value for name, value in headers.items() if not re.fullmatch(_OF_THE_RUN, name)}
    if str(jsonio.dig(body, "system", 0, "text")).startswith(_BILLING):
        named = agent_texts.steady_claude_code(body)
    elif _CLAUDE_SESSION in headers:
        kept[_CLAUDE_SESSION] = BLANK
        named = agent_texts.steady_claude_code(body)
    elif jsonio.dig(body, "client_metadata", _CODEX_INSTALLATION):
        body["client_metadata"] = {_CODEX_INSTALLATION: BLANK}
        named = agent_texts.steady_codex(body)
    else:
        return request, {}
    labels, counts = dict[str, str](), Counter[str]()
    for kind, value in named:
        if value not in labels.values():
            counts[kind] += 1
            labels[f"{folders.AGENT} {kind} {counts[kind]}>"] = value
    return replace(request, headers=kept, body=jsonio.dump(body)), labels


def without_the_account(request: Request, response: Response) -> Response:
    """An answer to a ChatGPT login names its user."""
    if "chatgpt-account-id" not in request.headers:
        return response
    user, hidden = re.compile(rb'("safety_identifier": ?")[^"]+'), rb"\1" + REDACTED.encode()
    return replace(response, chunks=[user.sub(hidden, chunk) for chunk in response.chunks])
