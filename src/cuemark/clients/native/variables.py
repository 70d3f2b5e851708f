"""The proxy variables of C and Rust code, while a cassette is open or this process is a cassette's child."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

from cuemark.clients.proxy import c_environment, forward
from cuemark.patching import Patches, class_from

_ROOTS = ("SSL_CERT_FILE", "CURL_CA_BUNDLE")
# gRPC takes an empty value for no proxy. Windows has no empty values, and gRPC ignores an unknown scheme.
_NO_GRPC_PROXY = "direct://" if os.name == "nt" else ""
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


def _wanted() -> dict[str, str]:
    proxy, roots = _parents
    trust = dict.fromkeys(_ROOTS, roots) if roots else {}
    if _holders:
        proxy = forward.url(c_environment.TOKEN)
        trust = {name: _bundle(_users(name, *_ROOTS)) for name in _ROOTS} if _is_trust_wanted else {}
    if not proxy:
        return {}
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy)
    return proxies | {"no_proxy": "", "NO_PROXY": ""} | _for_grpc() | trust


def _refresh() -> None:
    """No lock is held while a port or a file is made. If another thread changed things, it goes again."""
    with suppress(OSError):  # a sandbox with no network
        wanted = _wanted()
        c_environment.keep(wanted)
        while wanted != (wanted := _wanted()):
            c_environment.keep(wanted)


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


def are_set() -> bool:
    return c_environment.has_changed("https_proxy")


def add_trust() -> None:
    """From here on, the variables name the CA too."""
    global _is_trust_wanted
    _is_trust_wanted = True
    _refresh()


forward.on_first_client.append(add_trust)


def _written(write: Any, environ: object, args: Any, kwargs: Any) -> None:
    write(*args, **kwargs)
    if c_environment.has_changed(os.fsdecode(args[0])):
        _refresh()


def install_os(module: ModuleType, patches: Patches) -> None:
    """`os.environ` has no hooks. Its class is private, and tested with Python 3.11 to 3.15."""
    patches.wrap(module._Environ, "__setitem__", _written)
    patches.wrap(module._Environ, "__delitem__", _written)


def install_ssl(ssl: ModuleType, patches: Patches) -> None:
    """OpenSSL reads SSL_CERT_FILE too, and Python's contexts must not come to trust the CA."""

    def load_defaults(original: Any, context: object, args: Any, kwargs: Any) -> None:
        if not c_environment.has_changed("SSL_CERT_FILE"):
            return original(*args, **kwargs)  # type: ignore[no-any-return]
        paths = ssl.get_default_verify_paths()
        for place in ((paths.cafile, None), (None, paths.capath)):
            with suppress(OSError, TypeError):  # OpenSSL skips one that is absent or broken
                class_from("_ssl", ssl.SSLContext).load_verify_locations(context, *place)

    patches.wrap(class_from("ssl", ssl.SSLContext), "set_default_verify_paths", load_defaults)
