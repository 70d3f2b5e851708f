"""How an API lays a request out as a prompt, and the rules by which it caches that."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from cuemark.wire.jsonio import dig

# "uncached" is a system prompt that the provider puts after the history, and never caches.
SectionKind = Literal["setting", "tools", "system", "history", "uncached"]
Steps = tuple[str | int, ...]  # a path into a message

MINUTE_S = 60
HOUR_S = 3600
CITATIONS = "citations"  # a setting that is on while any block of the history asks for citations
# Parameters that a model server's chat template writes into the prompt or that choose its cache, each with
# the value that means the same as leaving it out.
_TEMPLATE_SETTINGS: dict[str, Any] = {
    "cache_salt": None,
    "chat_template": None,
    "chat_template_args": None,
    "chat_template_kwargs": {},
    "clear_thinking": None,
    "documents": [],
    "enable_thinking": None,
    "lora": None,
    "preserve_thinking": None,
    "prompt_mode": None,
    "safe_prompt": False,
}


class CacheRules(NamedTuple):
    """The defaults describe a server that keeps every prompt and reuses any common prefix."""

    markers_only: bool = False  # writes happen at markers, and reads end where a write did
    auto_marker: bool = False  # the last block counts as marked
    max_markers: int | None = None
    lookback: int | None = None  # how many blocks a marker searches for a write, itself included
    minimum_tokens: int = 0
    step_tokens: int = 1  # reads round down to a multiple of this
    ttl_s: float | None = None  # how long an unused prefix usually lasts
    shorter_ttl_s: float | None = None  # the lifetime if a request does not ask for the longer one
    longer_ttl_s: float | None = None  # the longer lifetime that a request can ask for, at a higher price
    enabled: bool = True
    server_edits: bool = False  # the request lets the server shorten the history
    images_reset: bool = False  # adding the first image or removing the last loses the cached messages
    reads_stored: bool = False  # the request names a stored prefix, which is always read
    strips_reasoning: bool = False  # the server takes out the reasoning before the last user message
    media_uncached: bool = False  # the input count has the tokens of images and files, and reads may not
    hidden_input: bool = False  # the input count has text that the server adds, such as search results


class Section(NamedTuple):
    """A part of the body. Changing a setting loses the cache of every section after it."""

    kind: SectionKind
    path: str
    value: Any
    sent: Any = None  # what the request has there, if the model sees only `value` of it


class Layout(NamedTuple):
    """The sections of a request, in the order in which the provider caches them."""

    sections: list[Section]
    rules: CacheRules = CacheRules()
    # History that the server holds: the id of the response that this continues, or of a thread.
    follows: Any = None
    thread: Any = None
    held: tuple[str, ...] = ()  # the paths of other sections that it holds, if this request leaves them out


def _at(body: dict[str, Any], path: str) -> Any:
    name, _, inner = path.partition(".")
    return dig(body[name], *inner.split(".")) if inner and name in body else body.get(name)


def sections(body: dict[str, Any], kind: SectionKind, *paths: str) -> list[Section]:
    """One section for each dotted path."""
    return [Section(kind, path, _at(body, path)) for path in paths]


def setting(body: dict[str, Any], path: str, *defaults: Any) -> Section:
    """A setting for which each of `defaults` means the same as leaving it out."""
    value = _at(body, path)
    return Section("setting", path, None if value in defaults else value)


def template_settings(body: dict[str, Any]) -> list[Section]:
    return [setting(body, path, default) for path, default in _TEMPLATE_SETTINGS.items()]


def text_paths(value: Any, *path: str | int) -> list[Steps]:
    """Where the text is in `value`, which is a string or a list of parts and lies at `path`."""
    if isinstance(value, str):
        return [path]
    return [(*path, index, "text") for index, part in parts(value) if isinstance(part.get("text"), str)]


def parts(value: Any) -> list[tuple[int, dict[str, Any]]]:
    """The objects in a list, each with its index."""
    return [pair for pair in enumerate(value) if isinstance(pair[1], dict)] if isinstance(value, list) else []
