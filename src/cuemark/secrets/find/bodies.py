"""The secrets that names give away in a body: JSON fields, XML elements and `name=value` in text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import orjson

from cuemark.secrets import looks, names, roles
from cuemark.secrets.roles import Secret, SecretRole
from cuemark.wire.patterns import UUID

# What a model reads or writes, and the schemas that describe it. Names mean nothing in there.
_MODEL_CONTENT = frozenset(
    {
        *("messages", "contents", "input", "system", "systemInstruction", "instructions", "chat_history"),
        *("turns", "modelTurn", "functionCalls", "functionResponses", "function_responses"),
        *("inputs", "inputText", "query", "text", "texts"),
        *("prompt", "promptVariables", "logprobs", "completion_probabilities", "tokens"),
        *("choices", "content", "output", "candidates", "message", "delta", "item", "content_block"),
        *("parameters", "parametersJsonSchema", "input_schema", "inputSchema", "input_examples", "schema"),
        *("responseSchema", "responseJsonSchema", "format", "documents", "tool_results", "tool_calls"),
    }
)
_WORDING = re.compile(r"(?i)error|label|message|translation|validation|placeholder|hint")
_TELLING = re.compile(r"key|token|secret|pass|pwd|auth|cred|jwt|bearer|sess|code|appid")

# "loose" may as well be source code, as in `password=password`.
_Syntax = Literal["element", "pair", "quoted", "loose"]

_NAME = r"(?P<name>[A-Za-z_][\w.-]{0,63}+)"
_CONTENT = r"\s*+(?:<!\[CDATA\[)?(?P<value>[^<>]*[^<>\s\]])(?:\]\]>)?\s*+</"
_LABEL = rf"""\b(?i:name|key)=["']{_NAME}["']"""
_PATTERNS: tuple[tuple[_Syntax, re.Pattern[str]], ...] = (
    ("element", re.compile(rf"<(?:\w++:)?{_NAME}(?:\s[^<>]*+)?>{_CONTENT}")),
    (
        "pair",
        re.compile(rf"{_LABEL}[^<>]{{0,200}}+(?<!/)>{_CONTENT}(?i:entry|prop|param|setting|item|str|field)"),
    ),
    ("pair", re.compile(rf"<(?i:name|key)>{_NAME}</\w++>(?:\s*+<(?i:value|string)>){{1,2}}{_CONTENT}")),
    ("loose", re.compile(rf"""{_LABEL}\s++(?:value|content)=["'](?P<value>[^"'<>]++)""")),
    ("quoted", re.compile(rf"""(?<![\w.-]){_NAME}["']?[ \t]*+[=:][ \t]*+(["'])(?P<value>[^"'<>\n]++)\2""")),
    (
        "loose",
        re.compile(rf"""(?<![\w.-]){_NAME}(?:=|: )(?=(?P<value>[^\s"'<>&;,]{{1,4096}}+)(?:[\r\n&;"']|$))"""),
    ),
)
# A whole text such as `DB_PASSWORD=a` or `Server=a;User Id=b;Password=c`.
_SETTINGS = re.compile(r"[\w.-]++=[^;\s]*+|(?:[\w. -]++=[^;\n]*+;)++(?:[\w. -]++=[^;\n]*+)?")
_SETTING = re.compile(r"""(?:^|;) *+(?P<name>[\w. -]++)=(?P<value>[^;"'][^;]*+)""")


class String(NamedTuple):
    """A string in a JSON document. An item of a list has the name of its list, or of its pair."""

    name: str
    value: str
    role: SecretRole | None
    is_item: bool = False


def without_model_content(document: Any) -> bytes | None:
    """The part of a model's request or event that `BodyScanner.strings` reads, as JSON."""
    if type(document) is not dict:
        return None
    try:
        return orjson.dumps({name: item for name, item in document.items() if name not in _MODEL_CONTENT})
    except orjson.JSONEncodeError:
        return None


def _is_pin(name: str, number: int) -> bool:
    """A smaller number is a count or a flag."""
    return number >= 100 and names.kind_of(name) in ("password", "credential")


def _label(name: str, members: dict[str, Any]) -> str | None:
    """What names a `value`, or a `ParameterValue`: the `name` or `key` beside it."""
    stem = name.lower().removesuffix("value")
    wanted = (f"{stem}name", f"{stem}key")
    return next((v for n, v in members.items() if n.lower() in wanted and isinstance(v, str)), None)


@dataclass(frozen=True, slots=True)
class BodyScanner:
    """Finds the secrets in a body. `more` holds the `redact` option's fields, after `names.squash`."""

    more: Collection[str]
    llm: bool
    is_sent: bool
    depth: int = 0  # how many other formats are around it

    def role(self, name: str, value: str, parent: str = "") -> SecretRole | None:
        kind = names.kind_of(name)
        if self.more and names.squash(name) in self.more:
            return "named"
        if (parent == "authentication" and name != "type") or (parent == "headers" and self.llm):
            # An MCP server's headers are all credentials, whatever their names.
            if name.lower() in ("accept", "content-type", "user-agent"):
                return None
            kind = "credential" if self.llm else kind
        elif name == "value" and parent in ("domain_secrets", "client_secret"):
            kind = "credential"
        if kind is None:
            return None
        if self.llm and self.is_sent and kind == "credential" and parent != "metadata":
            return "slot"
        if not self.is_sent:
            kind = "credential" if kind == "password" and names.may_be_a_verdict(name) else kind
            is_wording = _WORDING.search(parent) and not looks.is_random(value)
            return None if is_wording else roles.role_when_received(kind, value)
        is_made_up_id = kind in ("key", "id") or names.squash(name) == "clienttoken"
        if kind == "signature" or (is_made_up_id and UUID.fullmatch(value)):
            return None
        return roles.role_when_sent(kind, value)

    def _items(self, items: list[Any], parent: str) -> Iterator[String]:
        name, is_pair = parent, len(items) == 2 and isinstance(items[0], str) and " " not in items[0]
        for index, item in enumerate(items):
            if isinstance(item, str) and item:
                role = self.role(parent, item) if names.kind_of(parent) and looks.is_random(item) else None
                # Two names, as in ["password", "email"], are no pair.
                if role is None and is_pair and index == 1 and not _is_code(looks.without_scheme(item)):
                    name, role = items[0], self.role(items[0], item)
                yield String(name, item, role, is_item=True)

    def _member(self, name: str, members: dict[str, Any], parent: str) -> String:
        value = members[name]
        role = self.role(name, value, parent)
        if role is None and name.lower().endswith("value"):
            role = self.role(_label(name, members) or (parent if name.lower() == "value" else ""), value)
        return String(name, value, role)

    def strings(self, document: Any) -> Iterator[String]:
        """Each string in a JSON document that is not model content, and each password sent as a number."""
        stack = [(document, "")]
        while stack:
            value, parent = stack.pop()
            if isinstance(value, list):
                stack += [(item, parent) for item in value if isinstance(item, dict | list)]
                yield from self._items(value, parent)
            elif isinstance(value, dict):
                for name, item in value.items():
                    # The `parameters` of an Azure data source are its settings, not a tool's schema.
                    if self.llm and name in _MODEL_CONTENT and parent != "data_sources":
                        continue
                    if isinstance(item, dict | list):
                        stack.append((item, name))
                    elif isinstance(item, str) and item:
                        yield self._member(name, value, parent)
                    elif type(item) is int and self.is_sent and _is_pin(name, item):
                        yield String(name, str(item), "likely")

    def _is_plausible(self, form: _Syntax, name: str, value: str) -> bool:
        if form == "element":
            return self.is_sent or name != "Key"  # the name of an object in a bucket
        if form == "pair" or (form == "quoted" and self.is_sent and self.depth > 0):
            return True
        return looks.is_distinctive(value) and not _is_code(value)

    def in_text(self, text: str) -> list[tuple[int, int, Secret]]:
        """The secrets in XML, HTML, a connection string or plain text, in order and not overlapping."""
        if not self.more and not _TELLING.search(text.lower()):
            return []
        patterns, found = list(_PATTERNS), []
        if _SETTINGS.fullmatch(text):
            patterns.append(("pair", _SETTING))
        for form, pattern in patterns:
            for match in pattern.finditer(text):
                name, value = match["name"], match["value"]
                role = self.role(name, value)
                if role and (role == "named" or self._is_plausible(form, name, value)):
                    found.append((*match.span("value"), Secret(name, value, role)))
        return roles.apart(found)


def _is_code(value: str) -> bool:
    return bool(re.search(r"[(\[{]", value)) or not (re.search(r"\d", value) or looks.is_random(value))


# The JSON fields that `redact` names, whatever their type.

_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"(\s*+:\s*+)?', re.S)
_MEMBER_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]*\d{0,3}[A-Za-z_]*")  # any other is data, as an address is
_SCHEMA_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_SCHEMA_KEYWORDS = {
    "type",
    "title",
    "description",
    "format",
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "items",
}


