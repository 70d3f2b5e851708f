"""Recordings in Redis, shared among processes and machines.

Two tests that record the same request get different answers, and their next requests quote those.
So a slot can hold several answers, and each test finds its own. `<prefix>:call:<slot>` is a hash:

    answer:<id>    a recording: an entry of the cassette file, with the format's version
    test:<name>    the id of the answer that this test used when it last recorded
    latest         the id of the answer for everyone else

An answer goes when nothing points to it. A run saves in one script, so nobody sees half of it.
Changing any of this is a format version.
"""

from __future__ import annotations

import hashlib
import math
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from types import TracebackType
from typing import Any
from urllib.parse import parse_qsl, urlencode

import orjson

from cuemark.errors import CassetteError
from cuemark.storage.base import Kept, Stats, Store, parse_slot, slot
from cuemark.storage.caches import BuiltInCache, Storable, limit, storable
from cuemark.storage.fileformat import call as entry
from cuemark.storage.fileformat.document import VERSION
from cuemark.wire.messages import Recording

SCHEMES = ("redis://", "rediss://", "unix://")
_OWN_SETTINGS = ("prefix", "ttl")
_CONNECT_TIMEOUT_S = 3
_READ_TIMEOUT_S = 10
_FORM = "redis://[user:password@]host:port/database, with any / ? # @ or [ in the password percent-encoded"
# Where a password holds one of / ? #, its start would be read as the host and the port.
_URL = re.compile(r"(rediss?://[^/?#]+(/\d*)?|unix://[^/?#]*/[^?#@]+)(\?[^#@]*)?")
_BATCH = 2000

_SAVE = """
local own, ttl = ARGV[1], tonumber(ARGV[2])
for i, key in ipairs(KEYS) do
    local id, answer, is_new = ARGV[3 * i], ARGV[3 * i + 1], ARGV[3 * i + 2] == '1'
    local left = redis.call('PTTL', key)
    redis.call('HSET', key, 'answer:' .. id, answer, own, id)
    redis.call(is_new and 'HSET' or 'HSETNX', key, 'latest', id)

    local fields, used, is_shared = redis.call('HKEYS', key), {}, false
    for _, field in ipairs(fields) do
        if field:sub(1, 7) ~= 'answer:' then
            used['answer:' .. redis.call('HGET', key, field)] = true
            is_shared = is_shared or (field ~= own and field ~= 'latest')
        end
    end
    for _, field in ipairs(fields) do
        if field:sub(1, 7) == 'answer:' and not used[field] then redis.call('HDEL', key, field) end
    end

    -- Replaying does not prolong a recording, and one test's ttl does not cut short another's answer.
    if is_new or left == -2 then
        if ttl == 0 then
            redis.call('PERSIST', key)
        elseif not is_shared or (left >= 0 and left < ttl) then
            redis.call('PEXPIRE', key, ARGV[2])
        end
    end
end
"""


def _packed(recording: Recording) -> bytes:
    return orjson.dumps({"cuemark": VERSION} | entry.encode(recording))


def _id(recording: Recording) -> bytes:
    digest = hashlib.sha256(f"{recording.recorded_at} {recording.response.status} ".encode())
    digest.update(recording.response.body)
    return digest.hexdigest()[:24].encode()


