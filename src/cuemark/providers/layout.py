"""How an API lays a request out as a prompt, and the rules by which it caches that."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from cuemark.wire.jsonio import dig

SectionKind = Literal["setting", "tools", "system", "history"]
Steps = tuple[str | int, ...]  # a path into a message

MINUTE_S = 60
HOUR_S = 3600


class CacheRules(NamedTuple):
    """The defaults describe a server that keeps every prompt and reuses any common prefix."""

    markers_only: bool = False  # writes happen at markers, and reads end where a write did
    auto_marker: bool = False  # the last block counts as marked
    max_markers: int | None = None
    lookback: int | None = None  # how many blocks a marker searches for a write, itself included
    minimum_tokens: int = 0
    step_tokens: int = 1  # reads round down to a multiple of this
    ttl_s: float | None = None
    enabled: bool = True
    server_edits: bool = False  # the request lets the server shorten the history
    images_reset: bool = False  # adding the first image or removing the last loses the cached messages


class Section(NamedTuple):
    """A part of the body. Changing a setting loses the cache of every section after it."""

    kind: SectionKind
    path: str
    value: Any


class Layout(NamedTuple):
    """The sections of a request, in the order in which the provider caches them."""

    sections: list[Section]
    rules: CacheRules = CacheRules()
    # History that the server holds: the id of the response that this continues, or of a thread.
    follows: Any = None
    thread: Any = None


def sections(body: dict[str, Any], kind: SectionKind, *paths: str) -> list[Section]:
    """One section for each dotted path."""
    return [Section(kind, path, dig(body, *path.split("."))) for path in paths]


def text_paths(value: Any, *path: str | int) -> list[Steps]:
    """Where the text is in `value`, which is a string or a list of parts and lies at `path`."""
    if isinstance(value, str):
        return [path]
    return [(*path, index, "text") for index, part in parts(value) if isinstance(part.get("text"), str)]


def parts(value: Any) -> list[tuple[int, dict[str, Any]]]:
    """The objects in a list, each with its index."""
    return [pair for pair in enumerate(value) if isinstance(pair[1], dict)] if isinstance(value, list) else []
