"""How much of its prompt each provider has confirmed as cached, in SQLite.

- `provider_cache_mark` holds each provider's mark. It only rises, until it has been idle too long.
- `provider_cache_prefix` holds what is known of single prefixes, by hash: the provider's counts for
  a request, and the form in which `project` sent a message. It holds no text.
- Every change is one write transaction, so threads and processes lose no update.
"""

from __future__ import annotations

import logging
import os
import re
import sqlite3
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any, Self

from cuemark.prompt_cache.project.prefix_hashes import Link, PrefixHashes
from cuemark.prompt_cache.recent import Recent
from cuemark.prompt_cache.token_estimate import TokenEstimate
from cuemark.providers.base import Usage, count
from cuemark.providers.calls import Call
from cuemark.providers.endpoints import APIS

log = logging.getLogger("cuemark.prompt_cache")

_MIGRATION = (
    """CREATE TABLE IF NOT EXISTS provider_cache_mark (
        provider_id TEXT PRIMARY KEY,
        mark_tokens INTEGER NOT NULL DEFAULT 0,
        prefix_hash TEXT,
        last_used_at INTEGER NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS provider_cache_mark_last_used_at ON provider_cache_mark (last_used_at)",
    """CREATE TABLE IF NOT EXISTS provider_cache_prefix (
        provider_id TEXT NOT NULL,
        prefix_hash TEXT NOT NULL,
        input_tokens INTEGER,
        cache_read INTEGER,
        min_output_chars INTEGER,
        last_used_at INTEGER NOT NULL,
        PRIMARY KEY (provider_id, prefix_hash)) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS provider_cache_prefix_last_used_at ON provider_cache_prefix (last_used_at)",
)
_DAY_MS = 86_400_000
# Far longer than any cache lives: a signed thinking block needs its history as it was sent, however
# late the conversation resumes.
_KEEP_PREFIXES_MS = 90 * _DAY_MS
_PROJECTION_WAIT_S = 1.0  # a request is waiting
_UPDATE_WAIT_S = 30.0
_BATCH = 500
_SNAKE = re.compile(r"_(\w)")
# The request that this thread or task last projected: its ledger's id, its provider, and its hashes
# until it is answered. Conversations that run at once must not take each other's usage.
_sent_here: ContextVar[tuple[int, str, list[PrefixHashes]] | None] = ContextVar("cuemark_sent", default=None)


@dataclass(frozen=True, slots=True)
class Mark:
    """`last_used_at` is in milliseconds since 1970, and 0 for a provider that was never used."""

    mark_tokens: int = 0
    prefix_hash: str | None = None
    last_used_at: int = 0


def as_usage(usage: Any) -> Usage:
    """`usage`, which may also be the usage object of any SDK's response, or its JSON."""
    if usage is None or isinstance(usage, Usage):
        return usage or Usage()
    given = usage.model_dump(by_alias=True) if hasattr(usage, "model_dump") else usage
    if not isinstance(given, Mapping):
        raise TypeError(f"usage must be a cuemark.Usage or a response's usage, not {type(usage).__name__}.")
    gemini = given.get("usage_metadata") or given  # as its SDK dumps it, in snake case
    camel = {_SNAKE.sub(lambda found: found[1].upper(), str(name)): item for name, item in gemini.items()}
    event = {"usage": dict(given), "usageMetadata": camel, **given}  # `given` may be the whole response
    own = {**given, **(given.get("input_token_details") or {})}  # where LangChain has `cache_read`
    readings = [Usage(*(count(own, field.name) for field in fields(Usage)))]
    readings += [api.usage([event]) for api in APIS]
    return max(readings, key=lambda found: (found.cache_read is not None, found.input_tokens or 0))


