"""What a block of any API holds, in a prompt or in an answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.conversation.messages import Tool
from cuemark.llm.conversation.values import SAID, Part, ToolCall
from cuemark.wire import jsonio
from cuemark.wire.jsonio import as_text, dig

_MEDIA_KINDS = ("image", "audio", "video", "document", "file")
_TOOL_WRAPPERS = DIALECT.calls + DIALECT.results


def _first(value: Any, *names: str) -> Any:
    for name in names if isinstance(value, dict) else ():
        if name in value and value[name] not in (None, "", []):
            return value[name]
    return None


def _words(value: Any) -> str:
    """The text of reasoning, however it is wrapped."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(_words, value)))
    if isinstance(value, dict):
        return _words(_first(value, *DIALECT.reasoning, *DIALECT.text, "summary", "content"))
    return value if isinstance(value, str) else ""


def _media(block: dict[str, Any]) -> str | None:
    """What an image, a sound or a file is, without its bytes."""
    kind = str(block.get("type", ""))
    field = next((name for name in DIALECT.media if name in block and (kind or len(block) <= 2)), None)
    word = next((word for word in _MEDIA_KINDS if word in (kind or field or "").split("_")), None)
    if not (word or (field and not kind)):
        return None
    holders = [block, block.get(field or kind), block.get("source")]
    about = (DIALECT.media_facts, DIALECT.media_addresses)
    facts = [_first(holder, *names) for holder in holders for names in about]
    known = [fact for fact in facts if isinstance(fact, str) and not fact.startswith(("data:", "<"))]
    return ", ".join(dict.fromkeys(filter(None, [word, *known]))) or "file"


def _output(value: Any) -> str:
    """A tool's output. JSON of the tool's own stays as it is."""
    if isinstance(value, list) and all(dig(item, "type") or dig(item, "text") for item in value):
        return "\n".join(map(_output, value))
    if isinstance(value, dict):
        if value.get("type") in DIALECT.link_types:
            return f"{value.get('title')} {value.get('url')}"
        if isinstance(value.get("text"), str) and value.keys() <= {"type", "text"}:
            return str(value["text"])
        if str(value.get("type")).removeprefix("input_") in DIALECT.media:
            return f"({_media(value)})"
    return "" if value is None else as_text(value)


def _tool_use(block: dict[str, Any], is_result: bool) -> Iterator[Part]:
    field = next((name for name in _TOOL_WRAPPERS if isinstance(block.get(name), dict)), "")
    tool = block | block[field] if field else block
    kind, id = str(tool.get("type", "")), str(_first(tool, *DIALECT.call_id) or "")
    family = kind.removesuffix("_output").removesuffix("_result").removesuffix("_call").removesuffix("_use")
    is_ours = family in DIALECT.app_tools or (is_result and not kind.endswith("_result"))
    if "execution" in tool:
        is_ours = tool["execution"] != "server"
    name = str(_first(tool, *DIALECT.name) or "")
    output = _first(tool, *DIALECT.output, "error")
    error = "(error) " * bool(tool.get("is_error") or tool.get("status") in ("error", "failed"))
    if is_result or field in DIALECT.results or kind.endswith(("_result", "_output")):
        name = name or ("" if is_ours else family.removesuffix("_tool"))
        yield Part("tool result" if is_ours else "provider result", error + _output(output), name, id)
        return
    arguments = _first(tool, *DIALECT.arguments)
    text = "" if arguments is None else as_text(arguments)
    yield Part("tool call" if is_ours else "provider call", text, name or family, id)
    if family in DIALECT.image_tools:
        yield Part("media", "image")
    elif output is not None and not is_ours:
        yield Part("provider result", error + _output(output), name or family, id)


def is_marked_as_reasoning(block: dict[str, Any]) -> bool:
    is_flagged = any(block.get(name) is True for name in DIALECT.reasoning_flags)
    return is_flagged or block.get("type") in DIALECT.reasoning_types


