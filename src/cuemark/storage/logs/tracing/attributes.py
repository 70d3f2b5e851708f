"""The prompt and the answer in a span's attributes, by each of the conventions.

An SDK drops the attributes past its limit, the oldest or the newest, and may cut each at a length.
"""

from __future__ import annotations

from typing import Any

from cuemark.llm.apis.common.writing import given
from cuemark.llm.conversation.values import Lack
from cuemark.storage.logs.logged import Json, document
from cuemark.storage.logs.tracing.calls import is_request
from cuemark.storage.logs.tracing.messages import function_call
from cuemark.wire.jsonio import dig, objects

_HIDDEN = "__REDACTED__"  # by OpenInference
_PROMPTS = ("llm.input_messages.", "gen_ai.prompt.")


def first(attributes: Json, *names: str) -> Any:
    return next((attributes[name] for name in names if attributes.get(name)), None)


def _items(flat: Json, *prefixes: str) -> list[Json]:
    """The list that was flattened to names such as `prefix.0.role`. Each item is still flat."""
    items: dict[int, Json] = {}
    for name, value in flat.items():
        if name.startswith(prefixes):
            prefix = next(filter(name.startswith, prefixes))
            index, _, rest = name[len(prefix) :].partition(".")
            if index.isdecimal():
                items.setdefault(int(index), {})[rest.removeprefix("message.")] = value
    return [items[index] for index in sorted(items)]


def _flat_block(flat: Json) -> Json:
    kind, text = flat.get("message_content.type", "text"), flat.get("message_content.text")
    if kind == "text":
        return {"type": "text", "text": text}
    if kind == "reasoning":
        return {"type": "thinking", "thinking": text}
    return {"type": kind, "url": flat.get("message_content.image.image.url")}


def _flat_call(flat: Json) -> Json:
    fields = {name.rpartition(".")[2]: value for name, value in flat.items()}
    return function_call(fields.get("name"), fields.get("arguments"), fields.get("id"))


def _flat_message(flat: Json) -> Json:
    blocks = [_flat_block(block) for block in _items(flat, "contents.") if "tool_call.id" not in block]
    content = flat.get("content")
    if isinstance(content, str) and content.startswith('[{"'):  # OpenLLMetry's blocks, with their markers
        parsed = document(content)
        content = parsed if dig(parsed, 0, "type") else content
    calls = list(map(_flat_call, _items(flat, "tool_calls.")))
    rest = given(content=blocks or content, tool_calls=calls, tool_call_id=flat.get("tool_call_id"))
    return {"role": flat.get("role", "assistant"), **rest}


def _flat_tool(flat: Json) -> Any:
    if "tool.json_schema" in flat:
        return document(flat["tool.json_schema"])
    schema = first(flat, "parameters", "input_schema")
    return given(
        name=flat.get("name"), description=flat.get("description"), parameters=document(schema) or schema
    )


def _is_cut(attributes: Json) -> bool:
    """Nothing marks a cut text. But the longest then has the length of the limit, which people make round."""
    texts = (value for name, value in attributes.items() if name.startswith(_PROMPTS))
    longest = max((len(text) for text in texts if isinstance(text, str)), default=0)
    is_round = longest % 1000 == 0 or longest % 1024 == 0
    return longest > 0 and (is_round or longest == len(str(attributes.get("input.value", ""))))


def with_instructions(attributes: Json, messages: list[Any], lacks: set[Lack], *, is_whole: bool) -> Json:
    """A request of `messages`, and of the system prompt and tools that the conventions keep beside them."""
    system = document(written := attributes.get("gen_ai.system_instructions"))
    if system is None and written and not written.startswith("["):
        system = written
    if dig(messages, 0, "role") != "system":
        if system:
            messages = [
                {"role": "system", "parts" if dig(system, 0, "type") else "content": system},
                *messages,
            ]
        elif system is None and (written or not is_whole):
            lacks.add("system")
    tools = document(written := attributes.get("gen_ai.tool.definitions"))
    tools = tools or list(map(_flat_tool, _items(attributes, "llm.tools.", "llm.request.functions.")))
    if None in tools or (not tools and (not is_whole or written not in (None, "[]", []))):
        tools = []
        lacks.add("tools")
    return given(messages=messages, tools=tools)


def prompt_in(attributes: Json, *, is_whole: bool) -> tuple[Json | None, set[Lack]]:
    """`is_whole` is false if the span lost attributes."""
    if is_request(raw := document(attributes.get("input.value"))):
        return raw, set()
    settings = document(attributes.get("llm.invocation_parameters"))
    lacks: set[Lack] = {"markers"} if isinstance(settings, dict) else {"markers", "settings"}
    messages = objects(document(attributes.get("gen_ai.input.messages")))
    if not messages and is_whole:
        flat = _items(attributes, *_PROMPTS)
        if all("role" in message and _HIDDEN not in message.values() for message in flat):
            messages = list(map(_flat_message, flat))
        if _is_cut(attributes):
            lacks.add("text")
    if not messages or "gen_ai.request.previous_response.id" in attributes:  # the provider has the history
        return None, lacks
    request = with_instructions(attributes, messages, lacks, is_whole=is_whole)
    return (settings | request if isinstance(settings, dict) else request), lacks


def answer_in(attributes: Json) -> Any:
    """Of several choices, the first."""
    if dig(raw := document(attributes.get("output.value")), "usage"):
        return raw
    messages = objects(document(attributes.get("gen_ai.output.messages")))
    flat = _items(attributes, "llm.output_messages.", "gen_ai.completion.")
    return (
        messages[:1] or [_flat_message(message) for message in flat if message.get("role") != "thinking"][:1]
    )
