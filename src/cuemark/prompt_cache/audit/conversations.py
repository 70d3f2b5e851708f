"""Which earlier call each call continues.

No request says so, and the calls that matter are those that do not simply extend an earlier one.
The evidence, strongest first:

1. The server holds the history, and the request names it.
2. The request repeats the whole history of an earlier call, whatever its settings and tools.
3. The history was edited, but it still holds an earlier call's last message, or the answer that
   call got.

A call with none of these starts a conversation, as a sub-agent or another user does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from cuemark.prompt_cache.audit.causes import TIME, first_change, is_respelt
from cuemark.prompt_cache.blocks import Block
from cuemark.prompt_cache.prompts import Prompt, shared
from cuemark.providers.calls import PENDING, Call
from cuemark.wire.text import common_ends

_RIVALS = 64  # how many earlier calls are weighed against each other
_TELLING_CHARS = 40  # a shorter answer could have come from any conversation
_SAMPLE_CHARS = 1000


@dataclass(eq=False)
class _Node:
    """A history, and the calls that sent exactly it."""

    next: dict[Block, _Node] = field(default_factory=dict)
    turns: list[Turn] = field(default_factory=list)
    latest: dict[tuple[Block, ...], Turn] = field(default_factory=dict)  # of those, under each head
    passed_by: Turn | None = None  # the latest call whose history begins so


@dataclass(eq=False, repr=False)
class Turn:
    """A call in its conversation. `change` is where it stops extending `parent`."""

    index: int
    call: Call
    sent: Prompt
    prompt: Prompt  # `sent`, with the history that the server holds put in
    head: tuple[Block, ...]
    node: _Node | None = None
    parent: Turn | None = None
    change: int | None = None
    borrowed: bool = False  # `parent` is another conversation, whose head this one should have shared
    answer: set[str] = field(default_factory=set)
    has_child: bool = False
    has_sequel: bool = False
    goes_on: bool = False  # a later call continues this one under the same settings, tools and system prompt

    def adopt(self, child: Turn) -> None:
        is_sequel = child.node is None or child.node is not self.node  # not just this history again
        self.has_child = True
        self.goes_on |= is_sequel and child.head == self.head
        self.has_sequel |= is_sequel and not child.borrowed

    @property
    def is_open(self) -> bool:
        """Whether the conversation still waits to be continued from here."""
        was_retried = self.has_child and not self.call.response.is_ok
        return not was_retried and not self.has_sequel

    @property
    def previous(self) -> Turn | None:
        """The parent, unless later calls have shown that this is another agent's conversation."""
        parent = self.parent
        if parent and parent.head != self.head and (parent.goes_on or (self.borrowed and self.goes_on)):
            return None
        return parent


def _system(turn: Turn) -> str:
    return " ".join(block.text for block in turn.head if block.role == "system")


def _same_agent(old: Turn, new: Turn) -> bool:
    if old.head == new.head:
        return True
    from rapidfuzz.fuzz import ratio

    before, after = _system(old), _system(new)
    start, end = common_ends(before, after)
    if 2 * (start + end) >= max(len(before), len(after)):
        return True
    return ratio(before[:_SAMPLE_CHARS], after[:_SAMPLE_CHARS]) >= 75


def _clue(block: Block) -> str:
    """What identifies an assistant's block with the response that it came from."""
    return block.tool_id or (block.value.strip() if isinstance(block.value, str) else "")


def _inputs(blocks: Iterator[Block]) -> list[Block]:
    return list(takewhile(lambda block: block.role != "assistant", blocks))


def _is_edit(old: list[Block], new: list[Block]) -> bool:
    """Whether two runs of user messages or tool results are versions of each other."""
    if not old or not new:
        return False
    if set(old) <= set(new) or set(new) <= set(old):
        return True
    if any(block.tool_id for block in old):
        return bool({block.tool_id for block in old} & {block.tool_id for block in new} - {None})
    short, long = sorted((TIME.sub("", " ".join(block.text for block in run)) for run in (old, new)), key=len)
    return short in long or (2 * common_ends(short, long)[0] >= len(short) and 2 * len(short) <= len(long))