def _content(block: Any, *, is_result: bool = False) -> Iterator[Part]:
    """`is_result` is for a message whose role says that it is a tool's. An unknown block is its JSON."""
    if not isinstance(block, dict):
        yield Part("tool result" if is_result else "text", as_text(block))
        return
    kind = str(block.get("type", ""))
    is_tool = kind.endswith(("_call", "_use", "_result", "_output")) and kind != "search_result"
    if is_result or is_tool or any(isinstance(block.get(name), dict) for name in _TOOL_WRAPPERS):
        yield from _tool_use(block, is_result)
    elif own := next((part for read in DIALECT.read_part if (part := read(block))), None):
        yield own
    elif is_marked_as_reasoning(block) or _first(block, *DIALECT.reasoning):
        yield Part("thinking", _words(block))
    elif block.get("refusal"):
        yield Part("refusal", as_text(block["refusal"]))
    elif texts := [block[name] for name in DIALECT.text if isinstance(block.get(name), str)]:
        yield Part("text", texts[0])
    elif media := _media(block):
        yield Part("media", media)
    elif block.keys() & (*DIALECT.signatures, *DIALECT.sealed_reasoning):
        yield Part("thinking", "")
    elif block.keys() - DIALECT.remarks:
        yield Part("text", as_text(block))


def _unwrapped(definition: Any) -> Any:
    return next(filter(None, (dig(definition, name) for name in DIALECT.definitions)), definition)


def _tool_name(tool: Any) -> str:
    fields = ", ".join(tool) if isinstance(tool, dict) else ""  # as in Gemini's {"googleSearch": {}}
    return str(_first(tool, *DIALECT.name, "type") or fields or "built-in")


def _definition(tool: Any) -> Part:
    """Its text is the description, and on the next line all else but the name."""
    if not isinstance(_first(tool, *DIALECT.name), str):
        return Part("tool", as_text(tool), _tool_name(tool))
    rest = {field: item for field, item in tool.items() if field not in DIALECT.name + DIALECT.description}
    text = as_text(_first(tool, *DIALECT.description) or "") + (f"\n{as_text(rest)}" if rest else "")
    return Part("tool", text, _tool_name(tool))


def tools_in(definitions: Any) -> Iterator[Tool]:
    """The tools in a request's list of them. An item may be a group of tools, or a cache marker."""
    for given in jsonio.objects(definitions if isinstance(definitions, list) else [definitions]):
        rest = {name: item for name, item in given.items() if name not in DIALECT.cache_markers}
        if group := _first(rest, *DIALECT.definition_lists, "tools"):
            yield from tools_in(group)
        elif tool := _unwrapped(rest):
            schema = _first(tool, *DIALECT.schema)
            if isinstance(schema, str):  # as over gRPC
                schema = jsonio.parse(schema.encode(errors="replace"))
            schema = dig(schema, "json") or schema
            description = as_text(_first(tool, *DIALECT.description) or "")
            yield Tool(_tool_name(tool), description, schema if isinstance(schema, dict) else None)


def block_parts(role: str, value: Any) -> list[Part]:
    """The parts of a prompt's block."""
    if role == "setting":
        return []
    if role == "tools":
        return [_definition(_unwrapped(value))]
    return list(_content(value, is_result=role == "tool"))


def _joined(blocks: Iterable[Any]) -> list[Part]:
    """A stream gives a text in many pieces, which become one."""
    runs: list[list[Part]] = []
    for part in (part for block in blocks if block for part in _content(block)):
        if part.kind == "text" and not part.text:
            continue
        is_piece = part.kind in ("text", "thinking", "refusal", "media")
        if not (runs and is_piece and runs[-1][0].kind == part.kind):
            runs.append([part])
        elif part.kind != "media":
            runs[-1].append(part)
        elif part != runs[-1][0] or "audio" not in part.text:
            runs.append([part])
    return [run[0]._replace(text="".join(part.text for part in run)) for run in runs]


def answer_parts(blocks: Iterable[Any], text: str, tool_calls: Sequence[ToolCall]) -> list[Part]:
    """The parts of an answer. Where `blocks` lack some of its text or its tool calls, the latter count."""
    names = {"", *(tool.name for tool in tool_calls)}
    parts = [part for part in _joined(blocks) if part.kind != "tool call" or part.name not in names]
    if "".join(part.text for part in parts if part.kind in SAID) != text:
        parts = [part for part in parts if part.kind not in SAID] + ([Part("text", text)] if text else [])
    ran = {part.id: part.name for part in parts if part.kind == "provider call" and part.id}
    asked = [Part("tool call", as_text(one.arguments), one.name, as_text(one.id or "")) for one in tool_calls]
    named = [part._replace(name=ran[part.id]) if part.id in ran else part for part in parts]
    return named + [part for part in asked if part.id not in ran]
