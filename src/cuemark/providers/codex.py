"""What Codex writes about the day, the machine and the run."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from cuemark.masking.volatile import BLANK, NAMED
from cuemark.providers.agent_texts import Edits, Named, edit_texts
from cuemark.wire.jsonio import objects

_OWN_ID = re.compile(rf"[a-z]+_{NAMED['uuid'].pattern}")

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


def _section(text: str, named: list[Named]) -> str:
    if result := _REVIEWED_RESULT.match(text):
        return result[0] + _tool_output(text[result.end() :], named)
    return _SECTIONS.get(text.partition("\n")[0], _REVIEW).apply(text, named)


def _tool_output(text: str, named: list[Named]) -> str:
    """What a command printed comes after the line "Output:", and stays in the key."""
    head, line, printed = text.partition("\nOutput:\n")
    if line and head.startswith(("Chunk ID: ", "Exit code: ", "Wall time", "Script ")):
        text = _HEAD.apply(head, named) + line + printed
    return _RESULT.apply(text, named)


def make_steady(body: dict[str, Any]) -> list[Named]:
    named: list[Named] = []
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
