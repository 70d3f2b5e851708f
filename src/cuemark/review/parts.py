"""What a block of any API holds, in a prompt or in an answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from cuemark.llm.apis import reading
from cuemark.llm.apis.reading import CALL_FIELDS, RESULT_FIELDS
from cuemark.wire.jsonio import as_text, dig

PartKind = Literal[
    "text", "thinking", "refusal", "media", "tool call", "tool result", "provider call", "provider result"
]

_ARGUMENTS = ("partial_json", *reading.ARGUMENT_FIELDS, "action", "queries", "code", "revised_prompt")
_OUTPUTS = ("content", "output", "outputs", "response", "result", "results", "tools")
_THOUGHTS = ("thinking", "reasoning", "reasoning_content", "reasoning_text", "reasoningContent", "tool_plan")
_SEALED = (*reading.SIGNATURE_FIELDS, "encrypted_content", "reasoning_details", "thinking_blocks")
_MEDIA = ("image", "audio", "video", "document", "file")
_MEDIA_FIELDS = (*_MEDIA, "image_url", "inlineData", "inline_data", "fileData", "file_data")
_ABOUT_MEDIA = ("mimeType", "mime_type", "media_type", "format", "filename", "name", "file_id", "transcript")
_ABOUT_A_MESSAGE = {"phase", "prefix"}
_ADDRESSES = ("url", "image_url", "file_url", "uri", "fileUri", "file_uri")
# The calls that the app runs. Every other `..._call` or `..._tool_use` is run by the provider.
_FOR_THE_APP = ("function", "custom", "custom_tool", "computer", "local_shell", "apply_patch", "tool", "")


@dataclass(frozen=True, slots=True)
class Part:
    """`name` and `id` are a tool's and its call's. The `text` of a call is its arguments."""

    kind: PartKind
    text: str
    name: str = ""
    id: str = ""


def _first(value: Any, *names: str) -> Any:
    return next((found for name in names if (found := dig(value, name)) not in (None, "", [])), None)


def _words(value: Any) -> str:
    """The text of reasoning, however it is wrapped."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(_words, value)))
    if isinstance(value, dict):
        return _words(_first(value, *_THOUGHTS, "text", "reasoningText", "summary", "content"))
    return value if isinstance(value, str) else ""


def _media(block: dict[str, Any]) -> str | None:
    """What an image, a sound or a file is, without its bytes."""
    kind = str(block.get("type", ""))
    field = next((name for name in _MEDIA_FIELDS if name in block and (kind or len(block) <= 2)), None)
    word = next((word for word in _MEDIA if word in (kind or field or "").split("_")), None)
    if not (word or (field and not kind)):
        return None
    holders = [block, block.get(field or kind), block.get("source")]
    facts = [_first(holder, *names) for holder in holders for names in (_ABOUT_MEDIA, _ADDRESSES)]
    known = [fact for fact in facts if isinstance(fact, str) and not fact.startswith(("data:", "<"))]
    return ", ".join(dict.fromkeys(filter(None, [word, *known]))) or "file"


def _output(value: Any) -> str:
    """A tool's output. JSON of the tool's own stays as it is."""
    if isinstance(value, list) and all(dig(item, "type") or dig(item, "text") for item in value):
        return "\n".join(map(_output, value))
    if isinstance(value, dict):
        if value.get("type") == "web_search_result":  # the page itself is encrypted
            return f"{value.get('title')} {value.get('url')}"
        if isinstance(value.get("text"), str) and value.keys() <= {"type", "text"}:
            return str(value["text"])
        if value.get("type") in (*_MEDIA, "input_image", "input_file", "image_url"):
            return f"({_media(value)})"
    return "" if value is None else as_text(value)


def _tool(block: dict[str, Any], is_result: bool) -> Iterator[Part]:
    field = next((name for name in CALL_FIELDS + RESULT_FIELDS if isinstance(block.get(name), dict)), "")
    tool = block | block[field] if field else block
    kind, id = str(tool.get("type", "")), str(_first(tool, *reading.ID_FIELDS) or "")
    family = kind.removesuffix("_output").removesuffix("_result").removesuffix("_call").removesuffix("_use")
    is_ours = family in _FOR_THE_APP or (is_result and not kind.endswith("_result"))
    if "execution" in tool:
        is_ours = tool["execution"] != "server"
    name = str(_first(tool, "name", "tool_name") or "")
    output = _first(tool, *_OUTPUTS, "error")
    error = "(error) " * bool(tool.get("is_error") or tool.get("status") in ("error", "failed"))
    if is_result or field in RESULT_FIELDS or kind.endswith(("_result", "_output")):
        name = name or ("" if is_ours else family.removesuffix("_tool"))
        yield Part("tool result" if is_ours else "provider result", error + _output(output), name, id)
        return
    arguments = _first(tool, *_ARGUMENTS)
    text = "" if arguments is None else as_text(arguments)
    yield Part("tool call" if is_ours else "provider call", text, name or family, id)
    if family == "image_generation":
        yield Part("media", "image")
    elif output is not None and not is_ours:
        yield Part("provider result", error + _output(output), name or family, id)


def read(block: Any, *, is_result: bool = False) -> Iterator[Part]:
    """`is_result` is for a message whose role says that it is a tool's. An unknown block is its JSON."""
    if not isinstance(block, dict):
        yield Part("tool result" if is_result else "text", as_text(block))
        return
    kind = str(block.get("type", ""))
    is_tool = kind.endswith(("_call", "_use", "_result", "_output")) and kind != "search_result"
    if is_result or is_tool or any(isinstance(block.get(name), dict) for name in CALL_FIELDS + RESULT_FIELDS):
        yield from _tool(block, is_result)
    elif code := block.get("executableCode"):
        yield Part("provider call", as_text(dig(code, "code")), "code_execution")
    elif ran := block.get("codeExecutionResult"):
        yield Part("provider result", _output(_first(ran, "output", "outcome")), "code_execution")
    elif used := block.get("toolCall"):
        yield Part("provider call", _output(dig(used, "args")), str(dig(used, "toolType")))
    elif used := block.get("toolResponse"):
        yield Part("provider result", _output(dig(used, "response")), str(dig(used, "toolType")))
    elif kind in reading.REASONING_TYPES or block.get("thought") is True or _first(block, *_THOUGHTS):
        yield Part("thinking", _words(block))
    elif block.get("refusal"):
        yield Part("refusal", as_text(block["refusal"]))
    elif isinstance(block.get("text"), str):
        yield Part("text", block["text"])
    elif media := _media(block):
        yield Part("media", media)
    elif block.keys() & _SEALED:
        yield Part("thinking", "")
    elif block.keys() - _ABOUT_A_MESSAGE:
        yield Part("text", as_text(block))


def read_all(blocks: Iterable[Any]) -> list[Part]:
    """The parts of an answer. A stream gives a text in many pieces, which become one."""
    runs: list[list[Part]] = []
    for part in (part for block in blocks if block for part in read(block)):
        if part.kind == "text" and not part.text:
            continue
        is_piece = part.kind in ("text", "thinking", "refusal", "media")
        if not (runs and is_piece and runs[-1][0].kind == part.kind):
            runs.append([part])
        elif part.kind != "media":
            runs[-1].append(part)
        elif part != runs[-1][0] or "audio" not in part.text:
            runs.append([part])
    return [replace(run[0], text="".join(part.text for part in run)) for run in runs]
