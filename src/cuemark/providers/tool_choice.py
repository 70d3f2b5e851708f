"""One spelling for each meaning of `tool_choice`."""

from __future__ import annotations

from typing import Any

from cuemark.wire.jsonio import dig

_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}


def _meaning(choice: Any) -> Any:
    if isinstance(choice, str):
        return _MODES.get(choice.lower(), choice)
    if not isinstance(choice, dict):
        return choice
    rest = dict(choice)
    kind = rest.pop("type", None)
    if kind == "function" and dig(rest, "function", "name") and len(rest["function"]) == 1:
        rest["name"] = rest.pop("function")["name"]
    if kind in ("function", "tool") and "name" in rest:
        return rest | {"type": "tool"}
    if isinstance(kind, str) and kind in _MODES:
        return rest | {"type": _MODES[kind]} if rest else _MODES[kind]
    return choice


def normalise(body: dict[str, Any]) -> None:
    if "tool_choice" in body:
        body["tool_choice"] = _meaning(body["tool_choice"])
        if body["tool_choice"] == "auto" and body.get("tools"):  # the default once there are tools
            del body["tool_choice"]
