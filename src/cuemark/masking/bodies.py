"""The secrets that names give away in a body: JSON fields, XML elements and `name=value` in text."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from cuemark.masking import looks, names, secrets
from cuemark.masking.secrets import Role, Secret
from cuemark.wire import jsonio

# What a model reads or writes, and the schemas that describe it. Names mean nothing in there.
_MODEL_CONTENT = frozenset(
    {
        *("messages", "contents", "input", "system", "systemInstruction", "instructions", "chat_history"),
        *("prompt", "promptVariables", "logprobs", "completion_probabilities", "tokens"),
        *("choices", "content", "output", "candidates", "message", "delta", "item", "content_block"),
        *("parameters", "parametersJsonSchema", "input_schema", "inputSchema", "input_examples", "schema"),
        *("responseSchema", "responseJsonSchema", "format", "documents", "tool_results", "tool_calls"),
    }
)
_WORDING = re.compile(r"(?i)error|label|message|translation|validation|placeholder|hint")
_NAME = r"[A-Za-z_][\w.-]{0,63}+"
_IN_TEXT = (
    re.compile(
        rf"<(?:\w++:)?(?P<name>{_NAME})(?:\s[^<>]*+)?>\s*+"
        r"(?:<!\[CDATA\[)?(?P<value>[^<>]*[^<>\s\]])(?:\]\]>)?\s*+</"
    ),
    re.compile(
        rf"""\b(?:name|key)=["'](?P<name>{_NAME})["']\s++(?:value|content)=["'](?P<value>[^"'<>]++)"""
    ),
    re.compile(rf"""(?<![\w.-])(?P<name>{_NAME})["']?[ \t]*+[=:][ \t]*+(["'])(?P<value>[^"'<>\n]++)\2"""),
    re.compile(
        rf"""(?<![\w.-])(?P<name>{_NAME})(?:=|: )(?=(?P<value>[^\s"'<>&;,]{{1,4096}}+)(?:[\r\n&;"']|$))"""
    ),
)
_TELLING = re.compile(r"key|token|secret|pass|pwd|auth|cred|jwt|bearer|sess|code|appid")


@dataclass(frozen=True, slots=True)
class Body:
    """What is known of a body apart from its bytes. `more` holds the user's names, squashed."""

    more: Collection[str]
    llm: bool
    is_sent: bool

    def role(self, name: str, value: str, parent: str = "") -> Role | None:
        kind = names.kind_of(name)
        if names.squash(name) in self.more:
            return "named"
        if (parent == "authentication" and name != "type") or (parent == "headers" and self.llm):
            # An MCP server's headers are all credentials, whatever their names.
            if name.lower() in ("accept", "content-type", "user-agent"):
                return None
            kind = "credential" if self.llm else kind
        elif name == "value" and parent in ("domain_secrets", "client_secret"):
            kind = "credential"
        if self.llm and self.is_sent and kind == "credential" and parent != "metadata":
            return "slot"
        if not self.is_sent:
            is_wording = _WORDING.search(parent) and not looks.is_random(value)
            return None if is_wording else secrets.role_when_received(kind, value)
        is_made_up_id = kind in ("key", "id") or names.squash(name) == "clienttoken"
        if kind == "signature" or (is_made_up_id and looks.UUID.fullmatch(value)):
            return None
        return secrets.role_when_sent(kind, value)

    def strings(self, document: Any) -> Iterator[tuple[str, str, Role | None]]:
        """The name, value and role of each string in a JSON document that is not model content."""
        stack = [(document, "", False)]
        while stack:
            value, parent, is_content = stack.pop()
            if isinstance(value, list):
                stack += [(item, parent, is_content) for item in value if isinstance(item, dict | list)]
                if not is_content and names.kind_of(parent):
                    texts = (item for item in value if isinstance(item, str) and looks.is_random(item))
                    yield from ((parent, item, self.role(parent, item)) for item in texts)
            elif isinstance(value, dict):
                for name, item in value.items():
                    # The `parameters` of an Azure data source are its settings, not a tool's schema.
                    inside = is_content or (self.llm and name in _MODEL_CONTENT and parent != "data_sources")
                    if isinstance(item, dict | list):
                        if self.more or not inside:
                            stack.append((item, name, inside))
                    elif isinstance(item, str) and item and (not inside or names.squash(name) in self.more):
                        role = self.role(name, item, parent)
                        if role is None and name.lower() == "value":
                            label = value.get("name") or value.get("Name") or value.get("key") or parent
                            role = self.role(str(label), item)
                        if role is None and item.startswith('{"') and not self.llm:
                            stack.append((jsonio.parse(item.encode(errors="replace")), name, False))
                        yield name, item, role

    def in_text(self, text: str) -> list[tuple[int, int, Secret]]:
        """The secrets in XML, HTML or plain text, in order and not overlapping."""
        if not self.more and not _TELLING.search(text.lower()):
            return []
        found = []
        for pattern in _IN_TEXT:
            for match in pattern.finditer(text):
                name, value = match["name"], match["value"]
                # Outside an element it may be source code, as in `password=password`.
                is_plausible = pattern is _IN_TEXT[0] or (looks.is_distinctive(value) and not _is_code(value))
                if (role := self.role(name, value)) and (is_plausible or role == "named"):
                    found.append((*match.span("value"), Secret(name, value, role)))
        apart: list[tuple[int, int, Secret]] = []
        for one in sorted(found, key=lambda one: one[:2]):
            if not apart or one[0] >= apart[-1][1]:
                apart.append(one)
        return apart


def _is_code(value: str) -> bool:
    return bool(re.search(r"[(\[{]", value)) or not (re.search(r"\d", value) or looks.is_random(value))
