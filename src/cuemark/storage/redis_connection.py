"""The connection to Redis. Its URL may hold a password, so no message and no traceback shows it."""

from __future__ import annotations

import re
import weakref
from types import TracebackType
from typing import Any
from urllib.parse import parse_qsl, urlencode

from cuemark.errors import CassetteError

SCHEMES = ("redis://", "rediss://", "unix://")
_OWN_SETTINGS = ("prefix", "ttl")
_CONNECT_TIMEOUT_S = 3
_READ_TIMEOUT_S = 10
_FORM = "redis://[user:password@]host:port/database, with any / ? # @ or [ in the password percent-encoded"
# Where a password holds one of / ? #, its start would be read as the host and the port.
_URL = re.compile(r"(rediss?://[^/?#]+(/\d*)?|unix://[^/?#]*/[^?#@]+)(\?[^#@]*)?")


class RedisConnection:
    """`with link as client` gives the redis-py client, and turns its failures into `CassetteError`."""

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