class RedisConnection:
    """`with connection as client` gives the redis-py client, and turns its failures into `CassetteError`.

    The URL may hold a password, so no message and no traceback shows it.
    """

    def __init__(self, url: str) -> None:
        __tracebackhide__ = True
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise CassetteError("RedisCache needs redis-py: pip install 'cuemark[redis]'") from None
        try:
            if not _URL.fullmatch(url := url.strip()):
                raise ValueError
            base, _, query = url.partition("?")
            given = dict(parse_qsl(query))
            self.settings = {name: given.pop(name) for name in _OWN_SETTINGS if name in given}
            self._client: Any = redis.Redis.from_url(
                f"{base}?{urlencode(given)}",
                socket_connect_timeout=_CONNECT_TIMEOUT_S,
                socket_timeout=_READ_TIMEOUT_S,
                # Once, for a pooled connection that the server has closed.
                retry=Retry(NoBackoff(), 1, (redis.ConnectionError,)),
            )
            pool = self._client.connection_pool
            pool.connection_kwargs["decode_responses"] = False
            pool.connection_class(**pool.connection_kwargs)  # checks the settings, and does not connect
        except (AttributeError, TypeError, ValueError, redis.RedisError):
            raise ValueError(
                f"The Redis URL is not of the form {_FORM}, or has a setting that redis-py does not know."
            ) from None
        where = pool.connection_kwargs
        server = where.get("path") or f"{where.get('host', 'localhost')}:{where.get('port', 6379)}"
        self.place = f"{server}/{where.get('db', 0)}"
        self._password = where.get("password")
        self._failures = (redis.RedisError, OSError)
        weakref.finalize(self, pool.disconnect)

    def __enter__(self) -> Any:
        return self._client

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        if isinstance(error, self._failures):
            # A server that does not know a command repeats its arguments.
            cause = str(error).replace(self._password, "REDACTED") if self._password else str(error)
            raise CassetteError(
                f"Cannot use the Redis store at {self.place}: {cause.rstrip('.')[:300]}. "
                "Check the server and the URL."
            ) from None

    def close(self) -> None:
        self._client.connection_pool.disconnect()


class RedisCache(BuiltInCache):
    """A `Cache` and a `StreamCache` under `prefix` in the Redis database at `url`.

    `ttl` is the seconds to keep a recording, unless `set` gives its own, and 0 is forever. The URL's
    query may give `prefix`, `ttl` and redis-py's settings. Nothing connects until the first use.
    """

    kind = "redis"

    def __init__(self, url: str, *, prefix: str = "", ttl: float = 0) -> None:
        __tracebackhide__ = True
        self._link = RedisConnection(url)
        given = self._link.settings
        self._start = f"{prefix or given.get('prefix', 'cuemark')}:call:"
        if not re.fullmatch(r"\d+(\.\d+)?", given.get("ttl", "0")):
            raise ValueError("The ttl in the Redis URL must be a number of seconds.")
        self._ttl = limit("ttl", ttl) or float(given.get("ttl", 0))
        self._hits = self._misses = 0
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<RedisCache {self._link.place}>"

    def _store_for(self, user: Callable[[], str]) -> Store:
        return RedisView(self, user())

    def _count(self, is_hit: bool) -> None:
        with self._lock:
            self._hits += is_hit
            self._misses += not is_hit

    def _ttl_ms(self, ttl: float) -> int:
        return math.ceil(min(limit("ttl", ttl) or self._ttl, 1e11) * 1000)

    def get(self, key: str) -> Recording | None:
        return RedisView(self, "").get(*parse_slot(key))

    def set(self, key: str, response: Storable, ttl: float = 0) -> None:
        """Make this the one answer in the slot, for every test."""
        recording, ttl_ms = storable(key, response), self._ttl_ms(ttl)
        name, id = self._start + key, _id(recording)
        with self._link as redis, redis.pipeline() as change:
            change.delete(name).hset(name, mapping={"latest": id, b"answer:" + id: _packed(recording)})
            if ttl_ms:
                change.pexpire(name, ttl_ms)
            change.execute()

    def delete(self, key: str) -> None:
        with self._link as redis:
            redis.unlink(self._start + key)

    def clear(self) -> None:
        """Delete the recordings under this prefix, and nothing else in the database."""
        names = [self._start + key for key in self.keys()]
        with self._link as redis:
            for at in range(0, len(names), _BATCH):
                redis.unlink(*names[at : at + _BATCH])

    def keys(self) -> list[str]:
        """The keys of all its recordings."""
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._start) + "*"
        with self._link as redis:
            names = set(redis.scan_iter(match=pattern, count=_BATCH, _type="hash"))
        return sorted(name.decode(errors="replace").removeprefix(self._start) for name in names)

    @property
    def stats(self) -> Stats:
        """This object's hits and misses, and the number and size of all recordings under the prefix."""
        names = [self._start + key for key in self.keys()]
        with self._link as redis, redis.pipeline(transaction=False) as batch:
            for name in names:
                batch.hkeys(name)
            for name, fields in zip(names, batch.execute(), strict=True):
                for field in fields:
                    if field.startswith(b"answer:"):
                        batch.hstrlen(name, field)
            sizes = batch.execute()
        return Stats(self._hits, self._misses, len(sizes), sum(sizes))

    def ping(self) -> None:
        """Raise `CassetteError` unless the server answers."""
        with self._link as redis:
            redis.ping()

    def close(self) -> None:
        """Close the connections. The next use opens one again."""
        self._link.close()


