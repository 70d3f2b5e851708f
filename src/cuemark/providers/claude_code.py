"""What Claude Code, which the Claude Agent SDK runs, writes about the day, the machine and the account."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from cuemark.masking.volatile import BLANK
from cuemark.providers.agent_texts import Edits, Named, edit_texts
from cuemark.wire.jsonio import objects

_REMINDER = "<system-reminder>\n"
_CONTEXT = "As you answer the user's questions, you can use the following context:\n"
_FOOTER = "Claude Code attached this context automatically"
_ENVIRONMENT = "You have been invoked in the following environment: ?\n"
_DIRECTORY = r"(?:Primary working|Additional working|Scratchpad) director"
_DURATION = {r"(duration_ms(?:: |>))\d+(?=(?:</duration_ms>)?\s*</usage>)": rf"\1{BLANK}"}

# The user's own text is in the same blocks.
_SYSTEM = Edits(
    {r"^You have a persistent,? file-based memory (?:system )?at `(.+?)[/\\]?`": "memory"},
    {r"\A(x-anthropic-billing-header:).*": rf"\1 {BLANK}"},
)
_INSTRUCTIONS = Edits({r"^Contents of (.+)[/\\]CLAUDE\.md \(user's private global": "home"})
_NOTES = Edits(
    {
        r"^ - Primary working directory: (.+)": "folder",
        r"^ - Scratchpad directory: `?([^\s`]+)": "scratchpad",
        r"^<task-id>(\w+)</task-id>": "task",
        r"^<output-file>(.+)</output-file>": "output",
    },
    {
        r"^(Today's date is) \d{4}-\d\d-\d\d\.$": rf"\1 {BLANK}.",
        r"^# (?:gitStatus|userEmail)\n(?:(?!# \w+$|</system-reminder>|" + _FOOTER + r").*\n)*": "",
        rf"{_REMINDER}{_CONTEXT}\s*(?:{_FOOTER}.*\n)?</system-reminder>\s*": "",
        **_DURATION,
    },
)
_TOOL_RESULT = Edits(
    {
        r"^agentId: (a[0-9a-f]{16}) \(": "task",
        r"\ACommand .*background.* ID: (\w{6,})": "task",
        r"\ACommand .*Output is being written to: (.+?\.output)": "output",
        r"^output_file: (.+\.output)$": "output",
        r"\A<persisted-output>\n.*Full output saved to: (.+)": "output",
    },
    _DURATION,
)
_WEB_SEARCH = Edits(replacements={r"(The current month is) \w+ \d{4}": rf"\1 {BLANK}"})


def _without_the_machine(text: str) -> str:
    """Of the list that describes the environment, only the folders stay."""

    def folders_only(match: re.Match[str]) -> str:
        return match[1] + re.sub(rf"(?m)^ - (?!{_DIRECTORY}).*\n?", "", match[2])

    return re.sub(rf"({_ENVIRONMENT})((?: +- .*\n?)+)", folders_only, text)


def _edit(text: str, named: list[Named], *, is_note: bool) -> str:
    if not is_note and not text.startswith((_REMINDER, "<task-notification>")):
        return text
    if text.startswith((f"{_REMINDER}Codebase and user instructions", f"{_REMINDER}Contents of ")):
        return _INSTRUCTIONS.apply(text, named)
    return _NOTES.apply(_without_the_machine(text), named)


def make_steady(body: dict[str, Any]) -> list[Named]:
    named: list[Named] = []
    body.pop("metadata", None)  # the device, the account and the session
    edit_texts(body, "system", partial(_SYSTEM.apply, named=named))
    for tool in objects(body.get("tools")):
        if tool.get("name") == "WebSearch":
            edit_texts(tool, "description", partial(_WEB_SEARCH.apply, named=named))
    for message in objects(body.get("messages")):
        if (role := message.get("role")) != "assistant":
            edit_texts(message, "content", partial(_edit, named=named, is_note=role == "system"))
        for block in objects(message.get("content")):
            if block.get("type") == "tool_result":
                edit_texts(block, "content", partial(_TOOL_RESULT.apply, named=named))
    return named
