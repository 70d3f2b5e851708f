"""The proxy variables of C and Rust code, while a cassette is open.

`os.putenv` sets what such code reads and leaves `os.environ` alone. So Python's clients do not see ours,
and `os.environ` always says what the user wants, for the proxy's own calls and for the undoing.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

from cuemark.patching import Patches, class_from
from cuemark.proxy import forward

_ROOTS = ("SSL_CERT_FILE", "CURL_CA_BUNDLE")
_lock = threading.RLock()
_holders = 0
_ours: dict[str, str] = {}
_is_trust_wanted = False  # making the CA is slow, so it waits for a sign of a native client


def _users(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


@cache
def _bundle(own: str) -> str:
    from cuemark.proxy import authority

    return authority.bundle(own)


def _apply() -> None:
    url = f"http://127.0.0.1:{forward.port()}"
    _ours.update(http_proxy=url, https_proxy=url, HTTP_PROXY=url, HTTPS_PROXY=url, no_proxy="", NO_PROXY="")
    # gRPC reads these first, and takes an empty one for no proxy.
    _ours["grpc_proxy"] = _users("grpc_proxy", "https_proxy", "http_proxy")
    if _ours["grpc_proxy"]:
        _ours["no_grpc_proxy"] = _users("no_grpc_proxy", "no_proxy")
    if _is_trust_wanted:
        _ours.update({name: _bundle(_users(name, *_ROOTS)) for name in _ROOTS})
    for name, value in _ours.items():
        os.putenv(name, value)


def _restore() -> None:
    for name in _ours:
        if (value := os.environ.get(name)) is None:
            os.unsetenv(name)
        else:
            os.putenv(name, value)
    _ours.clear()


def _written(write: Any, environ: object, args: Any, kwargs: Any) -> None:
    write(*args, **kwargs)
    if _holders:
        with _lock:
            if os.fsdecode(args[0]) in _ours:
                _apply()


def hold() -> None:
    """Until a matching `release`."""
    global _holders
    with _lock:
        _holders += 1
        if _holders == 1:
            with suppress(OSError):  # a sandbox with no network
                _apply()


def release() -> None:
    global _holders
    with _lock:
        _holders -= 1
        if not _holders:
            _restore()


def are_set() -> bool:
    return bool(_ours)


def add_trust() -> None:
    """From here on, the variables name the CA too."""
    global _is_trust_wanted
    with _lock:
        _is_trust_wanted = True
        if _ours:
            _apply()


forward.on_first_client.append(add_trust)


def _spawn(spawn: Any, module: None, args: Any, kwargs: Any) -> Any:
    with _lock:
        if not _ours:
            return spawn(*args, **kwargs)
        _restore()
        try:
            return spawn(*args, **kwargs)
        finally:
            _apply()


def install_os(module: ModuleType, patches: Patches) -> None:
    """`os.environ` has no hooks. Its class is private, and tested with Python 3.11 to 3.15."""
    patches.wrap(module._Environ, "__setitem__", _written)
    patches.wrap(module._Environ, "__delitem__", _written)


def install_multiprocessing(util: ModuleType, patches: Patches) -> None:
    """A spawned process would find our variables in its `os.environ`, and take them for the user's."""
    patches.wrap(util, "spawnv_passfds", _spawn)


def install_ssl(ssl: ModuleType, patches: Patches) -> None:
    """OpenSSL reads SSL_CERT_FILE too, and Python's contexts must not come to trust the CA."""

    def load_defaults(original: Any, context: object, args: Any, kwargs: Any) -> None:
        with _lock:
            if "SSL_CERT_FILE" not in _ours:
                return original(*args, **kwargs)  # type: ignore[no-any-return]
        paths = ssl.get_default_verify_paths()
        for place in ((paths.cafile, None), (None, paths.capath)):
            with suppress(OSError, TypeError):  # OpenSSL skips one that is absent or broken
                class_from("_ssl", ssl.SSLContext).load_verify_locations(context, *place)

    patches.wrap(class_from("ssl", ssl.SSLContext), "set_default_verify_paths", load_defaults)
