"""LangSmith's runs: as it exports them, or as its client uploads them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from cuemark.llm.apis.common.writing import given
from cuemark.storage.logs.logged import Json, LoggedCall, document, seconds
from cuemark.storage.logs.tracing.attributes import first
from cuemark.storage.logs.tracing.calls import Traced, is_request
from cuemark.storage.logs.tracing.counts import Counts, cached, counts_in, usage_of
from cuemark.storage.logs.tracing.messages import langchain_fields
from cuemark.storage.logs.tracing.twins import TracerLog
from cuemark.wire.jsonio import dig, objects

_ENVELOPES = ("runs", "post", "patch")
_TOTALS = ("prompt_tokens", "completion_tokens", "prompt_token_details")


def _runs(row: Json) -> Iterable[Any]:
    lists = [row[name] for name in _ENVELOPES if isinstance(row.get(name), list)]
    for run in [run for runs in lists for run in runs] if lists else [row]:
        yield run
        for child in objects(dig(run, "child_runs")):
            yield from _runs(child)


def _claude_bodies(inputs: Json, outputs: Json, counts: Counts) -> tuple[Json, Json]:
    """Undoes `wrap_anthropic`, which makes a message of the system prompt and leaves out counts of 0."""
    if dig(inputs, "messages", 0, "role") == "system":
        system, *messages = inputs["messages"]
        inputs = inputs | {"system": system["content"], "messages": messages}
    content = outputs.get("content") or []
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    uses = [
        {"type": "tool_use", "id": call["id"], "name": tool["name"], "input": document(tool["arguments"])}
        for call in objects(outputs.get("tool_calls"))
        if (tool := call["function"])
    ]
    usage = {
        "input_tokens": (usage_of(counts).input_tokens or 0) - cached(counts),
        "output_tokens": counts.get("output"),
        "cache_read_input_tokens": counts.get("read", 0),
        "cache_creation_input_tokens": counts.get("write", 0),
        "cache_creation": {"ephemeral_1h_input_tokens": counts.get("hour", 0)},
    }
    return inputs, outputs | {"type": "message", "content": content + uses, "usage": usage}


def _openai_usage(outputs: Json, counts: Counts) -> Json:
    sent, answered = ("prompt", "completion") if "choices" in outputs else ("input", "output")
    return {
        f"{sent}_tokens": counts["input"],
        f"{answered}_tokens": counts.get("output"),
        f"{sent}_tokens_details": {
            "cached_tokens": counts.get("read"),
            "cache_write_tokens": counts.get("write"),
        },
    }


def _bodies(run: Json, extra: Json) -> tuple[Json, Any, Counts]:
    inputs, outputs = document(run.get("inputs")) or {}, document(run.get("outputs")) or {}
    if isinstance(batch := dig(inputs, "messages", 0), list):  # LangChain's, with a run for each prompt
        settings = extra.get("invocation_params") or {}
        # Without a model, these do not pass for an SDK's own arguments.
        inputs = {name: settings[name] for name in settings if name != "model"} | {"messages": batch}
    message = dig(outputs, "generations", 0, 0, "message") or dig(outputs, "generations", 0, "message")
    reported = (
        (langchain_fields(message) if message else outputs).get("usage_metadata")
        or dig(extra, "metadata", "usage_metadata")
        or outputs.get("usage")
        or given(**{name: run.get(name) for name in _TOTALS})
    )
    counts = counts_in(reported)
    if is_request(inputs) and "usage" not in outputs and "input" in counts:
        if "stop_reason" in outputs:
            return *_claude_bodies(inputs, outputs, counts), counts
        outputs = outputs | {"usage": _openai_usage(outputs, counts)}
    return inputs, message or outputs, counts


class LangSmith(TracerLog):
    name = "LangSmith runs"

    def __init__(self) -> None:
        super().__init__()
        self._begun: dict[str, Json] = {}  # the client uploads a run's start and its end apart

    @staticmethod
    def has(row: Json) -> bool:
        return any(dig(run, "run_type") and dig(run, "id") and dig(run, "start_time") for run in _runs(row))

    def records(self, row: Json) -> Iterable[Any]:
        return _runs(row)

    def calls(self, record: Json) -> Iterable[LoggedCall]:
        run = self._begun.pop(record["id"], {}) | given(**record)
        if run.get("run_type") != "llm":
            return ()
        if not first(run, "end_time", "outputs", "error"):
            self._begun[run["id"]] = run
            return ()
        extra = document(run.get("extra")) or {}
        metadata = extra.get("metadata") or {}
        arguments, output, counts = _bodies(run, extra)
        models = (
            metadata.get("ls_model_name"),
            arguments.get("model"),
            dig(extra, "invocation_params", "model"),
        )
        traced = Traced(
            id=str(run["id"]),
            provider=str(metadata.get("ls_provider") or ""),
            model=str(next(filter(None, models), "")),
            arguments=arguments,
            output=output,
            counts=counts,
            lacks=set() if is_request(arguments) or "invocation_params" in extra else {"settings"},
            start_s=seconds(run["start_time"]),
            end_s=seconds(run["end_time"]) if "end_time" in run else None,
            # A run's own `session_id` is its project's.
            session=str(first(metadata, "thread_id", "session_id", "conversation_id") or ""),
            error=str(run["error"]) if "error" in run and not counts.get("input") else None,
        )
        tracer = f"{run.get('name')} {metadata.get('ls_method')}"
        return self.once(traced, parent=str(run.get("parent_run_id")), tracer=tracer)
