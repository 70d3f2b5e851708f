"""A request as the sequence of blocks that its provider caches."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, compress, count
from operator import is_not
from typing import Any

from cuemark.prompt_cache.blocks import Block, Piece, message_pieces, piece, tool_pieces
from cuemark.providers.base import Api
from cuemark.providers.calls import Call
from cuemark.providers.layout import CacheRules, Section
from cuemark.wire import jsonio

# Values of a setting that mean the same as leaving it out.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "tool_choice": ("auto", {"type": "auto"}),
    "toolConfig.toolChoice": ({"auto": {}},),
    "parallel_tool_calls": (True,),
    "service_tier": ("auto",),
    "response_format": ({"type": "text"},),
    "text.format": ({"type": "text"},),
}


@dataclass(eq=False)
class Prompt:
    """Positions count blocks: a marker at 3 covers `blocks[:3]`."""

    blocks: list[Block]
    head: int  # where the history starts, after settings, tools and system prompt
    markers: dict[int, float]  # position and lifetime in seconds, 0 for the default
    marker_count: int
    places: list[tuple[str, bool, list[list[Piece]]]]  # each section's path, whether it is a list, its items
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
        return list(accumulate((block.size for block in self.blocks), initial=0))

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
        for path, is_list, items in self.places[::step]:
            for index in range(len(items))[::step]:
                for each in (each for each in items[index][::step] if each.block):
                    found = f"{path}[{index}]{each.where}" if is_list else path + each.where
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
        places = []
        head, marked = None, 0
        for section in (Section("setting", "model", model), *layout.sections):
            items = [self._take_apart(section, item) for item in _items(section)]
            places.append(
                (section.path, section.kind != "setting" and isinstance(section.value, list), items)
            )
            for found in chain.from_iterable(items):
                if found.block:
                    if head is None and section.kind == "history" and found.block.role != "system":
                        head = len(blocks)
                    blocks.append(found.block)
                if found.ttl_s is not None:
                    markers[len(blocks)] = found.ttl_s
                    marked += 1
        if not any(block.size for block in blocks):
            return None
        head = len(blocks) if head is None else head
        return Prompt(
            blocks, head, markers, marked, places, layout.rules, model, layout.follows, layout.thread
        )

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
