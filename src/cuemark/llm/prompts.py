"""A request as the sequence of blocks that its provider caches."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, compress, count
from operator import is_not
from typing import Any, NamedTuple

from cuemark.llm.apis.base import Api, Usage
from cuemark.llm.apis.layout import CITATIONS, CacheRules, Section
from cuemark.llm.blocks import Block, Piece, message_pieces, piece, tool_pieces
from cuemark.llm.calls import Call
from cuemark.llm.recent import Recent
from cuemark.wire import jsonio
from cuemark.wire.growing import GrowingBodies
from cuemark.wire.jsonio import as_text, dig

_RUN_ITEMS = 16
# Values of a setting that mean the same as leaving it out.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "tool_choice": ("auto", {"type": "auto"}),
    "toolConfig.toolChoice": ({"auto": {}},),
    "parallel_tool_calls": (True,),
    "chat_template_kwargs": ({},),
    "documents": ([],),
    "safe_prompt": (False,),
    "verbosity": ("medium",),
    "text.verbosity": ("medium",),
    "service_tier": ("auto",),
    "response_format": ({"type": "text"},),
    "text.format": ({"type": "text"},),
}
_CITES = b'"citations":{"enabled":true}'
_MEDIA = re.compile(rb'"(?:image_url|file_data|file_id|file_url|input_audio)":')


class BlockRun(NamedTuple):
    """Neighbouring items of a section. Calls repeat them, so they are looked up and kept as one."""

    path: str
    first: int | None  # the index of the first item, if the section is a list
    items: list[list[Piece]]
    blocks: list[Block]
    markers: list[tuple[int, float]]
    cites: bool
    has_media: bool

    @classmethod
    def of(cls, path: str, first: int | None, items: list[list[Piece]]) -> BlockRun:
        blocks: list[Block] = []
        markers = []
        for found in chain.from_iterable(items):
            if found.block:
                blocks.append(found.block)
            if found.ttl_s is not None:
                markers.append((len(blocks), found.ttl_s))
        data = b"".join(block.data for block in blocks)
        return cls(path, first, items, blocks, markers, _CITES in data, bool(_MEDIA.search(data)))


def _joined(runs: list[BlockRun]) -> tuple[list[Block], list[tuple[int, float]]]:
    """The blocks of `runs`, and the position and lifetime of each marker."""
    blocks: list[Block] = []
    markers = []
    for run in runs:
        if run.markers:
            markers += [(len(blocks) + position, ttl_s) for position, ttl_s in run.markers]
        blocks += run.blocks
    return blocks, markers


def _head(blocks: list[Block], start: int) -> int:
    """System messages that open the history belong to the head."""
    return next((at for at in range(start, len(blocks)) if blocks[at].role != "system"), len(blocks))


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
        blocks, markers = _joined(runs)
        start = len(blocks)
        blocks += earlier.blocks[earlier.start :]
        markers += [
            (len(blocks) + at - self.start, ttl_s) for at, ttl_s in self.markers.items() if at > self.start
        ]
        blocks += self.blocks[self.start :]
        for prompt in (earlier, self):
            runs += prompt.runs[sum(map(len, prompt.opening.values())) :]
        head = _head(blocks, start)
        return replace(
            self, blocks=blocks, head=head, markers=dict(markers), runs=runs, opening=opening, start=start
        )

    @cached_property
    def stripped(self) -> frozenset[int]:
        """The positions of the reasoning that the server takes out before the model reads the prompt."""
        if not self.rules.strips_reasoning:
            return frozenset()
        return frozenset(at for at in range(self._turn_start) if self.blocks[at].is_reasoning)

    @cached_property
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

    def usage_of(self, call: Call) -> Usage:
        """The counts of `call` that measure this prompt. Each is None where the provider's has more in it."""
        usage = call.usage if call.scripted else call.api.prefix_usage(call.events, call.usage)
        rules = self.rules
        is_inflated = rules.hidden_input or (rules.media_uncached and any(run.has_media for run in self.runs))
        return replace(usage, input_tokens=None) if is_inflated and not call.scripted else usage


def shared(old: list[Block], new: list[Block]) -> int:
    """How many blocks two lists from one reader share at their start."""
    if new[: len(old)] == old:
        return len(old)
    return next(compress(count(), map(is_not, old, new)), len(new))


