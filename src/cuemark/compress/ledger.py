"""How much of its prompt each provider has confirmed as cached, in SQLite.

Every change is one write transaction, so threads and processes lose no update.
"""

from __future__ import annotations

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self

from cuemark.compress.account import TABLES, Account, Mark
from cuemark.compress.prefix_hashes import HashedMessage, PrefixHashes
from cuemark.compress.usage_objects import as_usage
from cuemark.llm.conversation.values import Usage
from cuemark.llm.recent import Recent

if TYPE_CHECKING:
    from cuemark.llm.calls import Call

log = logging.getLogger("cuemark.prompt_cache")

_PROJECTION_WAIT_S = 1.0  # a request is waiting
_UPDATE_WAIT_S = 30.0
# The request that this thread or task last projected: its ledger's id, its provider, and its hashes
# until it is answered. Conversations that run at once must not take each other's usage.
_sent_here: ContextVar[tuple[int, str, list[PrefixHashes]] | None] = ContextVar("cuemark_sent", default=None)


def is_busy(error: Exception) -> bool:
    return isinstance(error, sqlite3.OperationalError) and "locked" in str(error)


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
        self._recently_sent: Recent[tuple[str, str], int | None] = Recent(65_536)
        try:
            with self._account("", write=False, hurry=True):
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
        with self._account(provider_id, write=False) as account:
            return account.mark()

    def get_projection_mark(self, provider_id: str, prefix_hash: str | None = None) -> int:
        """The tokens that were read or written: 0 if they are stale, have another hash, or cannot be read."""
        try:
            with self._account(provider_id, write=False, hurry=True) as account:
                return account.cached_tokens(prefix_hash)
        except Exception as error:
            self._log_failure(error)
            return 0

    def is_mark_stale(self, provider_id: str, max_idle_ms: float | None = None) -> bool:
        """Whether the provider has a mark that has been idle for longer than `max_idle_ms`."""
        used_ms = self.get_mark(provider_id).last_used_at
        limit_ms = self.max_idle_ms if max_idle_ms is None else max_idle_ms
        return bool(used_ms) and self._now_ms() - used_ms > limit_ms

    def apply_usage(self, provider_id: str, usage: object, *, prefix_hash: str | None = None) -> Mark:
        """Raise the mark to the tokens that `usage` read from the cache, and return it."""
        counts = as_usage(usage)
        if counts == Usage():
            return self.get_mark(provider_id)
        with self._account(provider_id) as account:
            account.apply(counts, self._take_sent(provider_id), prefix_hash)
            return account.mark()

    def observe(self, call: Call) -> None:
        """Apply the usage of a call that has ended, under its provider's name. Never raises."""
        from cuemark.llm.calls import layout_of  # production code has no calls

        try:
            usage, layout = call.usage, layout_of(call)
            if layout is None or usage == Usage():
                return
            histories = (
                s.value for s in layout.sections if s.kind == "history" and isinstance(s.value, list)
            )
            prefixes = PrefixHashes.of(
                HashedMessage.of(message) for history in histories for message in history
            )
            with self._account(call.provider) as account:
                self._take_sent(call.provider)
                account.apply(usage, prefixes)
        except Exception as error:
            self._log_failure(error)

    def _await_usage(self, provider_id: str, prefixes: PrefixHashes) -> None:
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

    def _log_failure(self, error: Exception) -> None:
        outcome = "is busy" if is_busy(error) else "failed, so the mark counts as 0"
        log.warning("The cache mark ledger %s %s: %s", self.path, outcome, error)

    def _now_ms(self) -> int:
        return int((self._clock or time.time)() * 1000)

    @contextmanager
    def _account(self, provider_id: str, *, write: bool = True, hurry: bool = False) -> Iterator[Account]:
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
            for statement in TABLES:
                db.execute(statement)
        except sqlite3.Error:
            db.close()
            raise
        return db