class Account:
    """One provider's part of the ledger, inside one transaction."""

    def __init__(self, db: sqlite3.Connection, provider_id: str, now_ms: int, max_idle_ms: float) -> None:
        self._db = db
        self._id = provider_id
        self._now_ms = now_ms
        self._fresh_ms = now_ms - max_idle_ms

    def mark(self) -> Mark:
        query = "SELECT mark_tokens, prefix_hash, last_used_at FROM provider_cache_mark WHERE provider_id = ?"
        mark = Mark(*self._db.execute(query, (self._id,)).fetchone() or ())
        return mark if mark.last_used_at >= self._fresh_ms else Mark(last_used_at=mark.last_used_at)

    def measure(self, prefixes: PrefixHashes) -> tuple[int, TokenEstimate]:
        """The mark that applies to a request, and the provider's counts for its prefixes."""
        offsets = dict(zip(prefixes.hashes, prefixes.offsets, strict=True))
        rows: list[Any] = []
        for start in range(1, len(prefixes.hashes), _BATCH):
            batch = prefixes.hashes[start : start + _BATCH]
            rows += self._db.execute(
                "SELECT prefix_hash, input_tokens, cache_read, last_used_at FROM provider_cache_prefix "
                f"WHERE provider_id = ? AND prefix_hash IN ({','.join('?' * len(batch))})",
                (self._id, *batch),
            )
        mark = self.mark()
        # Conversations share a provider's one mark, so each also keeps what was read of its own.
        reads = [read for _, _, read, used_ms in rows if read and used_ms >= self._fresh_ms]
        if mark.prefix_hash is None or mark.prefix_hash in offsets:
            reads.append(mark.mark_tokens)
        return max(reads, default=0), TokenEstimate((offsets[row[0]], row[1]) for row in rows if row[1])

    def apply(self, usage: Usage, prefixes: PrefixHashes | None, prefix_hash: str | None = None) -> None:
        """Take in the usage that answered the request with these prefixes."""
        read = None if usage.cache_read is None else max(0, usage.cache_read)
        if prefixes and len(prefixes.hashes) > 1 and (usage.input_tokens or read):
            self._db.execute(
                "INSERT INTO provider_cache_prefix VALUES (?, ?, ?, ?, NULL, ?) "
                "ON CONFLICT (provider_id, prefix_hash) DO UPDATE SET "
                "input_tokens = excluded.input_tokens, cache_read = excluded.cache_read, "
                "last_used_at = excluded.last_used_at",
                (
                    self._id,
                    prefixes.hashes[-1],
                    usage.input_tokens or _at_least(prefixes, read),
                    read,
                    self._now_ms,
                ),
            )
            if read and prefix_hash is None:
                covered = bisect_right(prefixes.offsets, read, key=self.measure(prefixes)[1].tokens) - 1
                prefix_hash = prefixes.hashes[max(1, covered)]
        if read is None:
            return
        mark = self.mark()
        if read < mark.mark_tokens or (read == mark.mark_tokens and prefix_hash is None):
            read, prefix_hash = mark.mark_tokens, mark.prefix_hash
        self._db.execute(
            "INSERT OR REPLACE INTO provider_cache_mark VALUES (?, ?, ?, ?)",
            (self._id, read, prefix_hash, self._now_ms),
        )

    def sent_with(self, prefix_hash: str) -> int | None:
        """The threshold with which this prefix's last message was compressed; 0 if it was protected."""
        query = "SELECT min_output_chars FROM provider_cache_prefix WHERE provider_id = ? AND prefix_hash = ?"
        found: tuple[int | None] = self._db.execute(query, (self._id, prefix_hash)).fetchone() or (None,)
        return found[0]

    def record(self, thresholds: Mapping[str, int | None]) -> None:
        self._db.executemany(
            "INSERT INTO provider_cache_prefix VALUES (?, ?, NULL, NULL, ?, ?) "
            "ON CONFLICT (provider_id, prefix_hash) DO UPDATE SET "
            "min_output_chars = excluded.min_output_chars, last_used_at = max(last_used_at, "
            "CASE WHEN cache_read IS NULL THEN excluded.last_used_at ELSE 0 END) "
            "WHERE min_output_chars IS NOT excluded.min_output_chars OR last_used_at < ?",
            [(self._id, *pair, self._now_ms, self._now_ms - _DAY_MS) for pair in thresholds.items()],
        )
        query = "DELETE FROM provider_cache_prefix WHERE last_used_at < ?"
        self._db.execute(query, (min(self._fresh_ms, self._now_ms - _KEEP_PREFIXES_MS),))


def _at_least(prefixes: PrefixHashes, read: int | None) -> int:
    """An estimate for a missing input count. The request held at least what was read."""
    return max(read or 0, TokenEstimate().tokens(prefixes.offsets[-1]))