class _Reach:
    """How far into one history the end of an earlier call can be traced."""

    def __init__(self, history: list[Block], ancestor: Turn | None) -> None:
        self.history = history
        self.related = ancestor is not None  # the rivals are known to share its beginning
        self.floor = len(ancestor.prompt.history) if ancestor else 0  # where that beginning ends
        self.places = {block: at for at, block in enumerate(history)}
        self.clues = {_clue(block): at for at, block in enumerate(history) if block.role == "assistant"}
        # An answer right after the shared beginning points to a later call, unless a call that sent
        # only that beginning got it.
        twins = ancestor.node.turns[-_RIVALS:] if ancestor and ancestor.node else []
        first = _clue(history[self.floor])
        if self.clues.get(first) == self.floor and not any(first in twin.answer for twin in twins):
            self.clues[first] += 1

    def of_answer(self, turn: Turn) -> int:
        return max((self.clues.get(clue, 0) for clue in turn.answer), default=0)

    def overlap(self, turn: Turn) -> tuple[int, int]:
        return len(self.places.keys() & turn.prompt.history), turn.index

    def of(self, turn: Turn) -> int:
        old, new = turn.prompt.history, self.history
        if not old:
            return 0
        reach = self.of_answer(turn)
        at = self.places.get(old[-1])
        in_context = at == 0 or old[-1].tool_id or (at and new[at - 1 : at] == old[-2:-1])
        if at is not None and in_context and (self.related or at < len(new) - 1):
            reach = max(reach, at + 1)
        is_behind = old[0] is new[0] and old[-1].role == "tool" and 1 < len(old) < len(new)
        if is_behind and all(is_respelt(old[at], new[at]) for at in (len(old) - 2, len(old) - 1)):
            reach = max(reach, len(old))
        tail = _inputs(reversed(old))[::-1]
        stem = old[-len(tail) - 1] if len(tail) < len(old) else None
        start = self.places.get(stem, -2) + 1 if stem else 0
        if start >= 0:
            run = _inputs(iter(new[start:]))
            answered = start + len(run) < len(new) or (self.related and old[-1].tool_id)
            if answered and _is_edit(tail, run):
                reach = max(reach, start + len(run))
        return reach