class RedisView:
    """The `Store` of one test or cassette, which `user` names."""

    can_list = True

    def __init__(self, cache: RedisCache, user: str) -> None:
        self.cache, self._link, self._start = cache, cache._link, cache._start
        self._own = b"test:" + user.encode(errors="backslashreplace")

    def _unpacked(self, key: str, data: bytes) -> Recording:
        where = f"{self._start}{key} in the Redis store at {self._link.place}"
        try:
            stored = orjson.loads(data)
            if stored["cuemark"] not in (1, VERSION):
                raise CassetteError(
                    f"{where} has format version {stored['cuemark']!r}, and this cuemark reads up to "
                    f"{VERSION}. Upgrade cuemark."
                )
            return entry.decode({"format": stored["cuemark"]} | stored)
        except entry.MALFORMED:
            raise CassetteError(
                f'{where} is damaged. Delete it, or record it again with record="all".'
            ) from None

    def get(self, key: str, occurrence: int = 1) -> Recording | None:
        """The answer that this test last saved, or failing that the latest."""
        key = slot(key, occurrence)
        name, data = self._start + key, None
        with self._link as redis:
            for _ in range(5):  # the answer may be replaced between the two commands
                own, latest = redis.hmget(name, [self._own, "latest"])
                if not (own or latest) or (data := redis.hget(name, b"answer:" + (own or latest))):
                    break
        self.cache._count(data is not None)
        return None if data is None else self._unpacked(key, data)

    def commit(self, kept: Sequence[Kept], dropped: Sequence[Recording], ttl: float) -> None:
        """In one change, make these the answers of this test."""
        names, ids = [self._start + one.slot for one in kept], [_id(one.recording) for one in kept]
        excuses = [one.excuse.among(one.recording.excuses) for one in kept]
        if (
            not any(one.is_new for one in kept)
            and excuses == [one.recording.excuses for one in kept]
            and self._fields((name, self._own) for name in names) == ids
        ):
            return
        arguments: list[bytes | int] = [self._own, self.cache._ttl_ms(ttl)]
        for one, id, notes in zip(kept, ids, excuses, strict=True):
            arguments += [id, _packed(replace(one.recording, excuses=notes)), int(one.is_new)]
        with self._link as redis:
            redis.eval(_SAVE, len(names), *names, *arguments)

    def own_keys(self, keys: Sequence[str]) -> list[str]:
        """Those of `keys` for which this test has saved an answer."""
        ids = self._fields((self._start + key, self._own) for key in keys)
        return [key for key, id in zip(keys, ids, strict=True) if id]

    def _fields(self, places: Iterable[tuple[str, bytes]]) -> list[bytes | None]:
        with self._link as redis, redis.pipeline(transaction=False) as batch:
            for name, field in places:
                batch.hget(name, field)
            return list(batch.execute())

    def peek(self, keys: Iterable[str]) -> dict[str, Recording]:
        """The latest recordings of `keys`, less any that cannot be read. This counts as no look-up."""
        keys = list(keys)
        names = [self._start + key for key in keys]
        ids = self._fields((name, b"latest") for name in names)
        answers = self._fields((name, b"answer:" + (id or b"")) for name, id in zip(names, ids, strict=True))
        found: dict[str, Recording] = {}
        for key, data in zip(keys, answers, strict=True):
            with suppress(CassetteError):
                found |= {key: self._unpacked(key, data)} if data else {}
        return found

    def may_be_own(self, recording: Recording) -> bool:
        return bool(self.own_keys([recording.key]))

    def first_slots(self) -> list[str]:
        names = self.cache.keys()
        return [name for name in names if parse_slot(name)[1] == 1]

    def applies_ttl(self, key: str) -> bool:
        return False

    def ping(self) -> None:
        self.cache.ping()
