"""The fallback to a similar prompt, after an exact miss.

It never takes an answer from the request that was recorded, and never answers a request that
has a recording of its own, however stale or used up. A reworded request keeps to the recording
that it first matched, and its repeats get that recording's repeats.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from cuemark.errors import CassetteError
from cuemark.llm.keys.keys import STREAM
from cuemark.matching.comparing import changes
from cuemark.matching.config.options import Options
from cuemark.matching.keying import Keyed, Keying
from cuemark.matching.query import Found, Query
from cuemark.matching.recordings import Recordings
from cuemark.matching.semantic.index import (
    Index,
    SemanticCache,
    SplitRequest,
    index_of,
    make_matcher,
    split_request,
)
from cuemark.storage.base import Kept
from cuemark.wire import text
from cuemark.wire.messages import Recording

_SHOWN = 4

# The indexes of each store, by matcher. They last as long as the store, so it is read only once.
_indexes: dict[int, dict[object, Index]] = {}


@dataclass(frozen=True, slots=True)
class _SimilarRecording:
    key: str  # of the recording that answers
    note: str


def _indexes_of(store: object) -> dict[object, Index]:
    with suppress(TypeError):  # no weak reference can be made to it
        if id(store) not in _indexes:
            weakref.finalize(store, _indexes.pop, id(store), None)
        return _indexes.setdefault(id(store), {})
    return {}


def _prompt(keyed: Keyed, options: Options) -> SplitRequest | None:
    return split_request(keyed.masked, keyed.endpoint, keyed.tenant, options.key_headers)


def _stored_prompt(keying: Keying, options: Options, recording: Recording) -> SplitRequest | None:
    keyed = keying.stored(recording)
    return _prompt(keyed, options) if keyed else None


def _shown(score: float) -> str:
    """Rounded down, so that a score under the threshold looks it."""
    return f"{math.floor(score * 100 + 1e-9) / 100:.2f}"


class Similar:
    """A source. `notes` is told of each match, for the summary of the run."""

    def __init__(self, recordings: Recordings, notes: list[str]) -> None:
        self._recordings, self._options, self._notes = recordings, recordings.options, notes
        self._matched: dict[str, _SimilarRecording] = {}  # by the key sent
        self._indexes: dict[int, Index] = {}
        self._caught_up: set[int] = set()
        if self._options.semantic is not None:
            # Made now, since an embedding matcher may have to download, and a replay refuses that.
            self._matcher = make_matcher(self._options.matcher)

    def _semantic_cache(self, key: str) -> SemanticCache | None:
        given = self._options.store[key.startswith(STREAM)] if self._options.store else None
        return given if isinstance(given, SemanticCache) else None

    def _index(self, key: str) -> Index:
        if semantic := self._semantic_cache(key):
            return index_of(semantic)
        store = self._recordings.store_for(key)
        if id(store) not in self._indexes:
            index = Index(self._matcher)
            if self._recordings.is_in_file(key):
                self._read_by_options(index)
                for one in self._recordings.candidates(store):
                    index.add(one.keyed.key, one.recording)
            else:
                given = self._options.matcher or "lexical"
                index = _indexes_of(store.cache).setdefault(
                    given if isinstance(given, str) else type(given), index
                )
            self._indexes[id(store)] = index
        return self._indexes[id(store)]

    def _read_by_options(self, index: Index) -> None:
        options = self._options
        rules = (
            options.providers,
            options.key_headers,
            options.volatile and options.volatile.rules,
            options.redact,
        )
        index.read_by(partial(_stored_prompt, Keying(options), options), rules)

    def saved(self, new: Sequence[Kept]) -> None:
        """A store that cannot list its keys is known only by what was saved to it."""
        for one in new:
            if self._semantic_cache(one.slot) or (
                self._options.semantic is not None and not self._recordings.store_for(one.slot).can_list
            ):
                self._index(one.slot).add(one.slot, one.recording)

    def __call__(self, query: Query) -> Found | None:
        sent, occurrence = query.keyed, query.occurrence
        if query.expired:
            return None
        if occurrence == 1:
            recording = self._first(sent, query.remarks)
        elif match := self._matched.get(sent.key):
            recording = self._recordings.store_for(match.key).get(match.key, occurrence)
            if recording is None or not self._recordings.is_fresh(recording):
                # Recording only this answer would not do: on replay it would be given first.
                raise CassetteError(
                    f"This request has now been sent {occurrence} times, and the similar one that answers it "
                    f'has {occurrence - 1} recorded answer(s).\nIf that is intended, use record="all".'
                )
        else:
            return None
        if found := query.take(recording, sent.key, sent, "similar"):
            self._notes.append(self._matched[sent.key].note)
        return found

    def _first(self, sent: Keyed, remarks: list[str]) -> Recording | None:
        recordings = self._recordings
        store, semantic = recordings.store_for(sent.key), self._semantic_cache(sent.key)
        threshold = semantic.threshold if semantic else self._options.semantic
        if threshold is None or (prompt := _prompt(sent, self._options)) is None:
            return None
        index = self._index(sent.key)
        with recordings.lock.released(), index.lock:
            if not semantic and self._matcher is self._options.matcher:
                index.use(self._matcher)  # a fixture may make a new one for each test
            self._read_by_options(index)
            if not recordings.is_in_file(sent.key) and id(index) not in self._caught_up:
                self._caught_up.add(id(index))
                index.catch_up(store)
            for key, score in index.ranked(prompt):
                if not score >= threshold:
                    remarks.append(
                        f"The most similar prompt scores {_shown(score)}, under the threshold {threshold}."
                    )
                    return None
                with recordings.lock:  # always after the index's, which other cassettes share
                    if (recording := store.get(key)) is None:
                        index.remove(key)
                    elif recordings.is_fresh(recording):
                        self._matched[sent.key] = _SimilarRecording(
                            key, self._note(sent, index.calls[key], score)
                        )
                        return recording
        remarks.append(
            "No recording is similar: only message text may differ, and for the built-in matchers "
            "not its numbers, names or negations."
        )
        if not store.can_list:
            remarks.append(
                f"{type(store.cache).__name__} has no keys(), so only what this process saved is compared."
            )
        return None

    def _note(self, sent: Keyed, recording: Recording, score: float) -> str:
        recordings = self._recordings
        stored = recordings.keying.stored(recording)
        found = list(islice(changes(stored, sent, self._options), _SHOWN + 1)) if stored else []
        lines = [
            f"Similar match, score {_shown(score)}, in {recordings.test or text.shown_path(recordings.path)}"
        ]
        for difference in found[:_SHOWN]:
            lines += difference.scrubbed(recordings.keying.secrets.redactor().text).printed(indent="  ")
        return "\n".join(lines + ["  and in more places."] * (len(found) > _SHOWN))
