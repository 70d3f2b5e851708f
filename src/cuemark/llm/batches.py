"""The items of a batch, each as the call that it would have been by itself.

At Anthropic one request holds the items, and the batch's id names their results. OpenAI and those who
copy it take a file of items, and the batch comes to name a file of results.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cuemark.llm.apis.common.base import Body
from cuemark.llm.apis.common.reading import count, last
from cuemark.llm.calls import BATCHED, PENDING, Call
from cuemark.llm.endpoints import resolve
from cuemark.wire import codings, jsonio
from cuemark.wire.jsonio import dig, objects
from cuemark.wire.messages import Request, Response
from cuemark.wire.patterns import lazy

_RESULTS = lazy(r"(.*/messages)/batches/([^/]+)/results$|(.*)/files/([^/]+)/content$")
_ENDED = ("completed", "failed", "expired", "cancelled")


class BatchItem(NamedTuple):
    """`at` is the index of the call that fetched its result, or until then of the one that started it."""

    at: int
    name: str  # its `custom_id`, if known
    call: Call  # its response is `PENDING` until the result is fetched
    is_asked: bool  # its batch was started by one of the calls


@dataclass
class _Submitted:
    index: int = 0
    start: Call | None = None
    rows: dict[str, Body] = field(default_factory=dict)  # by name. Empty if the calls do not hold them
    size: int = 0
    fetched: set[str] = field(default_factory=set)
    is_settled: bool = False  # no more results are to come, other than errors, which are free


def is_about_a_batch(call: Call) -> bool:
    """Whether it may be, by its path alone."""
    path = call.endpoint.path
    return "/batches" in path or "/files" in path


def _by_name(rows: Iterable[Any]) -> dict[str, Body]:
    return {str(row["custom_id"]): row for row in objects(list(rows)) if "custom_id" in row}


def _rows(lines: bytes) -> dict[str, Body]:
    return _by_name(map(jsonio.parse, lines.splitlines())) if b'"custom_id"' in lines else {}


def _item(origin: Call, path: str, body: Any, response: Response) -> Call:
    url = urlsplit(origin.request.url)._replace(path=path, query="").geturl()
    request = Request("POST", url, {"content-type": "application/json"}, jsonio.dump(body))
    endpoint = resolve(url).named(origin.provider)
    return Call(None, endpoint, request, response, origin.replayed, origin.tenant, origin.recorded_at)


def _outcome(row: Body) -> tuple[int, Body]:
    """The status and the body of an item's answer. One that expired or was cancelled has no body."""
    if message := last([dig(row, "result", "message")]):
        return 200, message
    answer = last([dig(row, "result", "error"), dig(row, "response", "body")])
    return count(row, "response", "status_code") or 400, answer


class Batches:
    """Follows calls in their order."""

    def __init__(self) -> None:
        self._uploads: dict[str, Call] = {}
        self._batches: dict[str, _Submitted] = {}  # by their own ids, and by those of their files of results

    def add(self, index: int, call: Call) -> list[BatchItem]:
        """The items whose results `call` is the first to fetch."""
        if not (is_about_a_batch(call) and call.response.is_ok):
            return []
        if call.request.method == "GET" and (found := _RESULTS.match(call.endpoint.path)):
            base, id = (found[1], found[2]) if found[2] else (found[3], found[4])
            return self._fetch(index, call, base, id)
        answer = last(call.events)
        if call.request.method == "POST" and call.endpoint.path.endswith("/files"):
            self._uploads[str(answer.get("id"))] = call
        elif call.request.method == "POST" and call.endpoint.path.endswith("/batches"):
            self._start(index, call, answer)
        for state in objects(answer.get("data")) or [answer]:
            self._follow(state)
        return []

    def unfetched(self) -> list[BatchItem]:
        items = []
        for batch in {batch.index: batch for batch in self._batches.values() if batch.start}.values():
            if batch.start and not batch.is_settled:
                call = _item(batch.start, batch.start.endpoint.path, {}, PENDING)
                items += [BatchItem(batch.index, "", call, True)] * (max(batch.size, 1) - len(batch.fetched))
        return items

    def _start(self, index: int, call: Call, answer: Body) -> None:
        if answer.get("type") == "message_batch":
            rows = _by_name(objects(dig(codings.steady(call.request).json, "requests")))
        elif answer.get("object") == "batch":
            upload = self._uploads.get(str(answer.get("input_file_id")))
            text = upload and dig(codings.steady(upload.request).json, "file", "content")
            rows = _rows(text.encode()) if isinstance(text, str) else {}  # a long file is only a hash
        else:
            return
        self._batches[str(answer.get("id"))] = _Submitted(index, call, rows, len(rows))

    def _follow(self, state: Body) -> None:
        if state.get("object") == "batch" and (batch := self._batches.get(str(state.get("id")))):
            batch.size = max(batch.size, count(state, "request_counts", "total") or 0)
            if output := state.get("output_file_id"):
                self._batches[str(output)] = batch
            elif state.get("status") in _ENDED:
                batch.is_settled = True

    def _fetch(self, index: int, call: Call, base: str, id: str) -> list[BatchItem]:
        batch, items = self._batches.setdefault(id, _Submitted()), []
        batch.is_settled |= call.ending == "complete"
        results = _rows(call.response.body)
        # Results come in any order, and the order of the requests is the same on each run.
        for name in (name for name in batch.rows | results if name in results and name not in batch.fetched):
            batch.fetched.add(name)
            status, answer = _outcome(results[name])
            if answer and (status == 200 or batch.start):
                row = batch.rows.get(name, {})
                body = row.get("params") or row.get("body") or {"model": answer.get("model")}
                path = base + str(row.get("url", "")).removeprefix("/v1")
                response = Response(status, [(BATCHED, id)], [jsonio.dump(answer)])
                item = _item(batch.start or call, path, body, response)
                items.append(BatchItem(index, name, item, batch.start is not None))
        return items


def items_of(calls: Sequence[Call]) -> list[BatchItem]:
    """Each item once, however often its result is fetched. Those that never were come last."""
    batches = Batches()
    fetched = [item for index, call in enumerate(calls) for item in batches.add(index, call)]
    return fetched + batches.unfetched()
