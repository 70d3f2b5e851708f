"""Taking calls out of a log. They are numbered from 0 in the order in which `Log` gives them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from cuemark.errors import CassetteError
from cuemark.llm.calls import Call
from cuemark.matching.config.run import current
from cuemark.matching.keying import Keying
from cuemark.prompt_cache.waste.logs import LogAudit
from cuemark.prompt_cache.waste.tally import Waste
from cuemark.session.files.foreign import call_of, redactor_of
from cuemark.storage.importers.dialects import ImportedCall
from cuemark.storage.logs.reading import Log
from cuemark.storage.logs.rows import RowFile
from cuemark.wire.text import one_line

_K = TypeVar("_K")

MAX_WHOLE_MB = 100  # a loaded log takes several times its size in memory
_NAMED_IDS = 5


def audit_of(log: Log, waste: Waste | None = None) -> LogAudit:
    """Reads the whole log, and keeps little of it. `waste` takes the savings, if it is given."""
    options = current().resolve({})

    def scrubber(calls: list[Call]) -> Callable[[str], str]:
        return redactor_of(Keying(options, calls), calls).text

    audit = LogAudit(partial(call_of, options=options), scrubber)
    audit.waste = waste or audit.waste
    audit.read(log)
    return audit


def id_scrubber() -> Callable[[str], str]:
    return cache(redactor_of(Keying(current().resolve({}), []), []).text)


def ids_in(audit: LogAudit) -> list[str | None]:
    """For each call, the id of its conversation as `check` prints it."""
    scrub = id_scrubber()
    return [
        scrub(row.session) if row.session else None if row.conversation is None else str(row.conversation)
        for row in audit.rows
    ]


def some_of(ids: Iterable[str | None]) -> str:
    """A sentence that names a few of the conversations."""
    known = list(dict.fromkeys(filter(None, ids)))
    named = ", ".join(one_line(id, 100) for id in known[:_NAMED_IDS])
    more = f" and {len(known) - _NAMED_IDS:,} more" * (len(known) > _NAMED_IDS)
    return f"Its conversations are {named}{more}." if known else "It has no conversations."


def require(wanted: Iterable[str], ids: Collection[str | None], path: Path) -> None:
    """Raises `CassetteError` unless `ids` has all that are `wanted`."""
    for id in wanted:
        if id not in ids:
            shown = one_line(id_scrubber()(id), 100)
            raise CassetteError(f"{path} has no conversation {shown!r}. {some_of(ids)}", path=path)


def by_number(log: Log, groups: Mapping[_K, Iterable[int]]) -> dict[_K, dict[int, ImportedCall]]:
    """The calls of each group, in one reading of the log that keeps no others."""
    numbers = {name: sorted(group) for name, group in groups.items()}
    wanted = {number for group in numbers.values() for number in group}
    found = {number: call.imported() for number, call in enumerate(log) if number in wanted}
    # A log that is still being written to may have been rotated meanwhile.
    return {name: {n: found[n] for n in group if n in found} for name, group in numbers.items()}


def _of_sessions(log: Log, wanted: Sequence[str], path: Path) -> dict[int, ImportedCall] | None:
    """None if a number of ours may be meant, which only the audit can tell."""
    scrub, found = id_scrubber(), {}
    if any(id.isdecimal() for id in wanted):
        return None
    sessions: dict[str, None] = {}
    for number, call in enumerate(log):
        sessions[call.session] = None
        if call.session and (call.session in wanted or scrub(call.session) in wanted):
            found[number] = call.imported()
    missing = [id for id in wanted if not id or id not in sessions]
    if missing and not any(sessions):
        return None  # the error names our numbers
    require(missing, dict.fromkeys(map(scrub, sessions)), path)
    return found


def _whole(log: Log, path: Path) -> dict[int, ImportedCall]:
    too_large = CassetteError(
        f"The log in {path} is past the limit of {MAX_WHOLE_MB} MB for reading it whole. Choose a "
        f"conversation by an id that `cuemark check` prints: conversation=ID, or --conversation ID.",
        path=path,
    )
    room_bytes = MAX_WHOLE_MB << 20
    for name in log.files:
        with closing(RowFile(name)) as file:
            if (room_bytes := room_bytes - file.size(at_most=room_bytes + 1)) < 0:
                raise too_large
    found, size_bytes = {}, 0
    for number, call in enumerate(log):
        found[number] = call.imported()
        # A transcript holds each message once, and its requests repeat them.
        if (size_bytes := size_bytes + len(found[number].request.body)) > MAX_WHOLE_MB << 20:
            raise too_large
    return found


def only_conversation(log: Log, path: Path) -> dict[int, ImportedCall]:
    """As `chosen`, for a log that must have no more than one."""
    ids = ids_in(audit_of(log))
    if (count := len(set(ids) - {None})) > 1:
        raise CassetteError(
            f"The log in {path} has {count:,} conversations. Choose with --conversation ID: `cuemark check` "
            f"prints an id for each cause of waste. {some_of(ids)}",
            path=path,
        )
    return by_number(log, {path: range(len(ids))})[path]


def chosen(log: Log, conversations: Sequence[str], path: Path) -> dict[int, ImportedCall]:
    """The calls of `conversations` by their numbers, secrets included. With none given, all the calls."""
    if not conversations:
        return _whole(log, path)
    if (found := _of_sessions(log, conversations, path)) is not None:
        return found
    audit = audit_of(log)
    sessions = {row.session for row in audit.rows}
    ids, scrub = ids_in(audit), id_scrubber()
    wanted = [scrub(id) if id in sessions else id for id in conversations]
    require(wanted, ids, path)
    return by_number(log, {path: (number for number, id in enumerate(ids) if id in wanted)})[path]