class PromptReader:
    """Makes prompts whose equal blocks are one object, and takes each distinct message apart once.

    It knows a message that it has just read by its identity, so no body may be changed afterwards.
    """

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, str, bytes], Block] = {}
        self._pieces: dict[tuple[str, bytes], list[Piece]] = {}
        self._runs: Recent[tuple[str, int | None, bytes], BlockRun] = Recent(1024)
        self.bodies = GrowingBodies()
        self._latest: dict[
            str, tuple[list[Any], list[BlockRun]]
        ] = {}  # the items of each section, as last read
        self._unset: dict[Section, list[BlockRun]] = {}
        self._latest_from: dict[tuple[Block, Block], Prompt] = {}  # by model and first message

    def of_call(self, call: Call) -> Prompt | None:
        endpoint, request, api = call.endpoint, call.request, call.api
        if type(api) is Api:
            return None
        body = self.bodies.parse(request.body)
        if not isinstance(body, dict):
            return None
        return self.read(api, body, call.provider, str(endpoint.model or body.get("model") or ""))

    def read(self, api: Api, body: dict[str, Any], provider: str, model: str) -> Prompt | None:
        layout = api.layout(body, provider, model)
        if layout is None:
            return None
        messages = [
            run for section in layout.sections if section.kind == "history" for run in self._runs_of(section)
        ]
        opening = {}
        for section in (Section("setting", "model", model), *layout.sections):
            if section.path == CITATIONS:
                section = section._replace(value=any(run.cites for run in messages) or None)
            if section.kind != "history":
                opening[section.path] = self._runs_of(section)
        runs = [*chain.from_iterable(opening.values()), *messages]
        blocks, markers = _joined(runs)
        if not any(block.size for block in blocks):
            return None
        start = sum(len(run.blocks) for run in runs[: len(runs) - len(messages)])
        prompt = Prompt(
            blocks=blocks,
            head=_head(blocks, start),
            markers=dict(markers),
            marker_count=len(markers),
            runs=runs,
            rules=layout.rules,
            model=model,
            follows=layout.follows,
            thread=layout.thread,
            held=layout.held,
            opening=opening,
            start=start,
        )
        if layout.rules.strips_reasoning and prompt.history and not prompt.follows:
            first = (blocks[0], blocks[prompt.head])
            prompt = self._latest_from[first] = prompt.with_reasoning_of(self._latest_from.get(first, prompt))
        return prompt

    def _runs_of(self, section: Section) -> list[BlockRun]:
        if section.value is None:  # as most settings are
            return self._unset.get(section) or self._unset.setdefault(section, self._read_runs(section))
        return self._read_runs(section)

    def _read_runs(self, section: Section) -> list[BlockRun]:
        items = _items(section)
        known, runs = self._latest.get(section.path, ([], []))
        same = next(compress(count(), map(is_not, known, items)), min(len(known), len(items)))
        if same == len(known) == len(items):
            return runs
        runs = runs[: same // _RUN_ITEMS]
        runs += [
            self._run(section, at, items) for at in range(len(runs) * _RUN_ITEMS, len(items), _RUN_ITEMS)
        ]
        self._latest[section.path] = items, runs
        return runs

    def _run(self, section: Section, first: int, given: list[Any]) -> BlockRun:
        items = given[first : first + _RUN_ITEMS]
        index = first if section.kind != "setting" and isinstance(section.value, list) else None
        key = (section.path, index, jsonio.dump(items))
        run = self._runs.get(key)
        if run is None:
            run = BlockRun.of(section.path, index, [self._take_apart(section, item) for item in items])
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


def _definition(block: Block) -> Any:
    """A tool's definition, without what each API wraps it in."""
    wrapped = (dig(block.value, name) for name in ("function", "custom", "toolSpec", "systemTool"))
    return next(filter(None, wrapped), block.value)


def tool_name(block: Block) -> str:
    tool = _definition(block)
    fields = ", ".join(tool) if isinstance(tool, dict) else ""  # as in Gemini's {"googleSearch": {}}
    return str(dig(tool, "name") or dig(tool, "type") or fields or "built-in")


def tool_description(block: Block) -> str:
    """The description, and on the next line all else but the name."""
    tool = _definition(block)
    if not isinstance(dig(tool, "name"), str):
        return as_text(tool)
    rest = {field: item for field, item in tool.items() if field not in ("name", "description")}
    return as_text(tool.get("description", "")) + (f"\n{as_text(rest)}" if rest else "")


def tool_names(prompt: Prompt) -> list[str]:
    return [tool_name(block) for block in prompt.blocks[: prompt.head] if block.role == "tools"]
