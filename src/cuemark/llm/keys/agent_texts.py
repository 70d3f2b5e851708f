"""What each coding agent writes about the day, the machine, the account and the run."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from cuemark.llm.keys.volatile import BLANK
from cuemark.wire.jsonio import objects
from cuemark.wire.patterns import UUID


class RunValue(NamedTuple):
    """A path or an id of this run."""

    kind: str
    value: str


@dataclass(frozen=True)
class Edits:
    """For one kind of text. In each pattern, `^` and `$` match at every line."""

    names: Mapping[str, str] = field(default_factory=dict)  # a pattern with one group, and what that holds
    replacements: Mapping[str, str] = field(default_factory=dict)

    def apply(self, text: str, named: list[RunValue]) -> str:
        for pattern, new in self.replacements.items():
            text = re.sub(pattern, new, text, flags=re.M)
        for pattern, kind in self.names.items():
            named += [RunValue(kind, value) for value in re.findall(pattern, text, re.M)]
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


# Claude Code, which the Claude Agent SDK runs.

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


def _edit(text: str, named: list[RunValue], *, is_note: bool) -> str:
    if not is_note and not text.startswith((_REMINDER, "<task-notification>")):
        return text
    if text.startswith((f"{_REMINDER}Codebase and user instructions", f"{_REMINDER}Contents of ")):
        return _INSTRUCTIONS.apply(text, named)
    return _NOTES.apply(_without_the_machine(text), named)


def steady_claude_code(body: dict[str, Any]) -> list[RunValue]:
    named: list[RunValue] = []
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


# Codex.

_OWN_ID = re.compile(rf"[a-z]+_{UUID.pattern}")

# By the tag that opens the text.
_SECTIONS = {
    "<environment_context>": Edits(
        {r"<cwd>(.+?)</cwd>": "folder"},
        {
            r"<(shell|shell_version|current_date|timezone)>.*?</\1>": rf"<\1>{BLANK}</\1>",
            r'<entry access="read"><path>[^<]*[/\\]\.git(?:[/\\][^<]*)?</path></entry>': "",
        },
    ),
    "<skills_instructions>": Edits({r"(?:\(file: |` = `)([^`\n]+?)[/\\]skills[/\\]\.system": "home"}),
    # These include the machine's temporary folder. The environment's context lists the user's own.
    "<permissions instructions>": Edits(replacements={r"(The writable root)(?:s are| is) `.*": r"\1s."}),
}
_HEAD = Edits(
    {r"^Process running with session ID (\d+)$": "process"},
    {r"^(Chunk ID:|Wall time:?|Original token count:) .*": rf"\1 {BLANK}"},
)
# The same, where a script prints a command's result as JSON.
_RESULT = Edits(
    {r'"wall_time_seconds":0,"session_id":(\d+)': "process"},
    {
        r'\{"chunk_id":"\w+","wall_time_seconds":[\d.e-]+': '{"chunk_id":"0","wall_time_seconds":0',
        r'(\{"chunk_id":"0",[^{}]*?"original_token_count":)\d+': r"\g<1>0",
    },
)
# A login adds these tools. They are listed, or described in the tool that runs scripts.
_OF_A_LOGIN = ("image_gen", "list_mcp_resource_templates", "list_mcp_resources", "read_mcp_resource")
_DESCRIPTION = Edits(replacements={rf"\n+(?:## |### `)(?:{'|'.join(_OF_A_LOGIN)})`?\n(?:.*\n)*?```$": ""})

# To approve a command, Codex shows it and the transcript to a second model.
_REVIEWED_RESULT = re.compile(r"\s*\[\d+\] tool \S+ result: ")
_REVIEW = Edits(
    replacements={
        r"\A(Reviewed Codex session id:) .*": rf"\1 {BLANK}",
        r'\A(\{\n  "command": \[\n    ")[^"]+(?=",\n    "-l?c",)': rf"\1{BLANK}",  # the shell
    }
)


def _drop_tools_of_a_login(holder: dict[str, Any]) -> None:
    if tools := objects(holder.get("tools")):
        holder["tools"] = [tool for tool in tools if tool.get("name") not in _OF_A_LOGIN]
    for tool in tools:
        if tool.get("name") == "exec":
            edit_texts(tool, "description", partial(_DESCRIPTION.apply, named=[]))
        if not str(tool.get("name")).startswith("mcp__"):  # that namespace holds the user's own tools
            _drop_tools_of_a_login(tool)


def _section(text: str, named: list[RunValue]) -> str:
    if result := _REVIEWED_RESULT.match(text):
        return result[0] + _tool_output(text[result.end() :], named)
    return _SECTIONS.get(text.partition("\n")[0], _REVIEW).apply(text, named)


def _tool_output(text: str, named: list[RunValue]) -> str:
    """What a command printed comes after the line "Output:", and stays in the key."""
    head, line, printed = text.partition("\nOutput:\n")
    if line and head.startswith(("Chunk ID: ", "Exit code: ", "Wall time", "Script ")):
        text = _HEAD.apply(head, named) + line + printed
    return _RESULT.apply(text, named)


def steady_codex(body: dict[str, Any]) -> list[RunValue]:
    named: list[RunValue] = []
    body.pop("prompt_cache_key", None)  # the thread's id
    _drop_tools_of_a_login(body)
    for item in objects(body.get("input")):
        _drop_tools_of_a_login(item)
        item.pop("internal_chat_message_metadata_passthrough", None)  # the turn's id and time
        if _OWN_ID.fullmatch(str(item.get("id"))):
            del item["id"]
        if item.get("role") in ("developer", "user"):
            edit_texts(item, "content", partial(_section, named=named))
        edit_texts(item, "output", partial(_tool_output, named=named))
    return named
