"""Which earlier call each call should have extended.

No request says so, and the calls that matter are those that do not simply extend an earlier one.
The evidence, strongest first:

1. The server holds the history, and the request names it.
2. The request is an earlier call's history, that call's answer and new input, under whatever head.
3. The history was edited, but it has the traces of an earlier call.
4. It begins a conversation, and sends again much that another conversation began with.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice

from cuemark.llm.conversation.prompts import Block, shared
from cuemark.prompt_cache.comparing import common_chars, system_text
from cuemark.prompt_cache.evidence import Tracer, Weight, clues_of, clues_of_answer, last_answer
from cuemark.prompt_cache.openings import Openings
from cuemark.prompt_cache.rules.breaks import is_hand_off
from cuemark.prompt_cache.steps import PromptedCall

_RIVALS = 64  # how many earlier calls are weighed against each other
_RECENT = 8
_DIGITS = b"0123456789"


@dataclass(eq=False, slots=True)
class _HistoryNode:
    """A history, and the latest calls that sent exactly it."""

    next: dict[Block, _HistoryNode] = field(default_factory=dict)
    turns: list[PromptedCall] = field(default_factory=list)
    passed_by: PromptedCall | None = None  # a recent call whose history begins so


class Conversations:
    """The calls to one API of one provider, for one tenant."""

    def __init__(self) -> None:
        self._history: list[Block] = []  # the latest one
        self._path = [_HistoryNode()]  # the root, and a node after each of its blocks
        self._recent: deque[PromptedCall] = deque(maxlen=_RECENT)
        self._by_clue: dict[Hashable, list[PromptedCall]] = defaultdict(list)
        self._stock: set[str] = set()  # answers that the model gave to several different histories
        self._held: dict[str, PromptedCall] = {}
        self._unread: list[PromptedCall] = []
        self._openings = Openings()

    def add(self, turn: PromptedCall) -> None:
        sent = turn.sent
        if sent.follows or sent.thread:
            self._read_answers()
            turn.parent = None if turn.is_judged else self._held.get(str(sent.follows or sent.thread))
            if turn.parent:
                turn.set_prompt(sent.after(turn.parent.prompt))
            if sent.thread and (not turn.answer.has_ended or turn.answer.is_ok):
                self._held[str(sent.thread)] = turn
        else:
            turn.closest = self._walk(turn)
            parent = None if turn.is_judged else self._find_parent(turn, turn.closest)
            turn.parent = None if parent and _is_another_job(parent, turn) else parent
            if turn.parent and turn.parent.head != turn.head:  # an agent may be taking the history back
                earlier = islice(chain.from_iterable(map(reversed, self._extended())), _RIVALS)
                turn.twin = next((other for other in earlier if other.head == turn.head), None)
                if turn.twin and _goes_on_from(turn.twin, turn.parent, turn):
                    turn.parent = turn.twin
            self._remember(turn)
        self._openings.add(turn)
        if parent := turn.parent:
            parent.children.append(turn.position)
            is_aside = turn.is_separate or parent.prompt.model != turn.prompt.model
            # Another model, or other instructions, may be asked on the side for a plan or a title.
            turn.is_tentative |= not turn.is_separate and (is_aside or _has_other_system(parent, turn))
            adds = not is_aside and parent.prompt.history != turn.prompt.history
            parent.is_continued |= adds
            parent.goes_on |= adds and parent.head == turn.head
        self._unread.append(turn)

    def _walk(self, turn: PromptedCall) -> PromptedCall | None:
        """Make the path that of `turn`, and return a call that went furthest along it."""
        history = turn.prompt.history
        path, kept = self._path, shared(self._history, history)
        closest = self._recent[-1] if kept else None
        del path[kept + 1 :]
        for block in history[kept:]:
            path.append(path[-1].next.get(block) or path[-1].next.setdefault(block, _HistoryNode()))
            closest, path[-1].passed_by = path[-1].passed_by or closest, turn
        self._history = history
        return closest

    def _extended(self) -> Iterator[list[PromptedCall]]:
        """The calls whose history the latest one adds to, the longest history first."""
        return (node.turns for at in range(len(self._path) - 2, 0, -1) if (node := self._path[at]).turns)

    def _find_parent(self, turn: PromptedCall, closest: PromptedCall | None) -> PromptedCall | None:
        history = turn.prompt.history
        answer = last_answer(history)
        base = None
        if found := next(self._extended(), None):
            base = found[-1]
            if len(found) > 1:
                self._read_answers()
                said = clues_of(history[answer.start : answer.stop])
                base = max(found, key=lambda other: _fit(other, turn, said))
            elif base.is_open and len(base.prompt.history) >= answer.start:
                return base
        equal = self._path[-1].turns
        repeated = next((other for other in reversed(equal) if other.head == turn.head), None)
        if repeated and not (base and base.is_open and base.head == turn.head):
            return repeated
        return self._edited(turn, base, closest) or base

    def _edited(
        self, turn: PromptedCall, base: PromptedCall | None, closest: PromptedCall | None
    ) -> PromptedCall | None:
        """The call that `turn` continues with its history changed, unless `base` explains it as well."""
        history = turn.prompt.history
        answer = last_answer(history)
        if not answer:
            return None
        self._read_answers()
        floor = len(base.prompt.history) if base else 0
        tracer = Tracer(history, floor, self._stock)
        is_direct = base is not None and floor >= answer.start
        explained = base.clues if base and is_direct else frozenset()
        may_be_retry = base is not None and not base.is_open and explained.isdisjoint(tracer.clues)
        blocks, turns, ranks = set(history), _turns(history), {}
        for other in self._rivals(tracer, history[floor:], closest):
            old = other.prompt.history
            if (same := shared(old, history)) >= min(len(old), len(history)):
                continue  # nothing in it was edited
            said = other.clues - explained
            is_awaited = other.is_open and other.prompt.model == turn.prompt.model
            has_grown = is_awaited and (is_direct or turns == _turns(old) + 1)
            weight, end = tracer.of_answer(said, same) if is_direct else tracer.of(old, said, same, has_grown)
            if may_be_retry and floor <= same and old[-2:] == history[-2:]:
                weight, end = Weight.TELLING, len(history)  # a second try of the same question
            clarity = min(weight, Weight.SAME_INPUT)
            if weight and is_awaited:
                weight += Weight.AWAITED + Weight.GROWN * has_grown
            if weight >= Weight.TELLING:
                ranks[other] = clarity, end, len(blocks.intersection(old)), weight, other.position
        return max(ranks, key=ranks.__getitem__, default=None)

    def _rivals(self, tracer: Tracer, blocks: list[Block], closest: PromptedCall | None) -> set[PromptedCall]:
        found = {*self._recent, *filter(None, [closest])}
        for clue in chain(reversed(tracer.clues), (block.tool_id or block for block in reversed(blocks))):
            found.update(self._by_clue.get(clue, [])[-_RIVALS:])
            if len(found) >= _RIVALS:
                break
        return found

    def _remember(self, turn: PromptedCall) -> None:
        self._path[-1].turns.append(turn)
        del self._path[-1].turns[:-_RIVALS]
        self._recent.append(turn)
        for block in turn.prompt.history[-1:]:
            self._by_clue[block.tool_id or block].append(turn)

    def _read_answers(self) -> None:
        """Index the responses that have ended. A conversation that only grows never needs this."""
        unread, self._unread = self._unread, []
        for turn in unread:
            answer = turn.answer
            if not answer.has_ended or answer.turn_link == "":
                self._unread.append(turn)
                continue
            self._held |= dict.fromkeys(filter(None, [answer.turn_link, answer.id]), turn)
            turn.clues = clues_of_answer(answer)
            for clue in turn.clues:
                others = self._by_clue[clue]
                if others and others[-1].prompt.history != turn.prompt.history:
                    self._stock.add(clue)
                others.append(turn)


def _fit(other: PromptedCall, turn: PromptedCall, said: set[str]) -> tuple[bool, bool, bool, bool, int]:
    """Ranks the calls that sent one history as the parent of `turn`, whose last answer is `said`."""
    is_same = other.head == turn.head
    return is_same, not other.clues.isdisjoint(said), other.is_open, not other.children, other.position


def _turns(history: list[Block]) -> int:
    return [role for role, _ in groupby([block.role for block in history])].count("assistant")


def _instructions(turn: PromptedCall) -> bytes:
    """Less the digits, since a clock or a counter does not make them other instructions."""
    return system_text(turn.prompt).encode(errors="replace").translate(None, _DIGITS)


def _has_other_system(old: PromptedCall, new: PromptedCall) -> bool:
    return old.head != new.head and _instructions(old) != _instructions(new)


def _is_another_job(old: PromptedCall, new: PromptedCall) -> bool:
    """Whether `new` only borrows from `old`: just its task, or its history for a model that never saw it."""
    if not _has_other_system(old, new):
        return False
    if old.prompt.model != new.prompt.model:
        return True
    before, after = system_text(old.prompt), system_text(new.prompt)
    is_alike = 2 * common_chars(before, after) >= max(len(before), len(after))
    return not is_alike and not last_answer(new.prompt.history)


def _goes_on_from(twin: PromptedCall, between: PromptedCall, new: PromptedCall) -> bool:
    """Whether `new` carries on from `twin`, which has its head, as either is beside the main line."""
    if twin.parent and not twin.previous:  # a side call, which is now made again
        return True
    is_unanswered = last_answer(new.prompt.history).start < len(between.prompt.history)
    is_beside = between.parent is twin and between.is_tentative
    return is_beside and (is_unanswered or is_hand_off(between.prompt, new.prompt))
