"""The proxy variables of C and Rust code, while a cassette is open or this process is a cassette's child."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache, lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cuemark.clients.proxy import c_environment, forward
from cuemark.patching import Patches

if TYPE_CHECKING:
    from cuemark.clients.proxy.network import Network

_ROOTS = ("SSL_CERT_FILE", "CURL_CA_BUNDLE")
# gRPC takes an empty value for no proxy. Windows has no empty values, and gRPC ignores an unknown scheme.
_NO_GRPC_PROXY = "direct://" if os.name == "nt" else ""
_PROXIES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_NAMES = frozenset({*_PROXIES, "no_proxy", "NO_PROXY", "grpc_proxy", "no_grpc_proxy", *_ROOTS})
_edits = 0  # how often the user's own values of these may have changed
_holders: list[None] = []
_parents = ("", "")  # the proxy of the process that started this one, and a file with its CA
_is_trust_wanted = False  # making the CA is slow, so it waits for a sign of a native client


def _users(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _for_grpc() -> dict[str, str]:
    """gRPC reads these first. It has an adapter, and cannot use our proxy."""
    if own := _users("grpc_proxy", "https_proxy", "http_proxy"):
        return {"grpc_proxy": own, "no_grpc_proxy": _users("no_grpc_proxy", "no_proxy")}
    return {"grpc_proxy": _NO_GRPC_PROXY}


@cache
def _bundle(own: str) -> str:
    from cuemark.clients.proxy import authority

    return authority.bundle(own)


@lru_cache(maxsize=4)
def _plan(
    own_port: int | None, parents: tuple[str, str], is_trust_wanted: bool, edits: int
) -> tuple[c_environment.Changes, c_environment.Changes]:
    """Our values and the user's. Each cassette needs them twice, and they seldom change."""
    users = {name: os.environ.get(name) for name in _NAMES}
    proxy, roots = parents
    trust = dict.fromkeys(_ROOTS, roots) if roots else {}
    if own_port:
        proxy = forward.url(c_environment.TOKEN)
        trust = {name: _bundle(_users(name, *_ROOTS)) for name in _ROOTS} if is_trust_wanted else {}
    if not proxy:
        return {}, users
    return dict.fromkeys(_PROXIES, proxy) | {"no_proxy": "", "NO_PROXY": ""} | _for_grpc() | trust, users


def _refresh() -> None:
    """No lock is held while a port or a file is made. If another thread changed things, it goes again."""
    applied = None
    with suppress(OSError):  # a sandbox with no network
        while applied != (
            state := (forward.port() if _holders else None, _parents, _is_trust_wanted, _edits)
        ):
            c_environment.keep(*_plan(*state))
            applied = state


def hold() -> None:
    """Send native clients through this process's proxy, until a matching `release`."""
    _holders.append(None)
    _refresh()


def release() -> None:
    del _holders[:1]  # a fork may leave a block that its parent entered
    _refresh()


def use_parents(proxy: str, roots: str) -> None:
    """For a child, which so needs no port and no thread of its own. An empty `proxy` ends that."""
    global _parents
    _parents = proxy, roots
    _refresh()


def forget_all() -> None:
    """For a forked process, whose cassettes are only copies of its parent's."""
    _holders.clear()


def proxy_url(network: Network, url: str = "") -> str | None:
    """For a client that is told its proxy with each call. None if no cassette could want this one."""
    from cuemark.clients.proxy import tokens

    token = tokens.for_native_call(network, url)
    return token and forward.url(token)


def are_set() -> bool:
    return c_environment.has_changed("https_proxy")


def add_trust() -> None:
    """From here on, the variables name the CA too."""
    global _is_trust_wanted
    _is_trust_wanted = True
    _refresh()


forward.on_first_client.append(add_trust)


def _written(write: Any, environ: object, args: Any, kwargs: Any) -> None:
    global _edits
    write(*args, **kwargs)
    name = os.fsdecode(args[0])
    if is_ours := name in _NAMES or name.upper() in _NAMES:  # Windows ignores the case
        _edits += 1
    if is_ours or c_environment.has_changed(name):
        _refresh()


def install_os(module: ModuleType, patches: Patches) -> None:
    """`os.environ` has no hooks. Its class is private, and tested with Python 3.11 to 3.15."""
    global _edits
    _edits += 1  # none was seen while there were no patches
    patches.wrap(module._Environ, "__setitem__", _written)
    patches.wrap(module._Environ, "__delitem__", _written)
