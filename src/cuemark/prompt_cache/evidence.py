"""The traces that a call leaves in the history of the call that continues it, however that was edited.

An app sends back the model's answer, after the input that the answer was for. Either is enough to
recognise a call by if it is telling, as a tool call's id or a long text is. Fainter signs add up.
"""

from __future__ import annotations

import json
from collections.abc import Container, Iterable, Sequence
from enum import IntEnum
from itertools import groupby, takewhile
from typing import NamedTuple

from cuemark.llm.conversation.messages import Answer
from cuemark.llm.conversation.prompts import Block
from cuemark.llm.conversation.values import ToolCall, tool_call
from cuemark.prompt_cache.comparing import words_in
from cuemark.wire.jsonio import is_too_deep

_TELLING_CHARS = 40  # a shorter text could have come from any conversation
_ID, _USE, _TEXT = "id:", "use:", "text:"
_EXCHANGES = 8  # how far from its end a history is searched for an earlier call's input


class Weight(IntEnum):
    """How much each sign says that one call continues another. A sum of `TELLING` is proof."""

    NONE = 0
    LIKE_INPUT = 1
    AWAITED = 1  # nothing has continued the earlier call yet
    SHORT_ANSWER = 3
    # The history is a turn longer as well. Examples in a prompt leave faint traces too, but do not grow.
    GROWN = 4
    SAME_ANSWER = 5
    SAME_INPUT = 5
    TELLING = 6


def _use(tool: ToolCall) -> str:
    arguments = "" if is_too_deep(tool.arguments) else json.dumps(tool.arguments, sort_keys=True)
    return _USE + tool.name + arguments


def _text(text: str) -> str:
    return _TEXT + "".join(text.split())


def clues_of_answer(answer: Answer) -> frozenset[str]:
    clues = {_text(answer.text)} - {_TEXT}
    for tool in answer.tool_calls:
        clues |= {_use(tool), f"{_ID}{tool.id}"} if tool.id else {_use(tool)}
    return frozenset(clues)


def clues_of(blocks: Iterable[Block]) -> set[str]:
    """What a turn of the assistant's has in common with the answer that it repeats."""
    clues, texts = set(), []
    for block in blocks:
        if block.tool_id:
            clues.add(_ID + block.tool_id)
        for part in block.parts:
            if part.kind in ("tool call", "provider call"):
                clues.add(_use(tool_call(part.name, part.text)))
            elif part.kind == "text":
                texts.append(part.text)
    return clues | {_text(text) for text in [*texts, "".join(texts)]} - {_TEXT}


def inputs(blocks: Iterable[Block]) -> list[Block]:
    """The user's messages and the tool results that `blocks` begins with."""
    return list(takewhile(lambda block: block.role != "assistant", blocks))


def last_answer(history: Sequence[Block]) -> range:
    """Where the assistant's last turn is. Blocks that only begin its next one do not count."""
    end = len(history)
    while end and history[end - 1].role == "assistant":
        end -= 1
    while end and history[end - 1].role != "assistant":
        end -= 1
    start = end
    while start and history[start - 1].role == "assistant":
        start -= 1
    return range(start, end)


def _likeness(old: list[Block], new: list[Block], by_words: bool) -> Weight:
    """Of two runs of user messages or tool results."""
    common = set(old) & set(new)
    if {block.tool_id for block in old} & {block.tool_id for block in new} - {None}:
        return Weight.TELLING
    if common and len(common) == min(len(set(old)), len(set(new))):
        return Weight.TELLING if any(block.size > _TELLING_CHARS for block in common) else Weight.SAME_INPUT
    if not by_words:
        return Weight.NONE
    short, long = sorted((words_in(*old), words_in(*new)), key=len)
    return Weight.LIKE_INPUT if 3 * len(short & long) >= 2 * len(short) > 0 else Weight.NONE


def _weight(clue: str) -> Weight:
    if clue.startswith(_ID) or len(clue) > _TELLING_CHARS:
        return Weight.TELLING
    return Weight.SAME_ANSWER if len(clue) > _TELLING_CHARS // 2 else Weight.SHORT_ANSWER


class Trace(NamedTuple):
    weight: int = Weight.NONE
    end: int = 0  # where the earlier call's history ends in this one


class _Round(NamedTuple):
    asked: list[Block]
    answer: range


class Tracer:
    """Looks for an earlier call's input and answer in `history`, past its first `floor` blocks.

    `stock` has the answers that the model gave in several conversations, which identify none of them.
    """

    def __init__(self, history: list[Block], floor: int = 0, stock: Container[str] = ()) -> None:
        self.clues: dict[str, range] = {}  # each with the assistant's turn that has it
        self._exchanges: list[_Round] = []
        self._stock = stock
        at = 0
        run: list[Block] = []
        for is_answer, grouped in groupby(history, lambda block: block.role == "assistant"):
            asked, run = run, list(grouped)
            if is_answer and at + len(run) > floor:
                self._exchanges.append(exchange := _Round(asked, range(at, at + len(run))))
                self.clues |= dict.fromkeys(clues_of(run), exchange.answer)
            at += len(run)

    def of_answer(self, answer: Iterable[str], known: int) -> Trace:
        """The first `known` blocks were in the earlier call's own prompt, so they are not its answer."""
        found = Trace()
        for clue in answer:
            if (turn := self.clues.get(clue)) and turn.stop > known and clue not in self._stock:
                found = max(found, Trace(_weight(clue), turn.start))
        return found

    def _of_input(self, history: list[Block], known: int, by_words: bool) -> Trace:
        tail, found = inputs(reversed(history))[::-1], Trace()
        for asked, answer in reversed(self._exchanges[-_EXCHANGES:]):
            if answer.stop <= known or found.weight >= Weight.SAME_INPUT:
                break
            found = max(found, Trace(_likeness(tail, asked, by_words), answer.start))
        return found

    def of(self, history: list[Block], answer: Iterable[str], known: int, is_likely: bool = True) -> Trace:
        """Words are slow to compare and tell little, so they count only beside another sign."""
        said = self.of_answer(answer, known)
        asked = self._of_input(history, known, by_words=is_likely or said.weight > Weight.NONE)
        return Trace(said.weight + asked.weight, said.end if said.weight else asked.end)
