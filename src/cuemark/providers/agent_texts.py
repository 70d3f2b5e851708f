"""Editing the texts in a coding agent's messages."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Named(NamedTuple):
    """A path or an id of this run."""

    kind: str
    value: str


@dataclass(frozen=True)
class Edits:
    """For one kind of text. In each pattern, `^` and `$` match at every line."""

    names: Mapping[str, str] = field(default_factory=dict)  # a pattern with one group, and what that holds
    replacements: Mapping[str, str] = field(default_factory=dict)

    def apply(self, text: str, named: list[Named]) -> str:
        for pattern, new in self.replacements.items():
            text = re.sub(pattern, new, text, flags=re.M)
        for pattern, kind in self.names.items():
            named += [Named(kind, value) for value in re.findall(pattern, text, re.M)]
        return text


def edit_texts(holder: dict[str, Any], name: str, edit: Callable[[str], str]) -> None:
    """Edit a field that is a text or a list of blocks. A block that the edit empties is taken out."""
    content = holder.get(name)
    if isinstance(content, str):
        holder[name] = edit(content)
    elif isinstance(content, list):
        holder[name] = []
        for block in content:
            if isinstance(block, dict) and isinstance(text := block.get("text"), str) and text:
                block["text"] = edit(text)
                if not block["text"]:
                    continue
            holder[name].append(block)