class Conversations:
    """The calls to one API of one provider, for one tenant."""

    def __init__(self) -> None:
        self._root = _Node()
        self._by_clue: dict[Hashable, list[Turn]] = defaultdict(list)
        self._by_head: dict[Hashable, Turn] = {}
        self._shapes: dict[tuple[Block, ...], Hashable] = {}
        self._held: dict[str, Turn] = {}
        self._unread: list[Turn] = []

    def add(self, index: int, call: Call, prompt: Prompt) -> Turn:
        turn = Turn(index, call, prompt, prompt, tuple(prompt.blocks[: prompt.head]))
        if prompt.follows or prompt.thread:
            self._read_answers()
            turn.parent = self._held.get(str(prompt.follows or prompt.thread))
            if turn.parent:
                turn.prompt = prompt.after(turn.parent.prompt)
            if prompt.thread and (call.response is PENDING or call.response.is_ok):
                self._held[str(prompt.thread)] = turn
        else:
            turn.parent = self._find_parent(turn)
            self._borrow_parent(turn)
            self._remember(turn)
        if turn.parent:
            turn.parent.adopt(turn)
            turn.change = first_change(turn.parent.prompt, turn.prompt)
        self._unread.append(turn)
        return turn

    def _find_parent(self, turn: Turn) -> Turn | None:
        node, earlier, closest = self._root, [], None
        for block in turn.prompt.history:
            if node.turns and node is not self._root:
                earlier.append(node)
            node = node.next.get(block) or node.next.setdefault(block, _Node())
            closest, node.passed_by = node.passed_by or closest, turn
        turn.node = node
        # The longest history that this one extends; of the calls that sent it, the likeliest.
        ancestor = handed_over = None
        for found in reversed(earlier):
            recent = found.turns[: -_RIVALS - 1 : -1]
            exact = [other for other in recent if other.head == turn.head]
            kin = exact or [other for other in recent if _same_agent(other, turn)]
            handed_over = handed_over or recent[0]
            if kin:
                ancestor = min(kin, key=lambda other: (not other.is_open, other.has_child))
                break
        repeated = node.latest.get(turn.head)
        if ancestor and ancestor.is_open:
            # Of two calls with one history, both may go on (two users) or only one (a second try).
            has_twin = ancestor.node and len(ancestor.node.turns) > 1 and not repeated
            return (self._edited(turn, ancestor, closest, by_answer=True) if has_twin else None) or ancestor
        return repeated or self._edited(turn, ancestor, closest) or ancestor or handed_over

    def _edited(
        self, turn: Turn, ancestor: Turn | None, closest: Turn | None, by_answer: bool = False
    ) -> Turn | None:
        """The call after `ancestor` that `turn` continues with its history changed."""
        history = turn.prompt.history
        if len(history) < 2:
            return None
        self._read_answers()
        reach = _Reach(history, ancestor)
        trace = reach.of_answer if by_answer else reach.of
        by_end = defaultdict(list)
        for other in {*self._rivals(history[reach.floor :]), *filter(None, [closest])}:
            by_end[trace(other)].append(other)
        for end in sorted((end for end in by_end if end > reach.floor), reverse=True):
            for other in sorted(by_end[end], key=reach.overlap, reverse=True):
                same_model = other.head[0] is turn.head[0]
                is_ahead = shared(other.prompt.history, history) == len(history)
                if same_model and not is_ahead and _descends(other, ancestor) and _same_agent(other, turn):
                    return other
        return None

    def _rivals(self, blocks: list[Block]) -> list[Turn]:
        found: dict[Turn, None] = {}
        for block in reversed(blocks):
            for clue in (block, _clue(block)):
                if known := self._by_clue.get(clue):
                    found |= dict.fromkeys(known[-_RIVALS:])
            if len(found) >= _RIVALS:
                return list(found)
        return list(found | dict.fromkeys(self._by_clue[None][-_RIVALS:]))

    def _remember(self, turn: Turn) -> None:
        assert turn.node is not None
        turn.node.turns.append(turn)
        turn.node.latest[turn.head] = turn
        history = turn.prompt.history
        stem = next((block for block in reversed(history) if block.role == "assistant"), None)
        for clue in {stem, *history[-1:]}:
            self._by_clue[clue].append(turn)

    def _read_answers(self) -> None:
        """Index the responses that have ended. A conversation that only grows never needs this."""
        unread, self._unread = self._unread, []
        for turn in unread:
            call = turn.call
            if call.response is PENDING or (call.response.turn and not call.response.turn.link):
                self._unread.append(turn)
                continue
            if call.response.turn:
                self._held[call.response.turn.link] = turn
            if response_id := call.endpoint.api.response_id(call.events):
                self._held[str(response_id)] = turn
            turn.answer = {tool.id for tool in call.tool_calls if isinstance(tool.id, str) and tool.id}
            if len(text := call.text.strip()) >= _TELLING_CHARS:
                turn.answer.add(text)
            for clue in turn.answer:
                self._by_clue[clue].append(turn)

    def _borrow_parent(self, turn: Turn) -> None:
        """Link one-off calls whose heads differ only by the time or the order of the tools."""
        if turn.parent or turn.head in self._shapes:
            return
        tools = frozenset(block for block in turn.head if block.role == "tools")
        rest = (TIME.sub("", b.text) if b.role == "system" else b for b in turn.head if b.role != "tools")
        shape = self._shapes[turn.head] = (tools, *rest)
        turn.parent = self._by_head.get(shape)
        turn.borrowed = turn.parent is not None
        self._by_head[shape] = turn


def _descends(turn: Turn | None, ancestor: Turn | None) -> bool:
    if ancestor is None:
        return True
    while turn and turn.node is not ancestor.node:
        turn = None if turn.borrowed else turn.parent
    return turn is not None
