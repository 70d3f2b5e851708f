"""OpenTelemetry spans as OTLP JSON, by the GenAI conventions or those of OpenLLMetry or OpenInference."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from cuemark.llm.endpoints import HOSTS
from cuemark.storage.logs.logged import Json, LoggedCall, document, seconds
from cuemark.storage.logs.tracing.attributes import answer_in, first, prompt_in
from cuemark.storage.logs.tracing.calls import Traced
from cuemark.storage.logs.tracing.counts import counts_in, usage_of
from cuemark.storage.logs.tracing.twins import TracerLog
from cuemark.wire.jsonio import dig, objects

_KINDS = ("openinference.span.kind", "gen_ai.operation.name", "llm.request.type")
_CALLS = ("llm", "chat", "generate_content", "text_completion", "completion")
_MODELS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model", "llm.request.model_name")
_PROVIDERS = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system")
_SESSIONS = ("gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id")
_FINISHES = ("llm.finish_reason", "gen_ai.completion.0.finish_reason")
_COUNTS = ("gen_ai.usage.", "llm.token_count.", "anthropic.usage.")


def _resources(row: Json) -> list[Json]:
    """Tempo's export has `batches`, and its API wraps the whole in `trace`."""
    return objects(row.get("resourceSpans") or row.get("batches") or dig(row, "trace", "resourceSpans"))


def _scopes(resource: Json) -> list[Json]:
    return objects(resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans"))


def _value(typed: Json) -> Any:
    for kind, value in typed.items():
        if kind == "arrayValue":
            return list(map(_value, value.get("values", ())))
        if kind == "kvlistValue":
            return _named(value.get("values", ()))
        return int(value) if kind == "intValue" else value
    return None


def _named(pairs: Iterable[Json]) -> Json:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs}


def _children_first(record: tuple[Any, Any]) -> tuple[str, bool]:
    """By their ends, as an exporter writes them. A bad span must only fail once it is read."""
    return str(dig(record[1], "endTimeUnixNano")).zfill(20), not dig(record[1], "parentSpanId")


def _traced(span: Json, attributes: Json, id: str) -> Traced | None:
    named = {name.split(".", 2)[2]: value for name, value in attributes.items() if name.startswith(_COUNTS)}
    kind, model = first(attributes, *_KINDS), str(first(attributes, *_MODELS) or "")
    if not (str(kind).lower() in _CALLS if kind else model and named) or "embed" in model:
        return None
    raw_counts = document(named.pop("raw", None)) or {}  # Logfire's, which has the hour's writes
    counts = counts_in(named | {"cache_creation": dig(raw_counts, "cache_creation")})
    arguments, lacks = prompt_in(attributes, is_whole=not int(span.get("droppedAttributesCount") or 0))
    finishes = attributes.get("gen_ai.response.finish_reasons")
    has_failed = dig(span, "status", "code") in (2, "STATUS_CODE_ERROR") and not counts.get("input")
    start_s, end_s = seconds(span["startTimeUnixNano"]), seconds(span["endTimeUnixNano"])
    if "request_data" in attributes:  # Logfire logs a stream twice: bare at its start, and whole at its end
        if attributes.get("logfire.span_type") == "log":
            start_s -= attributes.get("duration", 0)
        elif not (counts or has_failed):
            return None
    return Traced(
        id=id,
        provider=HOSTS.get(attributes.get("server.address", "")) or str(first(attributes, *_PROVIDERS) or ""),
        model=model or str(dig(arguments, "model") or ""),
        arguments=arguments,
        output=answer_in(attributes),
        counts=counts,
        lacks=lacks,
        start_s=start_s,
        end_s=end_s,
        session=str(first(attributes, *_SESSIONS) or ""),
        answer_id=str(attributes.get("gen_ai.response.id", "")),
        finish=dig(finishes, 0) if isinstance(finishes, list) else first(attributes, *_FINISHES),
        error=str(dig(span, "status", "message")) if has_failed else None,
    )


class OtelSpans(TracerLog):
    name = "OpenTelemetry spans as OTLP JSON"

    def __init__(self) -> None:
        super().__init__()
        self._below: dict[str, list[int]] = {}  # the input tokens of the calls under each span yet to come

    @staticmethod
    def has(row: Json) -> bool:
        return any(map(_scopes, _resources(row)))

    def records(self, row: Json) -> Iterable[tuple[Any, Any]]:
        scopes = (scope for resource in _resources(row) for scope in _scopes(resource))
        spans = (
            (dig(scope.get("scope") or scope.get("instrumentationLibrary"), "name"), span)
            for scope in scopes
            for span in scope.get("spans", ())
        )
        return sorted(spans, key=_children_first)

    def calls(self, record: tuple[Any, Json]) -> Iterable[LoggedCall]:
        library, span = record
        id, parent = (
            f"{span['traceId']} {span_id}" for span_id in (span["spanId"], span.get("parentSpanId"))
        )
        below, calls = self._below.pop(id, []), []
        if traced := _traced(span, _named(span.get("attributes", ())), id):
            tokens = usage_of(traced.counts).input_tokens or 0
            is_repeat = bool(below) and tokens in (0, sum(below), *below)
            calls = self.once(
                traced, parent=parent, tracer=f"{library} {span.get('name')}", is_repeat=is_repeat
            )
            below += [] if is_repeat else [tokens]
        if below and span.get("parentSpanId"):
            self._below.setdefault(parent, []).extend(below)
        return calls
