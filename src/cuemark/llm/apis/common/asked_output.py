"""How a request asks for structured output: with a schema for its text, or by forcing a tool."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cuemark.llm.apis.common.base import Body
from cuemark.llm.apis.common.dialect import Dialect
from cuemark.wire import jsonio

# What the APIs put around a schema, the outermost first.
_WRAPPERS = ("textFormat", "structure", "jsonSchema", "json_schema", "schema")
_SCHEMA_WORDS = frozenset({"properties", "items", "anyOf", "$ref", "enum"})
_TOOL_NAMES = ("name", "functionname", "allowedfunctionnames", "tools")


class ToolChoice(NamedTuple):
    is_forced: bool  # the model must call a tool
    names: list[str] | None  # of those that it may call. None is all that the request offers


def _plain(name: str) -> str:
    """Google takes a field's name in two spellings."""
    return name.replace("_", "").lower()


def setting_at(body: Any, path: str) -> Any:
    """What a request has at a dotted path, in either spelling."""
    value = body
    for step in map(_plain, path.split(".")):
        fields = value.items() if isinstance(value, dict) else ()
        value = next((item for name, item in fields if _plain(name) == step), None)
    return value


def _settings(body: Body, paths: Iterable[str]) -> Iterator[Any]:
    for path in paths:
        value = setting_at(body, path)
        yield from value if isinstance(value, list) else filter(None, [value])


def output_schema(body: Body, dialect: Dialect) -> Body | None:
    for found in _settings(body, dialect.output_schema):
        is_wrapped = False
        for wrapper in _WRAPPERS:
            if inner := jsonio.dig(found, wrapper):
                found, is_wrapped = inner, True
        if is_wrapped and isinstance(found, str):  # as in Converse, and over gRPC
            found = jsonio.parse(found.encode(errors="replace"))
        if isinstance(found, dict) and (is_wrapped or found.keys() & _SCHEMA_WORDS):
            return found
    return None


def _words(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    """Each string with the name of its field. Converse writes a mode as a field with no content."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _words(item, _plain(name))
    elif isinstance(value, list):
        for item in value:
            yield from _words(item, field)
    else:
        yield field, value if isinstance(value, str) else field


def tool_choice(body: Body, dialect: Dialect) -> ToolChoice:
    words = list(_words(list(_settings(body, dialect.tool_choice))))
    names = [word for field, word in words if field in _TOOL_NAMES]
    modes = {word.lower().removeprefix("tool_mode_") for field, word in words if field not in _TOOL_NAMES}
    if "none" in modes:
        return ToolChoice(False, [])
    is_forced = bool(modes & {"any", "required"} or (names and not modes & {"auto", "validated"}))
    return ToolChoice(is_forced, names or None)