def _is_schema(value: Any) -> bool:
    """A tool's description of the field holds none of its values, and counts in the key."""
    return isinstance(value, dict) and value.get("type") in _SCHEMA_TYPES and value.keys() <= _SCHEMA_KEYWORDS


_HideValue = Callable[[str | int], Any]


def _blank(value: Any, hide: _HideValue) -> Any:
    if isinstance(value, dict):
        blanked = {name: _blank(item, hide) for name, item in value.items()}
        return {name: item for name, item in blanked.items() if _MEMBER_NAME.fullmatch(name)}
    if isinstance(value, list):
        return [_blank(item, hide) for item in value]
    if type(value) in (str, int):
        return value and hide(value)
    return None if value is None else type(value)()


def _in_place_of(value: Any, hide: _HideValue, *, is_sent: bool) -> Any:
    blank = _blank(value, hide)
    is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return type(value)() if is_sent and isinstance(value, dict | list) and not is_texts else blank


def without_fields(text: str, fields: Collection[str], hide: _HideValue, *, is_sent: bool) -> str:
    """JSON text without the values of `fields`, and otherwise as it was. `hide` gets their texts and ints.

    What takes a value's place has the same type, since an SDK must still parse a response. In a response an
    object keeps its members for that reason too. In a request it does not, so that it leaves the key.
    """
    parts, done, at = [], 0, 0
    while found := _STRING.search(text, at):
        start, at, new = found.end(), found.end(), None
        with suppress(ValueError, RecursionError):  # it was no JSON after all, or is too deep to count as any
            if found[2] and names.is_among(json.loads(f'"{found[1]}"'), fields):
                old, end = json.JSONDecoder().raw_decode(text, start)
                if not _is_schema(old):
                    new, at = _in_place_of(old, hide, is_sent=is_sent), end
            elif not found[2] and found[1].startswith(("{", "[")):  # such as a tool call's arguments
                json.loads(old := json.loads(found[0]))
                start, new = found.start(), without_fields(old, fields, hide, is_sent=is_sent)
        if new is not None and new != old:
            parts += [text[done:start], json.dumps(new)]
            done = at
    return "".join([*parts, text[done:]])
