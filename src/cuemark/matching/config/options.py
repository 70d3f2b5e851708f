"""The options of a cassette, and the check that turns what a user wrote into each."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Protocol, get_args

from cuemark.errors import CassetteError, OptionError
from cuemark.llm.endpoints import ProviderNames
from cuemark.llm.keys.volatile import Volatile
from cuemark.secrets.names import squash
from cuemark.secrets.roles import Rules
from cuemark.storage.base import Cache, StreamCache, Wrapping
from cuemark.wire.messages import Request, Response
from cuemark.wire.text import did_you_mean

RecordMode = Literal["none", "missing", "all", "accept", "verify", "compare"]
ReplayMode = Literal["burst", "paced", "fast-forward", "virtual"]
_STORES = "'file', 'memory', a Redis URL such as 'redis://localhost:6379/0', a Cache or a StreamCache"


class VcrHooks(Protocol):
    """What a suite's hooks leave of a call. They raise `CassetteError` if it must not be stored."""

    def request(self, sent: Request) -> Request: ...
    def response(self, sent: Request, live: Response) -> Response: ...


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options in force for one cassette, from every place that can set them."""

    record: RecordMode = "none"
    replay: ReplayMode = "burst"
    ff_divisor: float = 4
    tenant: str | Callable[[Request], str] = field(default="", repr=False)
    providers: ProviderNames = ()
    volatile: Volatile | None = None
    include_hosts: tuple[str, ...] = ()
    exclude_hosts: tuple[str, ...] = ()
    redact: Rules = field(default_factory=Rules, repr=False)
    key_headers: tuple[str, ...] = ()
    keep_headers: tuple[str, ...] = ()
    ttl: float = 0
    max_frames: int = 1_000_000
    max_bytes: int = 256 * 1024 * 1024
    clock: Literal["real", "recorded"] = "real"
    semantic: float | None = None
    matcher: Any = None
    store: tuple[Any, ...] = ()  # empty, or one for plain responses and one for streams; None is the file
    drop_unused: bool | None = None
    prefix_stable: bool = False
    allow_breaks: frozenset[str] = frozenset()
    placeholders: Literal["test", "run", "off"] = "test"
    unmarked: Literal["fail", "live"] = "fail"
    vcr_marker: bool = False
    vcr_hooks: VcrHooks | None = field(default=None, repr=False)  # set by the plugin, not by users

    @property
    def is_offline(self) -> bool:
        return self.record in ("none", "accept")

    @property
    def saves(self) -> bool:
        """Whether it prepares a save. `compare` does, so that `missing` finds its answers, but makes none."""
        return self.record in ("missing", "all", "accept", "compare")

    @property
    def writes(self) -> bool:
        return self.saves and self.record != "compare"

    @property
    def fills_gaps(self) -> bool:
        """Whether a call with no good recording is answered from the journal, or else live."""
        return self.record in ("missing", "compare")

    def tenant_of(self, request: Request) -> str:
        tenant = self.tenant if isinstance(self.tenant, str) else self.tenant(request)
        if not isinstance(tenant, str):
            raise CassetteError(f"The `tenant` function returned {type(tenant).__name__}, not a string.")
        return tenant


def _choice(*choices: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if value not in choices:
            raise ValueError(
                f"{value!r} is not one of {', '.join(map(repr, choices))}.{did_you_mean(str(value), choices)}"
            )
        return value

    return check


def _number(accept: Callable[[float], bool], wanted: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if type(value) not in (int, float) or not accept(value):
            raise ValueError(f"{value!r} is not {wanted}.")
        return value

    return check


def _flag(value: Any) -> bool:
    if type(value) is not bool:
        raise ValueError(f"{value!r} is not true or false.")
    return value


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)


def _names(value: Any) -> tuple[str, ...]:
    if not all(isinstance(item, str) and item for item in _several(value)):
        raise ValueError(f"{value!r} is not a string or a list of strings.")
    return tuple(item.lower() for item in _several(value))


def _hosts(value: Any) -> tuple[str, ...]:
    for host in (hosts := _names(value)):
        if "/" in host:
            raise ValueError(f"{host!r} is not a host, such as 'api.example.com' or '*.example.com:8443'.")
    return hosts


def _kinds(value: Any) -> frozenset[str]:
    from cuemark.prompt_cache.expected import checked_kinds

    return checked_kinds(_several(value))


def _tenant(value: Any) -> Any:
    if not isinstance(value, str) and not callable(value):
        raise ValueError(f"it must be a string or a function of the request, not {type(value).__name__}.")
    return value


def _providers(value: Any) -> ProviderNames:
    if not isinstance(value, Mapping):
        raise ValueError("it must map base URLs to names, as in {'https://llm.example.com/v1': 'gateway'}.")
    pairs = []
    for pair in value.items():
        url, name = pair if "://" in str(pair[0]) else pair[::-1]
        if not isinstance(name, str) or not isinstance(url, str) or not re.match(r"https?://[^/]", url):
            raise ValueError(f"{pair!r} is not a base URL with a name.")
        pairs.append((url, name))
    return tuple(sorted(pairs, key=lambda pair: -len(pair[0])))


def _redact(value: Any) -> Rules:
    """A mapping by kind, a pattern, a function, or a list of those."""
    kinds: dict[str, list[Any]] = {"headers": [], "fields": [], "values": [], "patterns": [], "function": []}
    for item in _several(value):
        if isinstance(item, Mapping):
            for kind, given in item.items():
                kinds[_choice(*kinds)(kind)] += _several(given)
        elif isinstance(item, str):
            raise ValueError(
                "say what each string is, as in {'headers': [...], 'fields': [...], "
                "'values': [...], 'patterns': [...]}."
            )
        else:
            kinds["patterns" if isinstance(item, re.Pattern) else "function"].append(item)
    if not all(map(callable, kinds["function"])):
        raise ValueError(
            "it must be a mapping, a compiled pattern, a function from text to text, or a list of those."
        )
    for item in (*kinds["values"], *kinds["patterns"]):
        text = item.pattern if isinstance(item, re.Pattern) else item
        if not isinstance(text, str) or not text:
            raise ValueError("each value and each pattern must be a string that is not empty.")
    return Rules(
        frozenset(_names(kinds["headers"])),
        frozenset(map(squash, _names(kinds["fields"]))),
        (*kinds["values"], *map(re.compile, kinds["patterns"])),
        tuple(kinds["function"]),
    )


@cache
def _named_store(name: str) -> Any:
    """One store for each name in a process, so that cassettes share its contents and its connections."""
    __tracebackhide__ = True
    from cuemark.storage.memory import MemoryCache
    from cuemark.storage.redis_ import SCHEMES, RedisCache

    if name == "memory":
        return MemoryCache()
    if not name.strip().startswith(SCHEMES):
        raise ValueError(f"it must be {_STORES}.")  # a mistyped URL may hold a password
    try:
        return RedisCache(name)
    except CassetteError as error:
        raise ValueError(str(error)) from None


def _tiers_of(store: Any) -> tuple[bool, bool]:
    """Whether `store` can hold plain responses, and whether streams."""
    if store is None:
        return True, True
    if isinstance(store, Wrapping):
        return _tiers_of(store.cache)
    if isinstance(store, type):
        raise ValueError(f"{store.__name__} is a class. Give an instance of it.")
    can = isinstance(store, Cache), isinstance(store, StreamCache)
    if not any(can):
        raise ValueError(
            f"{type(store).__name__} is neither a Cache (get, set, delete, clear) "
            "nor a StreamCache (get_stream, set_stream, delete_stream)."
        )
    return can


def _stores(value: Any) -> tuple[Any, ...]:
    """The stores of plain responses and of streams, in which None is the cassette file. Empty if both are."""
    __tracebackhide__ = True
    given = list(value) if isinstance(value, list | tuple) else [value]
    if len(given) > 2:
        raise ValueError(f"it takes one store, or two (plain responses, then streams), not {len(given)}.")
    for at, store in enumerate(given):
        if isinstance(store, str):
            given[at] = None if store == "file" else _named_store(store)
    can = list(map(_tiers_of, given))
    if len(given) == 1:
        given = [given[0] if able else None for able in can[0]]
    elif given and not (can[0][0] and can[1][1]):
        if not (can[1][0] and can[0][1]):
            raise ValueError("of two stores, one must be a Cache and the other a StreamCache.")
        given.reverse()
    return tuple(given) if any(store is not None for store in given) else ()


def checked_matcher(value: Any) -> Any:
    """A checked matcher, or the name of one. Nothing is loaded yet."""
    if isinstance(value, str):
        if value != "lexical" and value.partition(":")[0] != "embedding":
            raise ValueError(
                f"{value!r} is not 'lexical', 'embedding' or 'embedding:<folder or model name>'."
            )
    elif value is not None and (
        isinstance(value, type) or not all(hasattr(value, name) for name in ("match", "index", "remove"))
    ):
        raise ValueError("it must be 'lexical', 'embedding', or an object with match, index and remove.")
    return value


_AT_LEAST_0 = _number(lambda value: value >= 0, "a number of 0 or more")
_FRACTION = _number(lambda value: 0 <= value <= 1, "a threshold from 0 to 1")
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "record": _choice(*get_args(RecordMode)),
    "replay": _choice(*get_args(ReplayMode)),
    "ff_divisor": _number(lambda value: value > 0, "a number above 0"),
    "tenant": _tenant,
    "providers": _providers,
    "volatile": lambda value: Volatile(_several(value)) if value else None,
    "include_hosts": _hosts,
    "exclude_hosts": _hosts,
    "redact": _redact,
    "key_headers": _names,
    "keep_headers": _names,
    "ttl": _AT_LEAST_0,
    "max_frames": _AT_LEAST_0,
    "max_bytes": _AT_LEAST_0,
    "clock": _choice("real", "recorded"),
    "semantic": lambda value: None if value is None or value is False else _FRACTION(value),
    "matcher": checked_matcher,
    "store": _stores,
    "drop_unused": _flag,
    "prefix_stable": _flag,
    "allow_breaks": _kinds,
    "placeholders": _choice("test", "run", "off"),
    "unmarked": _choice("fail", "live"),
    "vcr_marker": _flag,
}
DEFAULTS = Options()


def check(given: Mapping[str, Any], source: str) -> dict[str, Any]:
    """`given` as `Options` holds it. `source` says where it was written, for the error."""
    __tracebackhide__ = True
    if not isinstance(given, Mapping):
        raise OptionError(f"{source} must give a dict of options, not {type(given).__name__}.")
    checked = {}
    for name, value in given.items():
        if name not in _CHECKS:
            raise OptionError(f"Unknown option {name!r} in {source}.{did_you_mean(str(name), _CHECKS)}")
        try:
            checked[name] = _CHECKS[name](value)
        except (ValueError, re.error) as error:
            raise OptionError(f"Bad option {name!r} in {source}: {error}") from None
    return checked


def combine(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """One layer from checked layers, of which the last wins. Only `redact` and `allow_breaks` add up."""
    merged: dict[str, Any] = {}
    for layer in layers:
        if "redact" in layer and "redact" in merged:
            old, new = merged["redact"], layer["redact"]
            both = Rules(
                old.headers | new.headers,
                old.fields | new.fields,
                old.values + new.values,
                old.functions + new.functions,
            )
            layer = {**layer, "redact": both}
        if "allow_breaks" in layer and "allow_breaks" in merged:
            layer = {**layer, "allow_breaks": merged["allow_breaks"] | layer["allow_breaks"]}
        merged |= layer
    return merged
