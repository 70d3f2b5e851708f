"""The recordings that one cassette can reach, and how many of each it has used.

Streams go to one store and plain responses to another. Either may be the cassette's own file.
"""

from __future__ import annotations

import os
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cuemark import real_clock
from cuemark.llm.keys.keys import STREAM
from cuemark.matching.config.options import Options
from cuemark.matching.keying import Keyed, Keying
from cuemark.matching.lock import CassetteLock, UnlockedStore
from cuemark.secrets import parameter_ids
from cuemark.storage.base import Kept, Store, Wrapping, parse_slot, slot
from cuemark.storage.file_view import FileView
from cuemark.wire.messages import Recording

if TYPE_CHECKING:
    from cuemark.storage.journal import Journal

T = TypeVar("T")

_MAX_SAMPLE = 500

# Gives the likeliest of the orphaned cassettes that the function accepts. A renamed test has left one.
FormerFileSearch = Callable[[Callable[[FileView], bool]], Path | None]


class Candidate(NamedTuple):
    """A stored recording, with its request keyed by today's options."""

    recording: Recording
    keyed: Keyed


def _every_answer(store: Store, keys: Sequence[str]) -> Iterator[tuple[str, Recording]]:
    for occurrence in count(1):
        held = store.peek([slot(key, occurrence) for key in keys])
        if not (keys := [parse_slot(name)[0] for name in held]):
            return
        yield from zip(keys, held.values(), strict=True)


class _Unused:
    def __init__(self, answers: Sequence[Recording]) -> None:
        self._all = OrderedDict((id(answer), answer) for answer in answers)
        self._by_sender: dict[str, OrderedDict[int, Recording]] = defaultdict(OrderedDict)
        for answer in answers:
            self._by_sender[answer.context.sender][id(answer)] = answer

    def next_for(self, sender: str) -> Recording | None:
        return next(iter((self._by_sender.get(sender) or self._all).values()), None)

    def remove(self, answer: Recording) -> None:
        self._all.pop(id(answer), None)
        self._by_sender[answer.context.sender].pop(id(answer), None)


def age_s(recording: Recording) -> float:
    """Infinite if the recording does not say when it was made."""
    moment = real_clock.moment(recording.recorded_at)
    return real_clock.wall() - moment.timestamp() if moment else float("inf")


def _user(path: Path, test: str, root: str) -> str:
    """A name for a cassette that is the same in every checkout."""
    if test:
        return f"{test} {path.name}"
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _orphan_with(find: FormerFileSearch, keying: Keying, key: str, used: dict[str, int]) -> Path | None:
    """The orphan with an answer to `key`, and if there is a choice, with all the calls so far too."""

    def keys_of(recording: Recording) -> set[str]:
        return {recording.key, (keying.stored(recording) or recording).key}

    def holds(file: FileView, wanted: Counter[str]) -> bool:
        return wanted <= Counter(
            key for keys in file.derived(("keys", keying.rules), keys_of) for key in keys
        )

    due = Counter({key: used.get(key, 0) + 1})
    return find(lambda file: holds(file, due | Counter(used))) or find(lambda file: holds(file, due))


