"""What a miss shares with those of other tests: the edit, its effect on the prompt cache, and its cost."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from cuemark.errors import MissCause
from cuemark.llm.calls import Call
from cuemark.llm.totals import Totals, with_aside
from cuemark.matching.comparing import changes
from cuemark.matching.misses.explain import Details
from cuemark.matching.query import Counterpart, Query
from cuemark.matching.recordings import Candidate
from cuemark.prompt_cache import edits
from cuemark.storage.file_view import FileView

_MAX_DIFFERENCES = 20
_CHANGING = re.compile(r"\b[0-9a-f-]{32,36}\b|\d+(?=[-:./]\d)|(?<=\d[-:./])\d+|\d{10,}")


def _edits(query: Query, replaced: Candidate) -> str:
    """A clock or an id differs from test to test, and is still one edit."""
    found = islice(changes(replaced.keyed, query.keyed, query.recordings.options), _MAX_DIFFERENCES)
    made = {(old, _CHANGING.sub("#", new)) for difference in found for old, new in difference.edit()}
    return repr(sorted(made))


def _cost(calls: list[Call]) -> tuple[int, float | None]:
    """Tokens and US dollars. There is no price unless each answer has one."""
    totals = Totals(with_aside(calls))
    return totals.input_tokens + totals.output_tokens, None if totals.unpriced_calls else totals.usd or 0


def _moved(calls: list[Call], old: Call, new: Call) -> list[Call]:
    """`calls` for pricing, if the app now asks `new`'s model wherever it asked `old`'s."""
    was = old.provider, old.model
    if not new.model or was == (new.provider, new.model):
        return calls
    # The answers keep the shape of the API that gave them.
    endpoint = replace(new.endpoint, model=new.model, api=old.endpoint.api, path=old.endpoint.path)
    return [
        replace(call, endpoint=endpoint, recorded_at=None)
        if (call.provider, call.model) == was and call.endpoint.api is old.endpoint.api
        else call
        for call in calls
    ]


def of(query: Query, counterpart: Counterpart, details: Details, earlier: Sequence[Call]) -> MissCause:
    """`earlier` are the calls before the miss."""
    recordings, remarks, name = query.recordings, details.remarks, details.lines
    if replaced := counterpart.candidate:
        scrub = recordings.keying.secrets.redactor().text
        if verdict := edits.verdict([*earlier, query.call], Call.of(replaced.recording), scrub):
            remarks = [*remarks, verdict]
        name = [_edits(query, replaced), *remarks]
    # A new answer may change each request after it.
    again = [Call.of(one.recording) for one in recordings.unused()] if replaced or query.expired else []
    tokens, usd = _cost(_moved(again, Call.of(replaced.recording), query.call) if replaced else again)
    return MissCause(
        name=hashlib.sha256("\n".join(name).encode(errors="replace")).hexdigest() if name else "",
        lines=details.differences + remarks,
        can_accept=not counterpart.objection,
        can_record=not query.would_be_refused,
        calls=len(again),
        tokens=tokens,
        usd=usd,
    )


def bill(causes: Iterable[MissCause]) -> str:
    calls = tokens = 0
    usd: float | None = 0
    for cause in causes:
        calls, tokens = calls + cause["calls"], tokens + cause["tokens"]
        usd = None if usd is None or cause["usd"] is None else usd + cause["usd"]
    if not tokens:
        return ""
    price = "at no known price" if usd is None else f"for about ${usd:,.{2 if usd >= 0.1 else 4}f}"
    return f"Recording again takes up to {calls:,} call(s) and {tokens:,} tokens, {price}."


def with_calls_of(cause: MissCause, file: FileView) -> MissCause:
    """The cost of a test whose fixture has missed. All that it recorded may quote that fixture."""
    calls = list(map(Call.of, file.own()))
    tokens, usd = _cost(calls)
    return {**cause, "calls": len(calls), "tokens": tokens, "usd": usd}
