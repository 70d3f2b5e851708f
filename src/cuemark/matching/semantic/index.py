"""Falling back to a recording whose prompt is worded differently.

A matcher sees only message text, and may choose only among recordings that equal the request in
all else. So no matcher, however lax, can cross to another tenant, provider, model, tool or parameter.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

from cuemark.errors import CassetteError
from cuemark.llm.apis.registry import DIALECT
from cuemark.llm.endpoints import Endpoint, resolve
from cuemark.llm.keys import keys
from cuemark.matching.config import options
from cuemark.storage.base import Cache, Stats, Store, StreamCache, Wrapping, parse_slot, stats_of
from cuemark.storage.caches import Storable, adapt, set_plain, storable
from cuemark.wire.messages import Frame, Recording, Request, Response

# What a tool was asked and what it gave are data, as are images and signed thinking. None of that is text.
_TEXT_TYPES = (None, *DIALECT.text_types)
_TOOL_ROLES = ("tool", *(word for word, role in DIALECT.roles if role == "tool"))
_TEXT_FIELDS = ("content", *DIALECT.parts, *DIALECT.text, "message")


class SplitRequest(NamedTuple):
    """A request in two parts: the text of its messages, which a similar match may vary, and all the rest."""

    scope: str  # the key of the request with its texts left empty
    texts: tuple[str, ...]


RecordingSplitter = Callable[[Recording], SplitRequest | None]


def _emptied(value: Any, texts: list[str]) -> Any:
    if isinstance(value, str):
        texts.append(value)
        return ""
    if isinstance(value, list):
        return [_emptied(item, texts) for item in value]
    if not isinstance(value, dict) or value.get("type") not in _TEXT_TYPES:
        return value
    if any(str(value.get(name)).lower() in _TOOL_ROLES for name in DIALECT.role):
        return value
    return value | {name: _emptied(value[name], texts) for name in _TEXT_FIELDS if name in value}


def split_request(
    request: Request, endpoint: Endpoint, tenant: str, key_headers: tuple[str, ...] = ()
) -> SplitRequest | None:
    """None unless the request asks a model to go on from some text."""
    if not isinstance(body := request.json, dict):
        return None
    layout = endpoint.api.layout(body, endpoint.provider, endpoint.model_of(body))
    texts: list[str] = []
    rest = body | {
        section.path: _emptied(body[section.path], texts)
        for section in (layout.sections if layout else ())
        if section.kind in ("system", "history", "uncached") and section.path in body
    }
    return (
        SplitRequest(keys.key_of(request, rest, endpoint, tenant, key_headers), tuple(texts))
        if texts
        else None
    )


@runtime_checkable
class SemanticMatcher(Protocol):
    """Compares prompts. `texts` is the text of each message, in order."""

    def index(self, key: str, texts: Sequence[str]) -> None:
        """Remember the prompt of the recording under `key`."""

    def remove(self, key: str) -> None:
        """Forget that prompt."""

    def match(self, texts: Sequence[str], keys: Sequence[str]) -> tuple[str, float] | None:
        """The one of `keys` whose prompt is most like `texts`, and its score from 0 to 1."""


@dataclass(frozen=True, slots=True)
class Match:
    """A recording with a similar prompt, its key in the store, and its score from 0 to 1."""

    key: str
    score: float
    recording: Recording


def _prompt(request: Request, provider: str, tenant: str) -> SplitRequest | None:
    return split_request(request, resolve(request.url).named(provider), tenant)


def _as_stored(recording: Recording) -> SplitRequest | None:
    return _prompt(recording.request, recording.provider, recording.tenant) if recording.request else None


def make_matcher(value: SemanticMatcher | str | None) -> SemanticMatcher:
    if value is None or value == "lexical":
        from cuemark.matching.semantic.lexical import LexicalMatcher

        return LexicalMatcher()
    if isinstance(value, str):
        from cuemark.matching.semantic.embedding import MODEL, EmbeddingMatcher

        return EmbeddingMatcher(value.partition(":")[2] or MODEL)
    return value


class Index:
    """The prompts of one store, in a matcher. It does not hold the store, so it does not keep it alive."""

    def __init__(self, matcher: SemanticMatcher) -> None:
        self.matcher = matcher
        self.lock = threading.RLock()
        self._read: RecordingSplitter = _as_stored
        self._rules: object = None
        self.calls: dict[str, Recording] = {}  # without their responses, which only the store can vouch for
        self._scope_of: dict[str, str] = {}  # empty for a recording without a prompt
        self._scopes: dict[str, dict[str, None]] = {}

    def add(self, key: str, recording: Recording) -> None:
        if parse_slot(key)[1] > 1:
            return
        with self.lock:
            self.remove(key)
            prompt = self._read(recording)
            if prompt:
                self.matcher.index(key, prompt.texts)
                self._scopes.setdefault(prompt.scope, {})[key] = None
            self._scope_of[key] = prompt.scope if prompt else ""
            request = recording.request and replace(recording.request)  # without its parsed body
            self.calls[key] = replace(recording, response=Response(), source=request)

    def remove(self, key: str) -> None:
        with self.lock:
            self.calls.pop(key, None)
            if scope := self._scope_of.pop(key, ""):
                self.matcher.remove(key)
                del self._scopes[scope][key]
                if not self._scopes[scope]:
                    del self._scopes[scope]

    def clear(self) -> None:
        with self.lock:
            for key in list(self._scope_of):
                self.remove(key)

    def _start_again(self, matcher: SemanticMatcher) -> None:
        calls = dict(self.calls)
        self.clear()
        self.matcher = matcher
        for key, call in calls.items():
            self.add(key, call)

    def use(self, matcher: SemanticMatcher) -> None:
        with self.lock:
            if matcher is not self.matcher:
                self._start_again(matcher)

    def read_by(self, read: RecordingSplitter, rules: object) -> None:
        """Read recordings with `read` from now on. Other `rules` than the last give other prompts."""
        with self.lock:
            self._read = read
            if rules != self._rules:
                self._start_again(self.matcher)
                self._rules = rules

    def catch_up(self, store: Store) -> None:
        """Follow what others have added to `store` and what has gone from it, if it can list its keys."""
        with self.lock:
            if store.can_list:
                keys = store.first_slots()
                for key in self._scope_of.keys() - set(keys):
                    self.remove(key)
                for key, recording in store.peek([k for k in keys if k not in self._scope_of]).items():
                    self.add(key, recording)

    def ranked(self, prompt: SplitRequest) -> Iterator[tuple[str, float]]:
        """Keys and their scores, best first. The caller holds the lock."""
        keys = dict(self._scopes.get(prompt.scope, {}))
        while keys and (best := self.matcher.match(prompt.texts, list(keys))) is not None:
            if not isinstance(best, tuple) or len(best) != 2 or best[0] not in keys:
                raise CassetteError(
                    f"{type(self.matcher).__name__}.match must return None, or a tuple of one of "
                    "the keys that it was given and its score."
                )
            del keys[best[0]]
            yield best


class SemanticCache(Wrapping):
    """`cache`, falling back after an exact miss to the most similar prompt that scores `threshold` or more.

    `matcher` is a `SemanticMatcher`, "lexical" or "embedding".
    """

    kind = "semantic"

    def __init__(self, cache: Cache | StreamCache, matcher: SemanticMatcher | str, threshold: float) -> None:
        if not isinstance(cache, Cache | StreamCache) or isinstance(cache, SemanticCache | type):
            raise TypeError(f"SemanticCache wraps a Cache or a StreamCache, not {type(cache).__name__}.")
        if type(threshold) not in (int, float) or not 0 <= threshold <= 1:
            raise ValueError(f"The threshold must be a number from 0 to 1, not {threshold!r}.")
        try:
            options.checked_matcher(matcher)
        except ValueError as error:
            raise ValueError(f"Bad matcher: {error}") from None
        self.cache = cache
        self.threshold = threshold
        self._index = Index(make_matcher(matcher))

    def __repr__(self) -> str:
        return f"<SemanticCache over {type(self.cache).__name__}, threshold {self.threshold}>"

    def similar(self, request: Request, *, provider: str = "", tenant: str = "") -> Match | None:
        """The best match for `request`. `provider` is needed where the `providers` option named it."""
        if (prompt := _prompt(request, provider, tenant)) is None:
            return None
        with self._index.lock:
            self._index.read_by(_as_stored, None)
            self._index.catch_up(store := adapt(self.cache))
            for key, score in self._index.ranked(prompt):
                if not score >= self.threshold:
                    break
                if recording := store.peek([key]).get(key):
                    return Match(key, score, recording)
                self._index.remove(key)
        return None

    def _or_similar(self, found: Any, request: Request | None, provider: str, tenant: str) -> Any:
        if found is None and request and (match := self.similar(request, provider=provider, tenant=tenant)):
            return match.recording
        return found

    def get(self, key: str, request: Request | None = None, *, provider: str = "", tenant: str = "") -> Any:
        """The plain response under `key`, or else, if `request` is given, that of a similar prompt."""
        return self._or_similar(self.cache.get(key), request, provider, tenant)

    def get_stream(
        self, key: str, request: Request | None = None, *, provider: str = "", tenant: str = ""
    ) -> Any:
        """As `get`, for a stream."""
        return self._or_similar(self.cache.get_stream(key), request, provider, tenant)

    def set(self, key: str, response: Storable, ttl: float = 0) -> None:
        """Store a plain response. Only a `Recording` with its request can be found as similar."""
        recording = storable(key, response)
        set_plain(self.cache, key, recording, ttl)
        self._index.add(key, recording)

    def set_stream(self, key: str, frames: Iterable[Frame], ttl: float = 0) -> None:
        """As `set`, for a stream."""
        recording = storable(key, frames)
        self.cache.set_stream(key, recording, ttl)
        self._index.add(key, recording)

    def delete(self, key: str) -> None:
        self.cache.delete(key)
        self._index.remove(key)

    def delete_stream(self, key: str) -> None:
        self.cache.delete_stream(key)
        self._index.remove(key)

    def clear(self) -> None:
        self.cache.clear()
        self._index.clear()

    @property
    def stats(self) -> Stats:
        """Those of the wrapped store."""
        return stats_of(self.cache)


def index_of(cache: SemanticCache) -> Index:
    return cache._index
