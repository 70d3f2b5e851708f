"""A prompt as the sequence of blocks that its provider caches.

Equal blocks from one reader are one object, so comparing two prompts compares no text.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import InitVar, dataclass, field, replace
from itertools import accumulate, chain, compress, count
from operator import attrgetter, is_not
from typing import Any

from cuemark.llm.conversation.layout import CacheRules
from cuemark.llm.conversation.once import once
from cuemark.llm.conversation.values import Part
from cuemark.wire.jsonio import as_text
from cuemark.wire.text import common_ends

_SIZE = attrgetter("size")


@dataclass(eq=False, slots=True)
class Block:
    """`role` is "setting", "tools", "system", "user", "assistant" or "tool" (a tool's result)."""

    role: str
    value: Any
    data: bytes  # the same for two blocks exactly when the model sees the same thing
    tool_id: str | None  # of the tool call that this makes or answers
    size: int  # the bytes that the model reads, which a setting has none of
    read_parts: Callable[[str, Any], list[Part]]  # from `role` and `value`. Most blocks are only compared
    is_reasoning: bool = False  # the model's thinking, in the clear or encrypted
    _parts: list[Part] | None = None

    @property
    def text(self) -> str:
        return as_text(self.value)

    @property
    def parts(self) -> list[Part]:
        """A setting has none, and a tool's definition has one."""
        if self._parts is None:
            self._parts = self.read_parts(self.role, self.value)
        return self._parts


@dataclass(slots=True)
class Piece:
    """A block where it stands in a message. `ttl_s` is None without a marker, and 0 for the default."""

    where: str
    block: Block | None  # None for a marker that is an element of its own
    ttl_s: float | None


@dataclass(eq=False)
class BlockRun:
    """Neighbouring items of a section. Calls repeat them, so they are looked up and kept as one."""

    path: str
    first: int | None  # the index of the first item, if the section is a list
    items: list[list[Piece]]
    blocks: list[Block]
    markers: list[tuple[int, float]]
    cites: bool
    media_signs: tuple[bytes, ...]  # in the JSON of an image or a file

    @once
    def has_media(self) -> bool:
        return any(sign in block.data for block in self.blocks for sign in self.media_signs)


def joined_runs(runs: list[BlockRun]) -> tuple[list[Block], list[tuple[int, float]]]:
    """The blocks of `runs`, and the position and lifetime of each marker."""
    blocks: list[Block] = []
    markers = []
    for run in runs:
        if run.markers:
            markers += [(len(blocks) + position, ttl_s) for position, ttl_s in run.markers]
        blocks += run.blocks
    return blocks, markers


def head_of(blocks: list[Block], start: int) -> int:
    """System messages that open the history belong to the head."""
    while start < len(blocks) and blocks[start].role == "system":
        start += 1
    return start


@dataclass(eq=False)
class Prompt:
    """Positions count blocks: a marker at 3 covers `blocks[:3]`."""

    blocks: list[Block]
    head: int  # where the history starts, after settings, tools and system prompt
    markers: dict[int, float]  # position and lifetime in seconds, 0 for the default
    marker_count: int
    runs: list[BlockRun]
    rules: CacheRules
    model: str
    follows: Any  # as in `Layout`
    thread: Any
    held: tuple[str, ...]
    opening: dict[str, list[BlockRun]]  # the sections before the messages, by path
    start: int  # where the messages start
    uncached: list[Block]  # of a system prompt that follows `blocks`, and is never cached
    like: InitVar[Prompt | None] = None  # its offsets are taken over as far as it has the same blocks
    history: list[Block] = field(init=False)
    offsets: list[int] = field(init=False)  # the bytes before each position
    writes: list[int] = field(init=False)  # the positions up to which the provider stores this prompt

    def __post_init__(self, like: Prompt | None) -> None:
        self.history = self.blocks[self.head :]
        same = shared(like.blocks, self.blocks) if like else 0
        self.offsets = like.offsets[: same + 1] if like else [0]
        self.offsets[same:] = accumulate(map(_SIZE, self.blocks[same:]), initial=self.offsets[same])
        self.mark(self.markers)

    def mark(self, markers: dict[int, float]) -> None:
        """Give it these in the place of its own."""
        at_end = self.rules.auto_marker or not self.rules.markers_only
        self.markers, self.writes = markers, sorted({*markers, len(self.blocks)} if at_end else markers)

    @property
    def tool_names(self) -> list[str]:
        return [block.parts[0].name for block in self.blocks[: self.head] if block.role == "tools"]

    @property
    def system(self) -> str:
        parts = (part for block in self.uncached + self.blocks[: self.head] for part in block.parts)
        return "\n".join(part.text for part in parts if part.kind == "text")

    @property
    def uncached_bytes(self) -> int:
        return sum(block.size for block in self.uncached)

    @once
    def distances(self) -> list[int]:
        """Each position as a marker's search counts it: a run of tool calls, or of results, is one block."""
        runs = [block.role if block.tool_id else None for block in self.blocks]
        steps = (run is None or run != before for before, run in zip([None, *runs], runs, strict=False))
        return list(accumulate(steps, initial=0))

    def path(self, position: int) -> str:
        """Where the block at `position` is in the request."""
        step, left = (-1, len(self.blocks) - 1 - position) if position >= self.head else (1, position)
        found = ""
        for run in self.runs[::step]:
            for index in range(len(run.items))[::step]:
                for each in (each for each in run.items[index][::step] if each.block):
                    found = run.path + ("" if run.first is None else f"[{run.first + index}]") + each.where
                    if (left := left - 1) < 0:
                        return found
        return found

    def after(self, earlier: Prompt) -> Prompt:
        """This prompt with what the server holds of `earlier`, which it continues, put in."""
        opening = dict(self.opening)
        for path in self.held:
            if all(block.value is None for run in opening[path] for block in run.blocks):
                opening[path] = earlier.opening.get(path, opening[path])
        runs = list(chain.from_iterable(opening.values()))
        blocks, markers = joined_runs(runs)
        start = len(blocks)
        blocks += earlier.blocks[earlier.start :]
        markers += [
            (len(blocks) + at - self.start, ttl_s) for at, ttl_s in self.markers.items() if at > self.start
        ]
        blocks += self.blocks[self.start :]
        for prompt in (earlier, self):
            runs += prompt.runs[sum(map(len, prompt.opening.values())) :]
        head = head_of(blocks, start)
        return replace(
            self, blocks=blocks, head=head, markers=dict(markers), runs=runs, opening=opening, start=start
        )

    @once
    def stripped(self) -> frozenset[int]:
        """The positions of the reasoning that the server takes out before the model reads the prompt."""
        if not self.rules.strips_reasoning:
            return frozenset()
        return frozenset(at for at in range(self._turn_start) if self.blocks[at].is_reasoning)

    @once
    def _turn_start(self) -> int:
        return next((at for at in reversed(range(len(self.blocks))) if self.blocks[at].role == "user"), 0)

    def with_reasoning_of(self, old: Prompt) -> Prompt:
        """This prompt as an extension of `old`, if only reasoning that the server takes out differs."""
        if shared(old.blocks, self.blocks) == len(old.blocks):
            return self
        at, places = 0, {}  # the position in `old` of each of this prompt's
        for place, block in enumerate(old.blocks, 1):
            while at in self.stripped:
                at += 1
            if block.is_reasoning and at < self._turn_start:
                continue
            if self.blocks[at : at + 1] != [block]:
                return self
            at += 1
            places[at] = place
        markers = {
            end - at + len(old.blocks) if end > at else places.get(end, end): ttl_s
            for end, ttl_s in self.markers.items()
        }
        return replace(self, blocks=old.blocks + self.blocks[at:], markers=markers)


def shared(old: list[Block], new: list[Block]) -> int:
    """How many blocks two lists from one reader share at their start."""
    if new[: len(old)] == old:
        return len(old)
    return next(compress(count(), map(is_not, old, new)), len(new))


def common_bytes(old: Block, new: Block) -> int:
    return common_ends(old.data.decode("latin-1"), new.data.decode("latin-1"))[0] if old.size else 0
