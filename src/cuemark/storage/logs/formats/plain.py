"""The plain log: a request, its response and the time at which it was sent."""

from __future__ import annotations

from collections.abc import Iterator

from cuemark.llm.apis.common.reading import last_text
from cuemark.llm.reading.blocks import history
from cuemark.storage.logs.logged import BadRow, Json, LogFormat, LoggedCall, document, seconds
from cuemark.storage.logs.shapes import url_of
from cuemark.wire.jsonio import dig


class PlainLog(LogFormat):
    name = "the plain log"

    @staticmethod
    def has(row: Json) -> bool:
        is_vcrpy = dig(row, "request", "uri")  # before version 1, its cassettes were such lists
        return row.keys() >= {"request", "response"} and not is_vcrpy

    def calls(self, record: Json) -> Iterator[LoggedCall]:
        request, response = document(record["request"]), document(record["response"])
        first = dig(response, 0) if isinstance(response, list) else response
        if not isinstance(request, dict):
            raise BadRow("its request is not a JSON object")
        if not isinstance(first, dict):
            raise BadRow("its response is neither a JSON object nor a list of them")
        model = str(request.get("model") or first.get("modelVersion") or "")
        duration_ms = record.get("duration_ms")
        holders = first, first.get("message"), first.get("response")
        answer_id = first.get("responseId") or last_text(dig(holder, "id") for holder in holders)
        # Some servers give every answer one id.
        id = f"{answer_id} {record.get('timestamp')} {hash(str(history(request)[-1:]))}"
        yield LoggedCall(
            url=str(record.get("url") or url_of("", model, first)),
            request=request,
            response=response,
            sent_s=seconds(record["timestamp"]) if "timestamp" in record else None,
            duration_ms=None if duration_ms is None else float(duration_ms),
            status=400 if first.get("error") else 200,
            id=id if answer_id else "",
            session=str(record.get("session") or ""),
        )
