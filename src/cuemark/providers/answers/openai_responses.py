"""OpenAI Responses."""

from __future__ import annotations

from collections.abc import Iterator

from cuemark.providers.answers.base import CREATED_S, Answer, as_text, words
from cuemark.providers.base import Body, Event
from cuemark.wire.jsonio import objects

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED: Body = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}
# For each type of item or part: the field that a stream fills, and the name of its events.
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "summary_text": ("text", "reasoning_summary_text"),
}


def _items(answer: Answer, status: str) -> Iterator[Body]:
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        yield {"id": f"rs_{answer.id}", "type": "reasoning", "summary": summary}
    if answer.text or not answer.tool_calls:
        part: Body = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
        content = [{"type": "refusal", "refusal": answer.refusal} if answer.refusal else part]
        yield {
            "id": f"msg_{answer.id}",
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": content,
        }
    custom = [
        tool.get("name") for tool in objects(answer.request.get("tools")) if tool.get("type") == "custom"
    ]
    for index, call in enumerate(answer.tool_calls):
        kind, prefix = ("custom_tool_call", "ctc") if call.name in custom else ("function_call", "fc")
        yield {
            "id": f"{prefix}_{answer.id}_{index}",
            "type": kind,
            "status": status,
            "call_id": call.id,
            "name": call.name,
            _STREAMED[kind][0]: as_text(call),
        }


def whole(answer: Answer) -> Body:
    reason = _INCOMPLETE.get(answer.finish)
    status = "incomplete" if reason else "completed"
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": CREATED_S,
        "model": answer.model,
        "status": status,
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        **{name: answer.request.get(name, default) for name, default in _ECHOED.items()},
        "output": list(_items(answer, status)),
        "usage": {
            "input_tokens": answer.input_tokens,
            "input_tokens_details": {
                "cached_tokens": answer.cache_read,
                "cache_write_tokens": answer.cache_write or 0,
            },
            "output_tokens": answer.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.total_tokens,
        },
    }


def _filling(holder: Body, place: Body) -> Iterator[Event]:
    field, name = _STREAMED[holder["type"]]
    place = place | {key: holder[key] for key in ("logprobs",) if key in holder}
    for word in words(holder[field]):
        yield {"type": f"response.{name}.delta", **place, "delta": word}
    yield {"type": f"response.{name}.done", **place, field: holder[field]}


def _item_events(item: Body, index: int) -> Iterator[Event]:
    place, added = (
        {"item_id": item["id"], "output_index": index},
        {"type": "response.output_item.added", "output_index": index},
    )
    begun = item | {"status": "in_progress"} if "status" in item else item
    if item["type"] in _STREAMED:
        yield added | {"item": begun | {_STREAMED[item["type"]][0]: ""}}
        yield from _filling(item, place)
    else:
        field, name = (
            ("summary", "reasoning_summary_part") if "summary" in item else ("content", "content_part")
        )
        [part], place[f"{field}_index"] = item[field], 0
        yield added | {"item": begun | {field: []}}
        yield {"type": f"response.{name}.added", **place, "part": part | {_STREAMED[part["type"]][0]: ""}}
        yield from _filling(part, place)
        yield {"type": f"response.{name}.done", **place, "part": part}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def events(answer: Answer) -> Iterator[Event]:
    done = whole(answer)
    begun: Body = done | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    found = [{"type": f"response.{name}", "response": begun} for name in ("created", "in_progress")]
    for index, item in enumerate(done["output"]):
        found += _item_events(item, index)
    found.append({"type": f"response.{done['status']}", "response": done})
    return (event | {"sequence_number": number} for number, event in enumerate(found))
