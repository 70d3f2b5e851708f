"""The fallback to a similar prompt, after an exact miss.

It never takes an answer from the request that was recorded, and never stands in for a request that
has a recording of its own, however stale or used up. A reworded request keeps to the recording
that it first matched, and its repeats get that recording's repeats.
"""

from __future__ import annotations

import math
import weakref
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from cuemark.config.options import Options
from cuemark.errors import CassetteError
from cuemark.matching import explain as diagnosis
from cuemark.matching.keying import Keyed, Keying
from cuemark.matching.lookup import Lookup
from cuemark.semantic.index import Index, make_matcher
from cuemark.semantic.prompts import Prompt, prompt_of
from cuemark.store import access
from cuemark.store.base import Kept
from cuemark.wire import text
from cuemark.wire.messages import Recording

_SHOWN = 4

# The indexes of each store, by matcher. They last as long as the store, so it is read only once.
_indexes: dict[int, dict[Any, Index]] = {}


def _indexes_of(store: Any) -> dict[Any, Index]:
    with suppress(TypeError):  # no weak reference can be made to it
        if id(store) not in _indexes:
            weakref.finalize(store, _indexes.pop, id(store), None)
        return _indexes.setdefault(id(store), {})
    return {}


def _prompt(keyed: Keyed, options: Options) -> Prompt | None:
    return prompt_of(keyed.masked, keyed.endpoint, keyed.tenant, options.key_headers)


def _stored_prompt(keying: Keying, options: Options, recording: Recording) -> Prompt | None:
    keyed = keying.stored(recording)
    return _prompt(keyed, options) if keyed else None


def _shown(score: float) -> str:
    """Rounded down, so that a score under the threshold looks it."""
    return f"{math.floor(score * 100 + 1e-9) / 100:.2f}"


class Fallback:
    """`test`, or without it `path`, names the cassette in the summary."""

    def __init__(self, lookup: Lookup, options: Options, test: str, path: Path) -> None:
        self._lookup, self._options, self._test, self._path = lookup, options, test, path
        self._matched: dict[str, tuple[str, str]] = {}  # by the key sent: the key that answers, and a note
        self._ready: dict[int, Index] = {}
        self._caught_up: set[int] = set()
        if options.semantic is not None:
            # Made now, since an embedding matcher may have to download, and a replay refuses that.
            self._matcher = make_matcher(options.matcher)
            lookup.tiers.on_saved = self._saved

    def _index(self, store: Any) -> Index:
        """The index of a store that is no `SemanticCache`."""
        if id(store) not in self._ready:
            index = Index(self._matcher)
            if store is self._lookup.file:
                self._read_by_options(index)
                for recording, keyed in self._lookup.candidates:
                    index.add(keyed.key, recording)
            else:
                given, indexes = self._options.matcher or "lexical", _indexes_of(store)
                index = indexes.setdefault(given if isinstance(given, str) else type(given), index)
            self._ready[id(store)] = index
        return self._ready[id(store)]

    def _read_by_options(self, index: Index) -> None:
        options = self._options
        rules = (
            options.providers,
            options.key_headers,
            options.volatile and options.volatile.rules,
            options.redact,
        )
        index.read_by(partial(_stored_prompt, Keying(options), options), rules)

    def _saved(self, kept: Kept) -> None:
        store = self._lookup.tiers.tier(kept.slot)
        if not access.can_list(store):  # any other is read when needed
            self._index(store).add(kept.slot, kept.recording)

    def find(self, sent: Keyed, occurrence: int, remarks: list[str]) -> Recording | None:
        """The recording that stands in for `sent`. If there is none, `remarks` is told why."""
        tiers = self._lookup.tiers
        if occurrence == 1:
            recording = self._first(sent, remarks)
        elif sent.key in self._matched:
            recording = tiers.get(self._matched[sent.key][0], occurrence)
            if recording is None or not self._lookup.is_fresh(recording):
                # Recording only this answer would not do: on replay it would be given first.
                raise CassetteError(
                    f"This request has now been sent {occurrence} times, and the similar one that answers it "
                    f'has {occurrence - 1} recorded answer(s).\nIf that is intended, use record="all".'
                )
        else:
            return None
        if recording is None:
            return None
        self._lookup.notes.append(self._matched[sent.key][1])
        return tiers.borrow(recording)

    def _first(self, sent: Keyed, remarks: list[str]) -> Recording | None:
        lookup = self._lookup
        store, semantic = lookup.tiers.tier(sent.key), lookup.tiers.semantic(sent.key)
        threshold = semantic.threshold if semantic else self._options.semantic
        if threshold is None or (prompt := _prompt(sent, self._options)) is None:
            return None
        index = semantic.index if semantic else self._index(store)
        with index.lock:
            if not semantic and self._matcher is self._options.matcher:
                index.use(self._matcher)  # a fixture may make a new one for each test
            self._read_by_options(index)
            if store is not lookup.file and id(index) not in self._caught_up:
                self._caught_up.add(id(index))
                index.catch_up(store)
            for key, score in index.ranked(prompt):
                if not score >= threshold:
                    remarks.append(
                        f"The most similar prompt scores {_shown(score)}, under the threshold {threshold}."
                    )
                    return None
                if (recording := lookup.tiers.get(key)) is None:
                    index.remove(key)
                elif lookup.is_fresh(recording):
                    self._matched[sent.key] = key, self._note(sent, index.calls[key], score)
                    return recording
        remarks.append(
            "No recording is similar: only message text may differ, and for the shipped matchers "
            "not its numbers, names or negations."
        )
        if not access.can_list(store):
            remarks.append(
                f"{type(store).__name__} has no keys(), so only what this process saved is compared."
            )
        return None

    def _note(self, sent: Keyed, recording: Recording, score: float) -> str:
        keying = self._lookup.keying
        stored = keying.stored(recording)
        found = list(islice(diagnosis.changes(stored, sent, self._options), _SHOWN + 1)) if stored else []
        lines = [f"Similar match, score {_shown(score)}, in {self._test or diagnosis.shown_path(self._path)}"]
        for difference in found[:_SHOWN]:
            before, after = diagnosis.scrubbed(difference, keying.redactor().text).lines()
            lines += [f"  {text.one_line(difference.path)}:", f"    - {before}", f"    + {after}"]
        return "\n".join(lines + ["  and in more places."] * (len(found) > _SHOWN))
