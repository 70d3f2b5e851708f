"""Reading prompts. A conversation sends its history again on each turn, and only what is new is read."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, compress, count
from operator import is_not
from typing import TYPE_CHECKING, Any, NamedTuple

from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.conversation.layout import CITATIONS, Layout, Section
from cuemark.llm.conversation.messages import Tool
from cuemark.llm.conversation.prompts import Block, BlockRun, Piece, Prompt, head_of, joined_runs
from cuemark.llm.reading.blocks import message_pieces, piece, tool_pieces
from cuemark.llm.reading.parts import tools_in
from cuemark.llm.recent import Recent
from cuemark.wire import jsonio
from cuemark.wire.growing import GrowingBodies

if TYPE_CHECKING:
    from cuemark.llm.endpoints import Endpoint

_RUN_ITEMS = 16
_RUNS, _HEADS = 1024, 64
_CITES = b'"citations":{"enabled":true}'


class _ReadHead(NamedTuple):
    """All of a prompt but its messages."""

    by_path: dict[str, list[BlockRun]]
    runs: list[BlockRun]
    size: int  # in blocks
    uncached: list[Block]


class PromptReader:
    """Makes prompts whose equal blocks are one object, and takes each distinct message apart once.

    It knows a message that it has just read by its identity, so no body may be changed afterwards.
    """

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, str, bytes], Block] = {}
        self._pieces: dict[tuple[str, bytes], list[Piece]] = {}
        self._runs: Recent[tuple[str, int | None, bytes], BlockRun] = Recent(_RUNS)
        self.bodies = GrowingBodies()
        # The items of each section, as last read.
        self._latest: dict[str, tuple[list[Any], list[BlockRun]]] = {}
        self._heads: Recent[tuple[bool, bytes], _ReadHead] = Recent(_HEADS)
        self._latest_from: dict[tuple[Block, Block], Prompt] = {}  # by model and first message
        self._previous: Prompt | None = None
        self.held_bytes = 0  # of the distinct messages that it has read since it last forgot

    def forget(self, but: Iterable[Prompt]) -> None:
        """Keep only what later prompts need to be compared with those in `but`."""
        kept = {block for prompt in but for block in prompt.blocks}
        self._blocks = {key: block for key, block in self._blocks.items() if block in kept}
        self._pieces, self._runs, self.held_bytes = {}, Recent(_RUNS), 0
        self._latest, self._heads, self._latest_from = {}, Recent(_HEADS), {}

    def read(self, layout: Layout | None, model: str) -> Prompt | None:
        """None if there is nothing for the model to read."""
        if layout is None:
            return None
        messages, others = [], [Section("setting", "model", model)]
        for section in layout.sections:
            if section.kind == "history":
                messages += self._runs_of(section)
            else:
                others.append(section)
        head = self._head(others, any(run.cites for run in messages))
        runs = head.runs + messages
        blocks, markers = joined_runs(runs)
        prompt = self._previous = Prompt(
            blocks=blocks,
            head=head_of(blocks, head.size),
            markers=dict(markers),
            marker_count=len(markers),
            runs=runs,
            rules=layout.rules,
            model=model,
            follows=layout.follows,
            thread=layout.thread,
            held=layout.held,
            opening=head.by_path,
            start=head.size,
            uncached=head.uncached,
            like=self._previous,
        )
        if not prompt.offsets[-1]:
            return None
        if layout.rules.strips_reasoning and prompt.history and not prompt.follows:
            first = (blocks[0], blocks[prompt.head])
            prompt = self._latest_from[first] = prompt.with_reasoning_of(self._latest_from.get(first, prompt))
        return prompt

    def _head(self, sections: list[Section], cites: bool) -> _ReadHead:
        key = cites, jsonio.dump([section[:3] for section in sections])
        if known := self._heads.get(key):
            return known
        by_path, uncached = {}, []
        for section in sections:
            if section.path == CITATIONS:
                section = section._replace(value=cites or None)
            if section.kind == "uncached":
                uncached = self._runs_of(section._replace(kind="system"))
            else:
                by_path[section.path] = self._runs_of(section)
        runs = list(chain.from_iterable(by_path.values()))
        head = _ReadHead(by_path, runs, sum(len(run.blocks) for run in runs), joined_runs(uncached)[0])
        self._heads.update({key: head})
        return head

    def _runs_of(self, section: Section) -> list[BlockRun]:
        items = _items(section)
        known, runs = self._latest.get(section.path, ([], []))
        same = next(compress(count(), map(is_not, known, items)), min(len(known), len(items)))
        if same == len(known) == len(items):
            return runs
        whole, begun = divmod(same, _RUN_ITEMS)
        taken = runs[whole].items[:begun] if begun else []
        runs = runs[:whole]
        for first in range(whole * _RUN_ITEMS, len(items), _RUN_ITEMS):
            runs.append(self._run(section, first, items[first : first + _RUN_ITEMS], taken))
            taken = []
        self._latest[section.path] = items, runs
        return runs

    def _run(self, section: Section, first: int, items: list[Any], taken: list[list[Piece]]) -> BlockRun:
        """`taken` has the pieces of its first items, as far as they are known."""
        index = first if section.kind != "setting" and isinstance(section.value, list) else None
        will_grow = section.kind == "history" and len(items) < _RUN_ITEMS
        key = None if will_grow else (section.path, index, jsonio.dump(items))
        if key and (run := self._runs.get(key)):
            return run
        pieces = taken + [self._take_apart(section, item) for item in items[len(taken) :]]
        run = _run_of(section.path, index, pieces)
        if key:
            self._runs.update({key: run})
        return run

    def _take_apart(self, section: Section, item: Any) -> list[Piece]:
        setting = section.path if section.kind == "setting" else ""
        key = (setting or section.kind, jsonio.dump(item))
        pieces = self._pieces.get(key)
        if pieces is None:
            if setting:
                pieces = [piece("", "setting", item)]
            elif section.kind == "tools":
                pieces = tool_pieces(item)
            else:
                pieces = message_pieces(item, "system" if section.kind == "system" else None)
            for found in pieces:
                if block := found.block:
                    found.block = self._blocks.setdefault((setting, block.role, block.data), block)
            self._pieces[key] = pieces
            self.held_bytes += len(key[1])
        return pieces


def _items(section: Section) -> list[Any]:
    if section.kind == "setting":
        return [section.value]
    return section.value if isinstance(section.value, list) else [section.value] if section.value else []


def _run_of(path: str, first: int | None, items: list[list[Piece]]) -> BlockRun:
    blocks: list[Block] = []
    markers = []
    for found in chain.from_iterable(items):
        if found.block:
            blocks.append(found.block)
        if found.ttl_s is not None:
            markers.append((len(blocks), found.ttl_s))
    cites = _CITES in b"".join([block.data for block in blocks])
    return BlockRun(path, first, items, blocks, markers, cites, DIALECT.uncached_json)


def tools_of(layout: Layout | None) -> list[Tool]:
    """All that a request offers, also those that stay out of the prompt until a search finds them."""
    sections = (section for section in (layout.sections if layout else ()) if section.kind == "tools")
    return [tool for section in sections for tool in tools_in(section.sent or section.value)]


def offered_names(endpoint: Endpoint, body: dict[str, Any]) -> set[str] | None:
    """The names of the tools that a model could call. None if the server may hold more."""
    layout = endpoint.api.layout(body, endpoint.provider, endpoint.model_of(body))
    if not layout or layout.rules.reads_stored or (layout.follows and "tools" in layout.held):
        return None
    if isinstance(body.get("prompt"), dict):  # a stored prompt
        return None
    found = (item["tools"] for item in jsonio.objects(body.get("input")) if "tools" in item)  # by a search
    return {tool.name for tool in chain(tools_of(layout), *map(tools_in, found))}
