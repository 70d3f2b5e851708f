"""Messages in the shapes of LangChain and of OpenTelemetry's conventions, as Chat Completions has them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from cuemark.llm.apis.common.writing import as_function, given
from cuemark.llm.conversation.values import ToolCall
from cuemark.storage.logs.logged import Json
from cuemark.wire.jsonio import as_text, dig, objects

_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_CALL_BLOCKS = ("tool_use", "function_call", "tool_call")


def function_call(name: Any, arguments: Any, id: Any) -> Json:
    return as_function(ToolCall(str(name), {} if arguments is None else arguments, id))


def _from_parts(message: Json) -> list[Json]:
    results, content, calls = [], [], []
    for part in objects(message["parts"]):
        kind = part.get("type")
        if kind == "text":
            content.append({"type": "text", "text": part.get("content")})
        elif kind in ("reasoning", "thinking"):
            content.append({"type": "thinking", "thinking": part.get("content") or part.get("thinking")})
        elif kind == "tool_call":
            calls.append(function_call(part.get("name"), part.get("arguments"), part.get("id")))
        elif kind == "tool_call_response":
            result = part.get("response", part.get("result"))
            result = result if dig(result, 0, "type") else as_text(result)  # blocks may have markers
            results.append({"role": "tool", "tool_call_id": part.get("id"), "content": result})
        elif kind in ("blob", "uri"):
            source = given(data=part.get("content"), url=part.get("uri"), mime_type=part.get("mime_type"))
            content.append({"type": part.get("modality") or "file", "source": source})
        else:
            content.append(part)
    rest = given(content=content, tool_calls=calls)
    return [*results, {"role": message.get("role"), **rest}] if rest else results


def langchain_fields(message: Json) -> Json:
    """Those of a message, whether `dumpd` or `message_to_dict` wrapped them or nothing did."""
    if "lc" in message:
        kind = str(dig(message, "id", -1)).removesuffix("Chunk").removesuffix("Message").lower()
        return {**message["kwargs"], "type": kind}
    return {"type": message["type"], **message["data"]} if message.keys() == {"type", "data"} else message


def _from_langchain(fields: Json) -> Json:
    """Its ids and metadata are never sent. Tool calls are there twice if the content has them too."""
    content = fields.get("content")
    calls = fields.get("tool_calls") or dig(fields, "additional_kwargs", "tool_calls")
    if any(block.get("type") in _CALL_BLOCKS for block in objects(content)):
        calls = None
    calls = [
        function_call(call.get("name"), call["args"], call.get("id")) if "args" in call else call
        for call in objects(calls)
    ]
    rest = given(tool_calls=calls, tool_call_id=fields.get("tool_call_id"))
    return {"role": fields.get("role") or _LANGCHAIN_ROLES.get(fields["type"]), "content": content, **rest}


def chat_messages(messages: Iterable[Any]) -> list[Any]:
    """Those in a provider's own shape stay as they are."""
    found: list[Any] = []
    for message in messages:
        if not isinstance(message, dict):
            found.append({"role": "user", "content": message})
        elif dig(message, "parts", 0, "type"):  # Gemini's parts have none
            found += _from_parts(message)
        elif (
            (fields := langchain_fields(message)).get("type") in _LANGCHAIN_ROLES
            or "additional_kwargs" in fields
            or dig(fields, "tool_calls", 0, "args") is not None
        ):
            found.append(_from_langchain(fields))
        else:
            found.append(fields)
    return found
