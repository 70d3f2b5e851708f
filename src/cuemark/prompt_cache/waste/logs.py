"""Judging a log of any length, part by part.

Each part is judged after the calls of the last that later ones may still continue. All else is forgotten,
so a conversation that resumes after many thousands of other calls counts as a new one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.calls import Call
from cuemark.llm.conversation.messages import Generation
from cuemark.llm.conversation.values import Usage
from cuemark.llm.generations import answer_of, generation_of
from cuemark.llm.reading.prompts import PromptReader
from cuemark.prompt_cache.findings import Finding
from cuemark.prompt_cache.judging import Audit, rescrubbed
from cuemark.prompt_cache.steps import Step
from cuemark.prompt_cache.waste.tally import InputBill, Waste, savings_of
from cuemark.storage.importers.dialects import ImportedCall
from cuemark.storage.logs.logged import Json, LoggedCall
from cuemark.wire import jsonio

# The memory that a part may take, and roughly what takes it.
_PART_BYTES = 192 << 20
_CALL_BYTES, _BLOCK_BYTES, _COPIES = 12 << 10, 80, 4
_CARRIED_CALLS, _CARRIED_BYTES = 2000, 32 << 20
_SETTING_CHARS = 200
_TEXTS = {*DIALECT.history, "system", "instructions", "preamble", "system_instruction"}


class LogRow(NamedTuple):
    """What is kept of each call."""

    sent_s: float | None
    session: str
    usage: Usage
    conversation: int | None = None  # None without a prompt
    wasted_tokens: int = 0


class _Prompted(NamedTuple):
    number: int  # among all the log's calls
    call: Call  # its request has only the short fields
    long_fields: bytes  # the others, such as tools, but for the history and the system text
    generation: Generation

    def with_long_fields(self) -> Call:
        """They may hold a credential, which an example's text may repeat."""
        request = self.call.request
        body = jsonio.dump(request.json | jsonio.parse(self.long_fields))
        return replace(self.call, request=replace(request, body=body))


def _short_and_long(request: Json) -> tuple[Json, Json]:
    short, long = {}, {}
    for name, value in request.items():
        if len(value) <= _SETTING_CHARS if isinstance(value, str) else not isinstance(value, list):
            short[name] = value
        elif name not in _TEXTS:
            long[name] = value
    return short, long


def _still_open(steps: Sequence[Step]) -> list[Step]:
    found, blocks, size_bytes = [], set(), 0
    for step in reversed(steps):
        if not step.turn.is_continued:
            found.append(step)
            size_bytes += sum(block.size for block in step.turn.prompt.blocks if block not in blocks)
            blocks.update(step.turn.prompt.blocks)
            if len(found) >= _CARRIED_CALLS or size_bytes >= _CARRIED_BYTES:
                break
    return found[::-1]


class LogAudit:
    """`scrubber` gives a function that takes the secrets of some calls out of a text."""

    def __init__(
        self, call_of: Callable[[ImportedCall], Call], scrubber: Callable[[list[Call]], Callable[[str], str]]
    ) -> None:
        self._call_of, self._scrubber = call_of, scrubber
        self._reader = PromptReader()
        self._conversations = 0
        self.rows: list[LogRow] = []
        self.waste, self.bill = Waste(), InputBill()
        self.lacks: Counter[str] = Counter()  # calls, by what they lack

    def read(self, log: Iterable[LoggedCall]) -> None:
        calls = iter(log)
        carried: list[_Prompted] = []
        while part := list(self._next_part(calls)):
            carried = self._judge([*carried, *part], len(carried))
            part.clear()
            self._reader.forget(but=(one.generation.prompt for one in carried))

    def conversations_of(self, finding: Finding) -> list[str]:
        """The ids by which `cuemark import` takes its calls: the log's own, or else our numbers."""
        rows = [self.rows[call] for call in (finding.previous, finding.call) if call is not None]
        ids = (self._scrubber([])(row.session) if row.session else str(row.conversation) for row in rows)
        return list(dict.fromkeys(ids))

    def _next_part(self, calls: Iterator[LoggedCall]) -> Iterator[_Prompted]:
        size_bytes, distinct = 0, {b"{}": b"{}"}
        for logged in calls:
            short, long = _short_and_long(logged.request)
            call = self._call_of(logged.imported(short))
            generation = generation_of(call, self._reader, logged.request)
            answer = generation.answer if generation else answer_of(call)
            self.bill.add(answer)
            self.rows.append(LogRow(logged.sent_s, logged.session, answer.usage if answer.is_ok else Usage()))
            for lack in sorted((generation.lacks or ()) if generation else logged.lacks):
                self.lacks[lack] += 1
            is_bare = not generation and answer.is_ok and "prompt" not in logged.lacks
            self.lacks["prompt"] += bool(is_bare and answer.usage.output_tokens)
            self.lacks["counts"] += answer.is_ok and answer.usage.cache_read is None
            self.lacks["time"] += logged.sent_s is None
            if generation:
                if (fields := jsonio.dump(long)) not in distinct:
                    size_bytes += len(fields)
                yield _Prompted(len(self.rows) - 1, call, distinct.setdefault(fields, fields), generation)
                size_bytes += _CALL_BYTES + _BLOCK_BYTES * len(generation.prompt.blocks)
                size_bytes += _COPIES * sum(map(len, call.response.chunks))
                if size_bytes + _COPIES * self._reader.held_bytes > _PART_BYTES:
                    return

    def _judge(self, calls: list[_Prompted], start: int) -> list[_Prompted]:
        """Those before `start` have been counted. Returns the calls to carry on."""
        steps = Audit([one.generation for one in calls], str, [one.number for one in calls], start).steps()
        numbers = {step.conversation: self.rows[step.turn.index].conversation for step in steps[:start]}
        for step in steps[start:]:
            if step.conversation not in numbers:
                numbers[step.conversation] = self._conversations
                self._conversations += 1
            self.rows[step.turn.index] = self.rows[step.turn.index]._replace(
                conversation=numbers[step.conversation], wasted_tokens=step.all_wasted_tokens
            )

        def quote(step: Step, finding: Finding) -> Finding:
            quoted = (calls[one.turn.position] for one in (step, *step.sources))
            scrub = self._scrubber([one.with_long_fields() for one in quoted])
            return replace(rescrubbed(step, finding, scrub), conversation=numbers[step.conversation] or 0)

        self.waste.add(savings_of(steps, start=start), quote)
        return [
            calls[turn.position]._replace(generation=replace(turn.generation, prompt=turn.prompt))
            for turn in (step.turn for step in _still_open(steps))
        ]