class CacheMarkLedger:
    """The marks of any number of providers. Threads can share a ledger, and processes its file.

    A mark resets once it has been idle for `max_idle_ms`. `clock` gives seconds since 1970.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = ":memory:",
        *,
        max_idle_ms: float = 3_600_000,
        clock: Callable[[], float] | None = None,
    ) -> None:
        if not max_idle_ms >= 0:
            raise ValueError(f"max_idle_ms must be 0 or more, not {max_idle_ms!r}.")
        self.path = os.fspath(path)
        self.max_idle_ms = max_idle_ms
        self._clock = clock
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._closed = False
        # For `project`: its last request to each provider, and what it sent in case the file fails.
        self._last_sent: Recent[str, list[PrefixHashes]] = Recent(256)
        self.recently_sent: Recent[tuple[str, str], int | None] = Recent(65_536)
        try:
            with self.account("", write=False, hurry=True):
                pass
        except sqlite3.Error as error:  # each use tries again, and those that may raise do
            log.warning("The cache mark ledger %s cannot be opened: %s", self.path, error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if getattr(self, "_db", None):
            self.close()

    def close(self) -> None:
        with self._lock:
            db, self._db, self._closed = self._db, None, True
            if db:
                db.close()

    def get_mark(self, provider_id: str) -> Mark:
        """The provider's mark, which is at 0 if it is unknown or stale."""
        with self.account(provider_id, write=False) as account:
            return account.mark()

    def get_projection_mark(self, provider_id: str, prefix_hash: str | None = None) -> int:
        """The tokens to leave alone: 0 if the mark is stale, has another hash, or cannot be read."""
        try:
            with self.account(provider_id, write=False, hurry=True) as account:
                mark = account.mark()
                fits = prefix_hash is None or mark.prefix_hash in (None, prefix_hash)
                return int(mark.mark_tokens) if fits else 0
        except Exception as error:
            self.log_failure(error)
            return 0

    def is_mark_stale(self, provider_id: str, max_idle_ms: float | None = None) -> bool:
        """Whether the provider has a mark that has been idle for longer than `max_idle_ms`."""
        used_ms = self.get_mark(provider_id).last_used_at
        limit_ms = self.max_idle_ms if max_idle_ms is None else max_idle_ms
        return bool(used_ms) and self._now_ms() - used_ms > limit_ms

    def apply_usage(self, provider_id: str, usage: Any, *, prefix_hash: str | None = None) -> Mark:
        """Raise the mark to the tokens that `usage` read from the cache, and return it."""
        counts = as_usage(usage)
        if counts == Usage():
            return self.get_mark(provider_id)
        with self.account(provider_id) as account:
            prefixes = self._take_sent(provider_id)
            # Without an input count, only a read that the last projection could hold is taken to answer it.
            if prefixes and not counts.input_tokens and 2 * (counts.cache_read or 0) > prefixes.offsets[-1]:
                prefixes = None
            account.apply(counts, prefixes, prefix_hash)
            return account.mark()

    def observe(self, call: Call) -> None:
        """Apply the usage of a call that has ended, under its provider's name. Never raises."""
        try:
            body, usage = call.request.json, call.usage
            api = call.endpoint.api
            layout = api.layout(body, call.provider, call.model or "") if isinstance(body, dict) else None
            if layout is None or usage == Usage():
                return
            histories = (
                s.value for s in layout.sections if s.kind == "history" and isinstance(s.value, list)
            )
            prefixes = PrefixHashes.of(Link.of(message) for history in histories for message in history)
            with self.account(call.provider) as account:
                self._take_sent(call.provider)
                account.apply(usage, prefixes)
        except Exception as error:
            self.log_failure(error)

    def await_usage(self, provider_id: str, prefixes: PrefixHashes) -> None:
        """Note the request that is being sent, so that `apply_usage` knows which one it answers."""
        waiting = [prefixes]
        self._last_sent.update({provider_id: waiting})
        _sent_here.set((id(self), provider_id, waiting))

    def _take_sent(self, provider_id: str) -> PrefixHashes | None:
        here = _sent_here.get()
        waiting = self._last_sent.get(provider_id)
        if waiting is not None and here and here[:2] == (id(self), provider_id):
            waiting = here[2]
        return waiting.pop() if waiting else None

    def log_failure(self, error: Exception) -> None:
        log.warning("The cache mark ledger %s failed, so the mark counts as 0: %s", self.path, error)

    def _now_ms(self) -> int:
        return int((self._clock or time.time)() * 1000)

    @contextmanager
    def account(self, provider_id: str, *, write: bool = True, hurry: bool = False) -> Iterator[Account]:
        """A transaction. With `hurry`, it soon gives up on a ledger that is locked."""
        wait_s = _PROJECTION_WAIT_S if hurry else _UPDATE_WAIT_S
        if not self._lock.acquire(timeout=wait_s):
            raise sqlite3.OperationalError("database is locked")
        try:
            db = self._db = self._db or self._connect(wait_s)
            db.execute(f"PRAGMA busy_timeout = {wait_s * 1000:.0f}")
            with db:
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield Account(db, provider_id, self._now_ms(), self.max_idle_ms)
        finally:
            self._lock.release()

    def _connect(self, wait_s: float) -> sqlite3.Connection:
        if self._closed:
            raise sqlite3.ProgrammingError("the ledger is closed")
        db = sqlite3.connect(self.path, timeout=wait_s, isolation_level=None, check_same_thread=False)
        try:
            for statement in _MIGRATION:
                db.execute(statement)
        except sqlite3.Error:
            db.close()
            raise
        return db
