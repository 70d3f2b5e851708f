"""A call as a log has it, and what an importer is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar

from cuemark.llm.calls import LOGGED
from cuemark.llm.conversation.values import Lack
from cuemark.storage.importers.dialects import ImportedCall
from cuemark.wire import framing, jsonio
from cuemark.wire.messages import Request, Response

Json = dict[str, Any]

_JSON = "application/json"
_LAST_S = 1e11  # a larger number is in a smaller unit


class BadRow(ValueError):
    """Its text completes "Line 3 is left out: ...", and quotes nothing from the log."""


@dataclass(slots=True, kw_only=True)
class LoggedCall:
    """Secrets included. Its URL says which provider answered, and in which API's shape its bodies are.

    Calls may share the messages in their requests, so nothing may change one.
    """

    url: str
    request: Json
    response: Json | list[Json]  # the events of a stream are a list
    sent_s: float | None  # since 1970
    duration_ms: float | None = None
    status: int = 200
    id: str = ""  # rows that have the same are one call
    session: str = ""  # the app's own name for a conversation. An id for each call or turn is none
    headers: Mapping[str, str] = field(default_factory=dict)  # in lower case
    lacks: frozenset[Lack] = frozenset()

    def imported(self, request: Json | None = None) -> ImportedCall:
        """As any other recorder's call. With `request`, it has that body in the place of its own."""
        body = jsonio.dump(self.request if request is None else request)
        is_stream = isinstance(self.response, list)
        chunks = list(map(jsonio.dump, self.response if isinstance(self.response, list) else [self.response]))
        lacks = " ".join(sorted(self.lacks)) or "whole"
        response = Response(
            self.status,
            [("content-type", framing.MEDIA_TYPES["sse"] if is_stream else _JSON)],
            list(map(framing.sse_frame, chunks)) if is_stream else chunks,
            "sse" if is_stream else "whole",
            end_ms=self.duration_ms,
        )
        return ImportedCall(
            Request("POST", self.url, {"content-type": _JSON, **self.headers, LOGGED: lacks}, body),
            response,
            None if self.sent_s is None else datetime.fromtimestamp(self.sent_s, UTC).isoformat(),
            was_parsed=False,
        )


class LogFormat:
    """Each file gets an instance of its own, which is given its rows in order."""

    name: ClassVar[str]
    is_transcript: ClassVar[bool] = False  # a file is one agent's session, in the order of time

    @staticmethod
    def has(row: Json) -> bool:
        """Whether a file with this among its first rows has this format."""
        raise NotImplementedError

    def records(self, row: Json) -> Iterable[Any]:
        """The parts of a row that are read, or left out, each by itself. An envelope has many."""
        return (row,)

    def calls(self, record: Any) -> Iterable[LoggedCall]:
        """No call for a record of something else. Raises `BadRow`, or one of `dialects.MALFORMED`."""
        raise NotImplementedError

    def last_calls(self) -> Iterable[LoggedCall]:
        """Those that are only known to be whole once the file has ended."""
        return ()


def seconds(moment: Any) -> float:
    """From ISO 8601, which is UTC unless it says otherwise, or from a Unix time in any unit."""
    try:
        if isinstance(moment, str) and not moment.replace(".", "", 1).isdigit():
            parsed = datetime.fromisoformat(moment)
            moment = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
        number = float(str(moment))  # which refuses a boolean
        for unit in (1, 1e3, 1e6, 1e9):
            if 0 <= number / unit < _LAST_S:
                return number / unit
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRow("its time is neither ISO 8601 nor a Unix time")


def document(value: Any) -> Any:
    """`value`, parsed if the log holds it as JSON in a string. None if that is cut short."""
    return jsonio.parse(value.encode(errors="replace")) if isinstance(value, str) else value
