"""Langfuse's observations: in a downloaded trace, in a page of its API, or as the rows of a blob export."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from cuemark.llm.conversation.values import Lack
from cuemark.storage.logs.logged import BadRow, Json, LoggedCall, document, seconds
from cuemark.storage.logs.tracing.attributes import first, with_instructions
from cuemark.storage.logs.tracing.calls import Traced, is_request
from cuemark.storage.logs.tracing.counts import Counts, cached, counts_in, kind_of
from cuemark.storage.logs.tracing.twins import TracerLog
from cuemark.wire.jsonio import dig, objects

_TYPES = ("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EMBEDDING")
_JSON_START = re.compile(r'"*[\[{]\s*\\*["{]')  # of an object or a list, which may itself be in a string


def _observations(row: Json) -> Iterable[Any]:
    if isinstance(row.get("data"), list):
        return (observation for item in objects(row["data"]) for observation in _observations(item))
    if not isinstance(row.get("observations"), list):
        return (row,)
    session = dig(row, "trace", "sessionId") or row.get("sessionId")
    return (found | {"sessionId": session} if session else found for found in objects(row["observations"]))


def _parsed(value: Any) -> Any:
    """A download may hold JSON in a string in a string. None if that is cut short. Other text stays."""
    while isinstance(value, str) and value.startswith(("{", "[", '"')):
        if (parsed := document(value)) is None and not _JSON_START.match(value):
            break
        value = parsed
    return value


def _counts(details: Json) -> Counts:
    """Langfuse wants each token under one name, so `input` is the rest. Not all integrations do that.

    Their total then shows it, or they pass on OpenTelemetry's names, which have dots.
    """
    counts = counts_in(details)
    if "input" not in counts:
        return counts
    others = {name: count for name, count in details.items() if isinstance(count, int) and not kind_of(name)}
    plain_output = counts.get("output", 0)
    if counts.get("total") == counts["input"] + plain_output or any("." in name for name in details):
        return counts
    counts["output"] = plain_output + sum(others[name] for name in others if name.startswith("output_"))
    if counts.get("total") != counts["input"] + counts["output"]:
        counts["input"] += cached(counts) + sum(others[name] for name in others if name.startswith("input_"))
    return counts


def _is_definition(message: Any) -> bool:
    """The handler for LangChain logs each tool as a message."""
    is_tool = dig(message, "role") == "tool" and "tool_call_id" not in message
    return is_tool and isinstance(message.get("content"), dict)


def _prompt(given: Any, attributes: Json) -> tuple[Json | None, set[Lack]]:
    if is_request(given):
        return given, set()
    lacks: set[Lack] = {"markers", "settings"}
    if isinstance(given, dict):
        return given, lacks
    if not objects(given):
        return None, lacks
    messages = [message for message in given if not _is_definition(message)]
    request = with_instructions(attributes, messages, lacks, is_whole=True)
    tools = [message["content"] for message in given if _is_definition(message)]
    return request | ({"tools": tools} if tools else {}), lacks


class Langfuse(TracerLog):
    name = "Langfuse exports"

    @staticmethod
    def has(row: Json) -> bool:
        return any(
            found.get("type") in _TYPES
            and first(found, "traceId", "trace_id")
            and first(found, "startTime", "start_time")
            for found in _observations(row)
        )

    def records(self, row: Json) -> Iterable[Any]:
        return _observations(row)

    def calls(self, record: Json) -> Iterable[LoggedCall]:
        model = str(first(record, "model", "providedModelName", "provided_model_name") or "")
        if record.get("type") != "GENERATION" or "embed" in model:
            return ()
        metadata = _parsed(record.get("metadata"))
        attributes = _parsed(dig(metadata, "attributes"))
        attributes = attributes if isinstance(attributes, dict) else {}
        arguments, lacks = _prompt(_parsed(record.get("input")), attributes)
        counts = _counts(_parsed(first(record, "usageDetails", "usage_details", "usage")) or {})
        if not (model := model or str(dig(arguments, "model") or "")):
            raise BadRow("it names no model")
        trace, end = first(record, "traceId", "trace_id"), first(record, "endTime", "end_time")
        provider = dig(metadata, "ls_provider") or first(attributes, "gen_ai.provider.name", "llm.provider")
        has_failed = record.get("level") == "ERROR" and not counts.get("input")
        traced = Traced(
            id=f"{trace} {record['id']}",
            provider=str(provider or ""),
            model=model,
            arguments=arguments,
            output=_parsed(record.get("output")),
            counts=counts,
            lacks=lacks,
            start_s=seconds(first(record, "startTime", "start_time")),
            end_s=seconds(end) if end else None,
            session=str(first(record, "sessionId", "session_id") or dig(metadata, "thread_id") or ""),
            error=str(first(record, "statusMessage", "status_message")) if has_failed else None,
        )
        parent = first(record, "parentObservationId", "parent_observation_id")
        return self.once(traced, parent=f"{trace} {parent}", tracer=str(record.get("name")))
