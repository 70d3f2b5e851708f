"""What differs between two lists of calls, apart from the ids and timings that differ on every recording."""

from __future__ import annotations

import filecmp
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from cuemark import loading
from cuemark.errors import CassetteError
from cuemark.llm.answers import generated_ids
from cuemark.llm.calls import Call
from cuemark.llm.endpoints import OTHER
from cuemark.llm.generations import answer_of
from cuemark.llm.keys import keys
from cuemark.matching.comparing import describe
from cuemark.matching.config.run import current
from cuemark.matching.keying import Keying
from cuemark.matching.sources import imported
from cuemark.review.pairing import counterparts
from cuemark.session.files import foreign
from cuemark.storage.importers import reading
from cuemark.wire import jsonio
from cuemark.wire.diff import ABSENT, Difference, differences


@dataclass(frozen=True, slots=True)
class CallChange:
    """`before` and `after` are indexes of calls. One is None where only one side has the call."""

    before: int | None
    after: int | None
    summary: str
    differences: list[tuple[Literal["request", "answer"], Difference]]


def _without_ids(document: dict[str, Any]) -> dict[str, Any]:
    return dict(generated_ids.without(document, []))


def _request(call: Call) -> dict[str, Any]:
    """The parts of its key. Those that are not fields of the body have their names in brackets."""
    request, endpoint = call.request, call.endpoint
    found = describe(request, endpoint, call.tenant, keys.is_streamed(endpoint, request.json))
    envelope, body = found["envelope"], found["body"] if request.body else {}
    if call.response.turn:  # `after` only repeats a change to an earlier turn
        body = {name: value for name, value in body.items() if name != "after"}
    return {
        "(endpoint)": "{method} {provider} {endpoint}".format_map(envelope),
        "(tenant)": envelope["tenant"],
        "(streamed)": envelope["stream"],
        "(headers)": envelope["headers"],
        **(body if endpoint.api is OTHER else _without_ids(body)),
    }


def _unread_body(call: Call) -> dict[str, Any]:
    """A response that holds no answer, without the ids and counts that differ each time."""
    body = call.response.body
    document = call.events if len(call.response.chunks) > 1 and call.events else jsonio.parse(body)
    if document is None:
        return {"body": body.decode(errors="backslashreplace")} if body else {}
    found = _without_ids(document if isinstance(document, dict) else {"body": document})
    return {name: item for name, item in found.items() if name != "usage"}


def _answer(call: Call) -> dict[str, Any]:
    read = answer_of(call)
    parts, tools = read.parts, [{"name": tool.name, "arguments": tool.arguments} for tool in read.tool_calls]
    answer: dict[str, Any] = {
        "status": call.status,
        "ending": call.ending,
        "text": "".join(part.text for part in parts if part.kind == "text"),
        "tool_calls": tools,
    }
    for part in parts:
        if part.kind not in ("text", "tool call") and part.text:
            said = f"{part.name}: {part.text}" if part.name else part.text
            answer.setdefault(part.kind.replace(" ", "_"), []).append(said)
    if call.response.is_ok and (error := read.error):
        answer["error"] = error
    if not parts and (call.endpoint.api is OTHER or not call.response.is_ok):
        answer["response"] = _unread_body(call)
    return answer | {"usage": asdict(call.usage)}


def _is_unknown(difference: Difference, *calls: Call) -> bool:
    """Whether one side's recorder did not keep what differs."""
    unknown = " ".join(call.request.headers.get(imported.UNKNOWN, "") for call in calls)
    if difference.path.endswith("(their order)"):
        return imported.ORDER in unknown
    is_missing = difference.before is ABSENT or difference.after is ABSENT
    return imported.HEADERS in unknown and is_missing and difference.path.startswith("(headers)")


def _request_differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Difference]:
    for name in new | old:
        one, other = old.get(name, ABSENT), new.get(name, ABSENT)
        yield from differences(one, other, name)


def compare(before: Sequence[Call], after: Sequence[Call]) -> Iterator[CallChange]:
    """A difference in a prompt is given once, though each later turn repeats it.

    Secrets are taken out, since a file may be older than the rule that hides one.
    """
    calls = [*before, *after]
    redactor = cache(lambda: foreign.redactor_of(Keying(current().resolve({}), calls), calls))
    old_requests, new_requests = list(map(_request, before)), list(map(_request, after))
    told: set[tuple[str, bytes]] = set()
    for old, new in counterparts(old_requests, new_requests):
        call = after[new] if new is not None else before[old or 0]
        summary = f"{call.provider} {call.model or redactor().text(call.endpoint.path)}"
        if old is None or new is None:
            yield CallChange(old, new, summary, [])
            continue
        found: list[tuple[Literal["request", "answer"], Difference]] = []
        if jsonio.dump(old_requests[old]) != jsonio.dump(new_requests[new]):
            for difference in _request_differences(old_requests[old], new_requests[new]):
                sides = [None if side is ABSENT else [side] for side in (difference.before, difference.after)]
                edit = difference.path, jsonio.dump(sides)
                if edit not in told and not _is_unknown(difference, before[old], call):
                    told.add(edit)
                    found.append(("request", difference))
        found += [("answer", difference) for difference in differences(_answer(before[old]), _answer(call))]
        if found:
            clean = [(part, one.scrubbed(redactor().text)) for part, one in found]
            yield CallChange(old, new, summary, clean)


def aside_as_now(before: Sequence[Call], after: Sequence[Call]) -> Sequence[Call]:
    """Each of `before`, set aside if its counterpart is, so that a new block of `aside` is no saving."""
    if not any(call.aside for call in (*before, *after)):
        return before
    pairs = counterparts(list(map(_request, before)), list(map(_request, after)))
    now = {old: after[new] for old, new in pairs if new is not None}
    return [replace(call, aside=now.get(at, call).aside) for at, call in enumerate(before)]


@dataclass(frozen=True, slots=True)
class PathPair:
    """Two cassettes, or two folders in which files pair up by name, whatever their formats."""

    before: Path
    after: Path

    def partner(self, path: Path, *, backwards: bool = False) -> Path | None:
        own, other = (self.after, self.before) if backwards else (self.before, self.after)
        if path == own:
            return other
        same = other / path.relative_to(own)
        twins = (same.with_name(reading.stem(path) + suffix) for suffix in reading.SUFFIXES)
        return next(filter(Path.is_file, (same, *twins)), None)

    def compare(self, path: Path) -> tuple[Path | None, list[CallChange]]:
        """The partner of a file of the first side, and how that differs."""
        before, partner = loading.load(path).calls, self.partner(path)
        if partner is None or (partner.is_file() and filecmp.cmp(path, partner, shallow=False)):
            return partner, []
        try:
            return partner, list(compare(before, loading.load(partner).calls))
        except reading.NotACassette as error:  # never to be passed over, as its partner is one
            raise CassetteError(str(error), path=partner) from None
