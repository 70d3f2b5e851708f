"""A request as the sequence of blocks that its provider caches."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, compress, count
from operator import is_not
from typing import Any, NamedTuple

from cuemark.prompt_cache.blocks import Block, Piece, message_pieces, piece, tool_pieces
from cuemark.prompt_cache.recent import Recent
from cuemark.providers.base import Api
from cuemark.providers.calls import Call
from cuemark.providers.layout import CacheRules, Section
from cuemark.wire import jsonio

_RUN_ITEMS = 16
# Values of a setting that mean the same as leaving it out.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "tool_choice": ("auto", {"type": "auto"}),
    "toolConfig.toolChoice": ({"auto": {}},),
    "parallel_tool_calls": (True,),
    "service_tier": ("auto",),
    "response_format": ({"type": "text"},),
    "text.format": ({"type": "text"},),
}


class Run(NamedTuple):
    """Neighbouring items of a section. Calls repeat them, so they are looked up and kept as one."""

    path: str
    first: int | None  # the index of the first item, if the section is a list
    items: list[list[Piece]]
    blocks: list[Block]
    markers: list[tuple[int, float]]

    @classmethod
    def of(cls, path: str, first: int | None, items: list[list[Piece]]) -> Run:
        run = cls(path, first, items, [], [])
        for found in chain.from_iterable(items):
            if found.block:
                run.blocks.append(found.block)
            if found.ttl_s is not None:
                run.markers.append((len(run.blocks), found.ttl_s))
        return run


@dataclass(eq=False)
class Prompt:
    """Positions count blocks: a marker at 3 covers `blocks[:3]`."""

    blocks: list[Block]
    head: int  # where the history starts, after settings, tools and system prompt
    markers: dict[int, float]  # position and lifetime in seconds, 0 for the default
    marker_count: int
    runs: list[Run]
    rules: CacheRules
    model: str
    follows: Any  # as in `Layout`
    thread: Any

    @cached_property
    def history(self) -> list[Block]:
        return self.blocks[self.head :]

    @cached_property
    def offsets(self) -> list[int]:
        """The bytes before each position."""
        return list(accumulate([block.size for block in self.blocks], initial=0))

    @cached_property
    def distances(self) -> list[int]:
        """Each position as a marker's search counts it: a run of tool calls, or of results, is one block."""
        runs = [block.role if block.tool_id else None for block in self.blocks]
        steps = (run is None or run != before for before, run in zip([None, *runs], runs, strict=False))
        return list(accumulate(steps, initial=0))

    @cached_property
    def writes(self) -> list[int]:
        """The positions up to which the provider stores this prompt."""
        at_end = self.rules.auto_marker or not self.rules.markers_only
        return sorted({*self.markers, len(self.blocks)} if at_end else self.markers)

    def path(self, position: int) -> str:
        """Where the block at `position` is in the request."""
        # History is counted from its end, as the server may hold its start.
        step, left = (-1, len(self.blocks) - 1 - position) if position >= self.head else (1, position)
        found = ""
        for run in self.runs[::step]:
            for index in range(len(run.items))[::step]:
                for each in (each for each in run.items[index][::step] if each.block):
                    found = run.path + ("" if run.first is None else f"[{run.first + index}]") + each.where
                    if (left := left - 1) < 0:
                        return found
        return found

    def after(self, held: list[Block]) -> Prompt:
        """This prompt with the history that the server holds put in."""
        markers = {at + len(held) * (at > self.head): ttl_s for at, ttl_s in self.markers.items()}
        blocks = self.blocks[: self.head] + held + self.history
        return replace(self, blocks=blocks, markers=markers)


def shared(old: list[Block], new: list[Block]) -> int:
    """How many blocks two lists from one reader share at their start."""
    if new[: len(old)] == old:
        return len(old)
    return next(compress(count(), map(is_not, old, new)), len(new))


class PromptReader:
    """Makes prompts whose equal blocks are one object, and takes each distinct message apart once."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, str, bytes], Block] = {}
        self._pieces: dict[tuple[str, bytes], list[Piece]] = {}
        self._runs: Recent[tuple[str, int | None, bytes], Run] = Recent(1024)

    def of_call(self, call: Call) -> Prompt | None:
        endpoint, request = call.endpoint, call.request
        if type(endpoint.api) is Api:
            return None
        # `request.json` would keep every turn's copy of the history, so it is used only if already there.
        body = vars(request).get("json") or jsonio.parse(request.body)
        if not isinstance(body, dict):
            return None
        return self.read(endpoint.api, body, call.provider, str(endpoint.model or body.get("model") or ""))

    def read(self, api: Api, body: dict[str, Any], provider: str, model: str) -> Prompt | None:
        layout = api.layout(body, provider, model)
        if layout is None:
            return None
        blocks: list[Block] = []
        markers: dict[int, float] = {}
        runs: list[Run] = []
        head, marked = None, 0
        for section in (Section("setting", "model", model), *layout.sections):
            start, given = len(blocks), _items(section)
            for first in range(0, len(given), _RUN_ITEMS):
                runs.append(run := self.run(section, first, given[first : first + _RUN_ITEMS]))
                for position, ttl_s in run.markers:
                    markers[len(blocks) + position] = ttl_s
                marked += len(run.markers)
                blocks += run.blocks
            if head is None and section.kind == "history":
                head = next((at for at in range(start, len(blocks)) if blocks[at].role != "system"), None)
        if not any(block.size for block in blocks):
            return None
        head = len(blocks) if head is None else head
        return Prompt(blocks, head, markers, marked, runs, layout.rules, model, layout.follows, layout.thread)

    def run(self, section: Section, first: int, items: list[Any]) -> Run:
        index = first if section.kind != "setting" and isinstance(section.value, list) else None
        key = (section.path, index, jsonio.dump(items))
        run = self._runs.get(key)
        if run is None:
            run = Run.of(section.path, index, [self._take_apart(section, item) for item in items])
            self._runs.update({key: run})
        return run

    def _take_apart(self, section: Section, item: Any) -> list[Piece]:
        setting = section.path if section.kind == "setting" else ""
        key = (setting or section.kind, jsonio.dump(item))
        pieces = self._pieces.get(key)
        if pieces is None:
            if setting:
                pieces = [piece("", "setting", None if item in _DEFAULTS.get(setting, ()) else item)]
            elif section.kind == "tools":
                pieces = tool_pieces(item)
            else:
                pieces = message_pieces(item, "system" if section.kind == "system" else None)
            for found in pieces:
                if block := found.block:
                    found.block = self._blocks.setdefault((setting, block.role, block.data), block)
            self._pieces[key] = pieces
        return pieces


def _items(section: Section) -> list[Any]:
    if section.kind == "setting":
        return [section.value]
    return section.value if isinstance(section.value, list) else [section.value] if section.value else []
