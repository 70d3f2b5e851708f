"""A request in two parts: the text of its messages, which a similar match may vary, and all the rest."""

from __future__ import annotations

from typing import Any, NamedTuple

from cuemark.providers import keys
from cuemark.providers.endpoints import Endpoint
from cuemark.wire.messages import Request

# What a tool was asked and what it gave are data, as are images and signed thinking. None of that is text.
_TEXT_TYPES = (None, "message", "text", "input_text", "output_text", "user_input", "model_output")
_TOOL_ROLES = ("tool", "function", "TOOL", "ROLE_TOOL")
_TEXT_FIELDS = ("content", "parts", "text", "message")


class Prompt(NamedTuple):
    scope: str  # the key of the request with its texts left empty
    texts: tuple[str, ...]


def _emptied(value: Any, texts: list[str]) -> Any:
    if isinstance(value, str):
        texts.append(value)
        return ""
    if isinstance(value, list):
        return [_emptied(item, texts) for item in value]
    if isinstance(value, dict) and value.get("type") in _TEXT_TYPES and value.get("role") not in _TOOL_ROLES:
        return value | {name: _emptied(value[name], texts) for name in _TEXT_FIELDS if name in value}
    return value


def prompt_of(
    request: Request, endpoint: Endpoint, tenant: str, key_headers: tuple[str, ...] = ()
) -> Prompt | None:
    """None unless the request asks a model to go on from some text."""
    if not isinstance(body := request.json, dict):
        return None
    layout = endpoint.api.layout(body, endpoint.provider, str(endpoint.model or body.get("model", "")))
    texts: list[str] = []
    rest = body | {
        section.path: _emptied(body[section.path], texts)
        for section in (layout.sections if layout else ())
        if section.kind in ("system", "history") and section.path in body
    }
    return Prompt(keys.key_of(request, rest, endpoint, tenant, key_headers), tuple(texts)) if texts else None
