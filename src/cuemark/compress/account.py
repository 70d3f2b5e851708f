"""One provider's part of the ledger, and the rules by which it protects a request.

- `provider_cache_mark` holds the provider's mark. It only rises, until it has been idle too long.
- `provider_cache_prefix` holds what is known of single prefixes, by hash: the provider's counts for
  a request, and the form in which `project` sent a message. It holds no text. Its `cache_read` is all that
  the cache held afterwards, read or written.
- Usage that answers no known request is unbound, and is kept under the empty hash. The first conversation
  that it protects takes it over.
- Nothing is protected that the provider cannot have seen.
"""

from __future__ import annotations

import sqlite3
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cuemark.compress.prefix_hashes import PrefixHashes
from cuemark.llm.conversation.tokens import TokenEstimate
from cuemark.llm.conversation.values import Usage

TABLES = (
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
_BATCH = 500
_UNBOUND = ""
_FRESH = "provider_cache_prefix WHERE provider_id = ? AND last_used_at >= ?"
# The most tokens that a request can have: its messages at their densest, and what is sent outside them.
_MIN_BYTES_PER_TOKEN = 2
_MAX_TOOLS_AND_SYSTEM_TOKENS = 20_000


@dataclass(frozen=True, slots=True)
class Mark:
    """`last_used_at` is in milliseconds since 1970, and 0 for a provider that was never used."""

    mark_tokens: int = 0
    prefix_hash: str | None = None
    last_used_at: int = 0


class Protection(NamedTuple):
    """How much of a request the provider has cached."""

    tokens: int = 0
    estimate: TokenEstimate = TokenEstimate()
    seen_bytes: int = 0  # what follows has not been sent yet
    is_unbound: bool = False

    def covers(self, offset: int) -> bool:
        return offset < self.seen_bytes and self.estimate.is_before(offset, self.tokens)


class _AnsweredRequest(NamedTuple):
    """A request that the provider has answered. `cached_tokens` is 0 once it is stale."""

    prefix_hash: str
    offset: int
    input_tokens: int
    cached_tokens: int


class Account:
    """The ledger's rows for one provider, within one transaction."""

    def __init__(self, db: sqlite3.Connection, provider_id: str, now_ms: int, max_idle_ms: float) -> None:
        self._db = db
        self._id = provider_id
        self._now_ms = now_ms
        self._fresh_ms = now_ms - max_idle_ms

    def mark(self) -> Mark:
        query = "SELECT mark_tokens, prefix_hash, last_used_at FROM provider_cache_mark WHERE provider_id = ?"
        mark = Mark(*self._db.execute(query, (self._id,)).fetchone() or ())
        return mark if mark.last_used_at >= self._fresh_ms else Mark(last_used_at=mark.last_used_at)

    def _set_mark(self, tokens: int, prefix_hash: str | None) -> None:
        query = "INSERT OR REPLACE INTO provider_cache_mark VALUES (?, ?, ?, ?)"
        self._db.execute(query, (self._id, tokens, prefix_hash, self._now_ms))

    def cached_tokens(self, prefix_hash: str | None) -> int:
        """The most that is unbound or bound to `prefix_hash`. None stands for any hash."""
        mark = self.mark()
        fits = prefix_hash is None or mark.prefix_hash in (None, prefix_hash)
        query = f"SELECT max(cache_read) FROM {_FRESH}"
        values: tuple[object, ...] = (self._id, self._fresh_ms)
        if prefix_hash is not None:
            query, values = f"{query} AND prefix_hash IN (?, ?)", (*values, _UNBOUND, prefix_hash)
        [most] = self._db.execute(query, values).fetchone()
        return max(int(most or 0), int(mark.mark_tokens) if fits else 0)

    def _counted(self, prefixes: PrefixHashes) -> list[_AnsweredRequest]:
        offsets = dict(zip(prefixes.hashes, prefixes.offsets, strict=True))
        found = []
        for start in range(1, len(prefixes.hashes), _BATCH):
            batch = prefixes.hashes[start : start + _BATCH]
            rows = self._db.execute(
                "SELECT prefix_hash, input_tokens, cache_read * (last_used_at >= ?) "
                "FROM provider_cache_prefix "
                f"WHERE provider_id = ? AND prefix_hash IN ({','.join('?' * len(batch))})",
                (self._fresh_ms, self._id, *batch),
            )
            for at, sent, cached in rows:
                if sent or cached:
                    found.append(_AnsweredRequest(at, offsets[at], sent or 0, cached or 0))
        return found

    def use(self, prefixes: PrefixHashes, answered: int = 0) -> Protection:
        """How much of a request is cached. Asking counts as a use, so that those tokens do not go stale.

        The model has answered the request's first `answered` bytes.
        """
        counted, mark = self._counted(prefixes), self.mark()
        # Conversations share a provider's one mark, so each also keeps what is cached of its own.
        tokens, at = max(((one.cached_tokens, one.prefix_hash) for one in counted), default=(0, _UNBOUND))
        if tokens:
            self._note(at, None, tokens)
        if mark.mark_tokens and mark.prefix_hash in (None, *prefixes.hashes):
            self._set_mark(mark.mark_tokens, mark.prefix_hash)
            tokens = max(tokens, mark.mark_tokens if mark.prefix_hash else 0)
        estimate = TokenEstimate((one.offset, one.input_tokens) for one in counted if one.input_tokens)
        seen_bytes = max([answered, *(one.offset for one in counted)])
        unbound = self.cached_tokens(_UNBOUND)
        if tokens < unbound <= seen_bytes / _MIN_BYTES_PER_TOKEN + _MAX_TOOLS_AND_SYSTEM_TOKENS:
            return Protection(unbound, estimate, seen_bytes, is_unbound=True)
        return Protection(tokens, estimate, seen_bytes)

    def bind(self, prefix_hash: str) -> None:
        """Move the cached tokens of usage that answered no known request to this prefix.

        From then on they protect this conversation, and no other.
        """
        self._note(prefix_hash, None, self.cached_tokens(_UNBOUND))
        query = "DELETE FROM provider_cache_prefix WHERE provider_id = ? AND prefix_hash = ?"
        self._db.execute(query, (self._id, _UNBOUND))
        if (mark := self.mark()).mark_tokens and mark.prefix_hash is None:
            self._set_mark(mark.mark_tokens, prefix_hash)

    def apply(self, usage: Usage, prefixes: PrefixHashes | None, prefix_hash: str | None = None) -> None:
        """Take in the usage that answered the request with these prefixes."""
        read, written = max(0, usage.cache_read or 0), max(0, usage.cache_write or 0)
        cached = read + written
        if prefixes and len(prefixes.hashes) > 1 and (usage.input_tokens or cached):
            # Without an input count, the request held at least what was cached.
            sent = usage.input_tokens or max(cached, TokenEstimate().tokens(prefixes.offsets[-1]))
            self._note(prefixes.hashes[-1], sent, cached)
            estimate = self.use(prefixes).estimate
            if read and prefix_hash is None:
                covered = bisect_right(prefixes.offsets, read, key=estimate.tokens) - 1
                prefix_hash = prefixes.hashes[max(1, covered)]
        elif prefix_hash is not None and written:
            self._note(prefix_hash, None, cached)
        elif prefix_hash is None and not self._is_known(usage.input_tokens, cached):
            self._note(_UNBOUND, None, cached)
        mark = self.mark()
        if read < mark.mark_tokens or (read == mark.mark_tokens and prefix_hash is None):
            read, prefix_hash = mark.mark_tokens, mark.prefix_hash
        if read or usage.cache_read is not None:
            self._set_mark(read, prefix_hash)

    def _is_known(self, input_tokens: int | None, cached: int) -> bool:
        """An app may apply the usage that the `ledger` fixture has already taken in."""
        query = f"SELECT 1 FROM {_FRESH} AND input_tokens = ? AND cache_read = ?"
        return bool(self._db.execute(query, (self._id, self._fresh_ms, input_tokens, cached)).fetchone())

    def _note(self, prefix_hash: str, input_tokens: int | None, cached: int) -> None:
        """What is cached of a prefix only rises, until it is stale."""
        self._db.execute(
            "INSERT INTO provider_cache_prefix VALUES (?, ?, ?, ?, NULL, ?) "
            "ON CONFLICT (provider_id, prefix_hash) DO UPDATE SET "
            "input_tokens = coalesce(excluded.input_tokens, input_tokens), "
            "cache_read = max(excluded.cache_read, coalesce(cache_read, 0) * (last_used_at >= ?)), "
            "last_used_at = excluded.last_used_at",
            (self._id, prefix_hash, input_tokens, cached, self._now_ms, self._fresh_ms),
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
            "CASE WHEN cache_read THEN 0 ELSE excluded.last_used_at END) "
            "WHERE min_output_chars IS NOT excluded.min_output_chars OR last_used_at < ?",
            [(self._id, *pair, self._now_ms, self._now_ms - _DAY_MS) for pair in thresholds.items()],
        )
        query = "DELETE FROM provider_cache_prefix WHERE last_used_at < ?"
        self._db.execute(query, (min(self._fresh_ms, self._now_ms - _KEEP_PREFIXES_MS),))