class Recordings:
    """What was recorded after `since` belongs to the same run, so `all` neither repeats nor drops it."""

    def __init__(
        self, path: Path, test: str, options: Options, keying: Keying, since: float | None, lock: CassetteLock
    ) -> None:
        self.path, self.test, self.options, self.keying, self.since = path, test, options, keying, since
        self.lock = lock
        self.used: dict[str, int] = {}  # how often each key has been sent
        self.counted: list[str] = []  # those keys, in order
        self.served: list[Recording | None] = []
        self.taken_over: set[Recording] = set()  # by changed requests
        self._unused: dict[str, _Unused] = {}  # only for keys whose answers are taken out of order
        self.file: FileView | None = None
        self._candidates: dict[int, list[Candidate]] = {}
        self._labels: dict[Hashable, Collection[Any]] = {}
        self._stored_as: dict[tuple[int, bool], dict[str, list[str]]] = {}
        self._is_rekeyed = False
        self._find_former: FormerFileSearch | None = None
        self.borrowed: Path | None = None  # the cassette of a former name that answers in place of the file
        self.on_saved: Callable[[Sequence[Kept]], None] | None = None  # told of the new recordings
        plain, streams = options.store or (None, None)
        self._plain = self._open(plain)
        self._streams = self._plain if streams is plain else self._open(streams)
        self.test = self.file.test if self.file else test

    def _open(self, given: object) -> Store:
        if given is not None:
            from cuemark.storage.caches import adapt

            cache = given.cache if isinstance(given, Wrapping) else given
            store = adapt(cache, self._name_in_stores)
            return store if isinstance(store, FileView) else UnlockedStore(store, self.lock)
        mode = self.options.record
        self.file = FileView(self.path, test=self.test, resolves=mode == "all", merges=mode == "accept")
        # Hiding a name that the file lists changes the file, which `compare` must not.
        may_hide = self.options.writes or (self.options.saves and not self.file.stored_keys())
        if may_hide and parameter_ids.has_secret(self.file.test, self.options.redact):
            self.file.hide_test()
        return self.file

    @property
    def stores(self) -> list[Store]:
        return [self._plain] if self._plain is self._streams else [self._plain, self._streams]

    @cached_property
    def unsaved(self) -> Journal:
        from cuemark.storage.journal import Journal

        is_worker = "PYTEST_XDIST_WORKER" in os.environ
        journal = Journal(self.path, self.test, self.since if is_worker else None)
        journal.take_over_version_1(lambda recording: (self.keying.stored(recording) or recording).key)
        return journal

    def store_for(self, key: str) -> Store:
        return self._streams if key.startswith(STREAM) else self._plain

    def is_in_file(self, key: str) -> bool:
        return self.store_for(key) is self.file

    def user_of(self, key: str) -> str:
        """This cassette's name among the users of the store that has `key`."""
        return self.file.test if self.file and self.is_in_file(key) else self._name_in_stores()

    def _name_in_stores(self) -> str:
        return _user(self.path, parameter_ids.scrubbed(self.test, self.options.redact), self.keying.root)

    def occurrence(self, key: str) -> int:
        """Which answer to `key` is due: the nth time that a request is sent, it gets the nth."""
        return self.used.get(key, 0) + 1

    def answers(self, key: str, occurrence: int = 1) -> Iterator[Recording]:
        """The stored answers to `key`, from the one for this occurrence on."""
        while recording := self.store_for(key).get(key, occurrence):
            yield recording
            occurrence += 1

    def due(self, key: str, sender: str = "") -> Recording | None:
        """The next answer to `key`. Equal requests may come in another order, so a sender's own is first."""
        if self._find_former and self.options.saves:
            self._borrow_for(key)
        while key not in self._unused:
            first = self.store_for(key).get(key, occurrence := self.occurrence(key))
            if first is None or first.context.sender == sender or first.context.format == 1:
                return first
            answers = [first, *self.answers(key, occurrence + 1)]
            if occurrence == self.occurrence(key):
                self._unused.setdefault(key, _Unused(answers))
        return self._unused[key].next_for(sender)

    def may_be_renamed(self, find: FormerFileSearch) -> None:
        """For a cassette that does not exist. A recording run then takes answers from an orphaned one."""
        self._find_former = find
        shows_moment = self.options.saves and self.options.clock == "recorded"
        if shows_moment and self.file and (likeliest := find(lambda _: True)):
            self.file.borrow(likeliest)  # only for its moment, which the first request may hold

    def former(self, key: str) -> Path | None:
        """The orphaned cassette that has the next answer to `key`."""
        if not self._find_former or not self.is_in_file(key):
            return None
        used = dict(self.used)
        with self.lock.released():
            return _orphan_with(self._find_former, self.keying, key, used)

    def expect_socket(self) -> None:
        """A WebSocket's turns are matched as it goes, so the orphan is chosen by its name."""
        if self._find_former and self.options.saves and not self.borrowed:
            self._borrow(self._find_former(lambda file: any(one.response.turn for one in file.own())))

    def _borrow_for(self, key: str) -> None:
        if self.file and not (self.borrowed and len(self.file.answers(key)) >= self.occurrence(key)):
            self._borrow(self.former(key))

    def _borrow(self, path: Path | None) -> None:
        if self.file and (path or (self.file.exists and not self.borrowed)):
            self.file.borrow(path or self.path)
            self.borrowed, self._is_rekeyed = path, False
            self._unused, self._candidates = {}, {}
            self.rekey()

    def count(self, key: str, recording: Recording | None) -> None:
        """Note that a request was sent, so that its repeat gets the next answer."""
        self.used[key] = self.occurrence(key)
        self.counted.append(key)
        self.served.append(recording)
        if recording and key in self._unused:
            self._unused[key].remove(recording)

    def unused(self) -> list[Candidate]:
        """The test's own calls in the file that have answered nothing yet."""
        spent = self.taken_over.union(self.served)
        self.rekey()
        left = [recording for recording in self.own() if recording not in spent]
        return [Candidate(one, keyed) for one in left if (keyed := self.keyed(one))]

    def own(self) -> list[Recording]:
        """The test's calls in its cassette file. Another store cannot list them in order."""
        return self.file.own() if self.file else []

    def is_fresh(self, recording: Recording) -> bool:
        if recording.context.accepted and self.options.fills_gaps:
            return False
        ttl, key = self.options.ttl, recording.key
        return not ttl or age_s(recording) <= ttl or self.store_for(key).applies_ttl(key)

    def is_of_this_run(self, recording: Recording) -> bool:
        return self.since is not None and age_s(recording) <= real_clock.wall() - self.since

    def candidates(self, store: Store) -> list[Candidate]:
        """All of the file. Of another store, the cassette's own recordings, or else all if they are few."""
        if id(store) not in self._candidates:
            if store is self.file:
                found = self._of_file(self.file)
            else:
                names = store.first_slots()
                names = store.own_keys(names) or (names if len(names) <= _MAX_SAMPLE else [])
                held = sorted(store.peek(names).values(), key=lambda recording: recording.recorded_at or "")
                found = list(map(self._candidate, held))
            self._candidates[id(store)] = list(filter(None, found))
        return self._candidates[id(store)]

    def labels(self, store: Store, label_of: Callable[[Candidate], T | None]) -> Collection[T]:
        """The different labels of the candidates. Tests that share a file label each call once."""
        if store is self.file:
            found, name = self._of_file(self.file), (label_of, self.keying.rules)
            return self.file.labels(name, lambda at: label_of(one) if (one := found[at]) else None)
        if (name := (label_of, id(store))) not in self._labels:
            self._labels[name] = dict.fromkeys(filter(None, map(label_of, self.candidates(store))))
        return self._labels[name]

    def _candidate(self, recording: Recording) -> Candidate | None:
        keyed = self.keying.stored(recording)
        return Candidate(recording, keyed) if keyed else None

    def _of_file(self, file: FileView) -> Sequence[Candidate | None]:
        """Tests that share a file and their rules key each of its calls once between them."""
        return file.derived(("candidate", self.keying.rules), self._candidate)

    def _keys_of(self, one: Candidate) -> set[str]:
        """The key that an earlier cuemark stored may be another request's today."""
        recording = one.recording
        is_ours = recording.provider and recording.context.format != 1
        if one.keyed.key != recording.key and is_ours and self.keying.at_home(one.keyed) != recording.key:
            return {one.keyed.key}
        return {one.keyed.key, recording.key}

    def rekey(self) -> None:
        """Find the file's calls by the keys that they have today."""
        if self.file and not self._is_rekeyed:
            found = self._of_file(self.file)
            self.file.rekey(self.keying.rules, lambda at: self._keys_of(one) if (one := found[at]) else None)
            self._is_rekeyed = True
            for at, served in enumerate(self.served):
                if served and served.key == self.counted[at] and self.is_in_file(served.key):
                    self._count_again(at, served)

    def _count_again(self, at: int, served: Recording) -> None:
        """A call that was found by its bytes was counted under its stored key."""
        if (today := self.keyed(served)) and served.key not in self._keys_of(Candidate(served, today)):
            self.used[served.key] -= 1
            self.used[today.key], self.counted[at] = self.occurrence(today.key), today.key
            self._unused.pop(served.key, None)

    def is_for(self, recording: Recording, key: str) -> bool:
        """Whether a recording that a store has under `key` still has that key."""
        one = None if self.is_in_file(key) else self._candidate(recording)
        return one is None or key in self._keys_of(one)

    def _answers_in(self, store: Store, *, is_thorough: bool) -> Iterator[tuple[str, Recording]]:
        keys = store.first_slots() if is_thorough else [one.recording.key for one in self.candidates(store)]
        for start in range(0, len(keys), _MAX_SAMPLE):
            yield from _every_answer(store, keys[start : start + _MAX_SAMPLE])
        for key in store.own_keys(keys):  # this cassette's answer may not be the latest
            yield from ((key, recording) for recording in self.answers(key))

    def stored_as(self, key: str, *, is_thorough: bool) -> list[str]:
        """The keys under which a store has recordings whose key is `key` today."""
        store = self.store_for(key)
        if (name := (id(store), is_thorough)) not in self._stored_as:
            found: dict[str, list[str]] = {}
            for stored, recording in self._answers_in(store, is_thorough=is_thorough):
                found.setdefault((self.keying.stored(recording) or recording).key, []).append(stored)
            self._stored_as[name] = found
        return self._stored_as[name].get(key, [])

    def keyed(self, recording: Recording) -> Keyed | None:
        if self.file and self._is_rekeyed and (index := self.file.position(recording)) is not None:
            return one.keyed if (one := self._of_file(self.file)[index]) else None
        return self.keying.stored(recording)

    def save(self, kept: Sequence[Kept], dropped: Sequence[Recording]) -> None:
        for store in self.stores:
            share = [one for one in kept if self.store_for(one.slot) is store]
            gone = [recording for recording in dropped if self.store_for(recording.key) is store]
            if share or gone or (store is self.file and self.file.disputed is not None):
                store.commit(share, gone, self.options.ttl)
        if self.on_saved:
            with self.lock.released():
                self.on_saved([one for one in kept if one.is_new])
