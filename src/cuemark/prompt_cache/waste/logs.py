"""Judging a log of any length, part by part.

Each part is judged after the calls of the last that later ones may still continue. All else is forgotten,
so a conversation that resumes after many thousands of other calls counts as a new one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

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
from cuemark.storage.logs.logged import LoggedCall

# The memory that a part may take, and roughly what takes it.
_PART_BYTES = 192 << 20
_CALL_BYTES, _BLOCK_BYTES, _COPIES = 12 << 10, 80, 4
_CARRIED_CALLS, _CARRIED_BYTES = 2000, 32 << 20
_SETTING_CHARS = 200


class LogRow(NamedTuple):
    """What is kept of each call."""

    sent_s: float | None
    session: str
    usage: Usage
    conversation: int | None = None  # None without a prompt
    wasted_tokens: int = 0


class _Prompted(NamedTuple):
    number: int  # among all the log's calls
    call: Call  # without its prompt
    generation: Generation


def _without_prompt(logged: LoggedCall) -> ImportedCall:
    def is_setting(value: object) -> bool:
        return len(value) <= _SETTING_CHARS if isinstance(value, str) else not isinstance(value, list)

    return logged.imported({name: value for name, value in logged.request.items() if is_setting(value)})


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

    def conversation_of(self, call: int) -> str:
        """The id by which `cuemark import` takes it: the log's own, or else our number."""
        row = self.rows[call]
        return self._scrubber([])(row.session) if row.session else str(row.conversation)

    def _next_part(self, calls: Iterator[LoggedCall]) -> Iterator[_Prompted]:
        size_bytes = 0
        for logged in calls:
            call = self._call_of(_without_prompt(logged))
            generation = generation_of(call, self._reader, logged.request)
            answer = generation.answer if generation else answer_of(call)
            self.bill.add(answer)
            self.rows.append(LogRow(logged.sent_s, logged.session, answer.usage if answer.is_ok else Usage()))
            self.lacks.update((generation.lacks or ()) if generation else logged.lacks)
            self.lacks["counts"] += answer.is_ok and answer.usage.cache_read is None
            self.lacks["time"] += logged.sent_s is None
            if generation:
                yield _Prompted(len(self.rows) - 1, call, generation)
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
            scrub = self._scrubber([calls[one.turn.position].call for one in (step, *step.sources)])
            return replace(rescrubbed(step, finding, scrub), conversation=numbers[step.conversation] or 0)

        self.waste.add(savings_of(steps, start=start), quote)
        return [
            calls[turn.position]._replace(generation=replace(turn.generation, prompt=turn.prompt))
            for turn in (step.turn for step in _still_open(steps))
        ]
