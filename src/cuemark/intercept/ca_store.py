"""Not loading the CA store for a client that may never connect.

Parsing it takes tens of milliseconds for each new client, which is most of a replayed test. During
a replay, a large bundle is read but parsed only when its context is first used, so a client that
later goes live trusts just what it would have. Were that step ever missed, it would trust nothing.
"""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from cuemark.intercept import active

_LARGE_BYTES = 50_000  # a smaller file is quick, and is the user's own, whose errors should show at once
_PENDING = "cuemark_pending_bundles"
_lock = threading.Lock()


@lru_cache(maxsize=8)
def _snapshot(path: str, identity: tuple[int, ...]) -> bytes:
    return Path(path).read_bytes()


def _large_bundle(cafile: Any) -> bytes | None:
    if not cafile or not any(cassette.options.record != "all" for cassette in active.innermost()):
        return None
    try:
        stat = os.stat(cafile)
        if stat.st_size < _LARGE_BYTES:
            return None
        return _snapshot(os.fsdecode(cafile), (stat.st_ino, stat.st_size, stat.st_mtime_ns))
    except OSError:
        return None


def install(ssl: Any) -> None:
    # truststore and the like put a subclass under the name `ssl.SSLContext`.
    context_class = next(cls for cls in ssl.SSLContext.__mro__ if cls.__module__ == "ssl")
    load, load_defaults = context_class.load_verify_locations, context_class.set_default_verify_paths

    def load_verify_locations(self: Any, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        if bundle := _large_bundle(cafile):
            vars(self).setdefault(_PENDING, []).append(bundle)
            cafile = None
        if not bundle or capath or cadata:
            load(self, cafile, capath, cadata)

    def set_default_verify_paths(self: Any) -> None:
        paths = ssl.get_default_verify_paths() if active.innermost() else None
        # A list of folders in SSL_CERT_DIR is something only OpenSSL's own call understands.
        if (
            paths
            and os.pathsep not in os.environ.get(paths.openssl_capath_env, "")
            and _large_bundle(paths.cafile)
        ):
            load_verify_locations(self, paths.cafile, paths.capath)
        else:
            load_defaults(self)

    def settle(context: Any) -> None:
        with _lock:
            for bundle in vars(context).get(_PENDING, ()):
                with tempfile.TemporaryDirectory() as folder:  # only a file may hold comments and CRLs
                    Path(folder, "bundle.pem").write_bytes(bundle)
                    load(context, Path(folder, "bundle.pem"))
            vars(context).pop(_PENDING, None)

    def settling(original: Callable[..., Any]) -> Callable[..., Any]:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            if _PENDING in vars(self):
                settle(self)
            return original(self, *args, **kwargs)

        return method

    # `_wrap_socket` and `_wrap_bio` are below every public way to start a handshake.
    for name in ("_wrap_socket", "_wrap_bio", "get_ca_certs", "cert_store_stats"):
        setattr(context_class, name, settling(getattr(context_class, name)))
    context_class.load_verify_locations = load_verify_locations
    context_class.set_default_verify_paths = set_default_verify_paths
