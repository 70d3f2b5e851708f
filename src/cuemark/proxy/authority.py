"""The throwaway CA. Its key never leaves memory, and only what is handed a `bundle` trusts it."""

from __future__ import annotations

import atexit
import os
import shutil
import ssl
import tempfile
import threading
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import trustme

_lock = threading.RLock()


@cache
def _authority() -> trustme.CA:
    import trustme

    return trustme.CA(organization_name="cuemark")


@cache
def _folder() -> str:
    folder, process = tempfile.mkdtemp(prefix="cuemark-ca-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # and not a fork of it
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def usual_roots() -> str:
    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()


def certificate() -> bytes:
    with _lock:
        return _authority().cert_pem.bytes()


@cache
def _written(roots: str, version: float | None) -> str:
    descriptor, path = tempfile.mkstemp(".pem", dir=_folder())
    with open(descriptor, "wb") as file:
        file.write(certificate() + b"\n" + (b"" if version is None else Path(roots).read_bytes()))
    return path


def bundle(roots: str | None) -> str:
    """The path of a file with our certificate and those in the file `roots`, or else the usual ones."""
    roots = os.path.abspath(roots or usual_roots())
    with _lock:
        return _written(roots, os.path.getmtime(roots) if os.path.isfile(roots) else None)


@lru_cache(maxsize=256)
def context_for(host: str, *, is_trusted: bool = True) -> ssl.SSLContext:
    """What a server of that name would answer with."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1", "h2"])  # h2 only so that we can say that it is not served
    with _lock:
        (_authority() if is_trusted else _authority.__wrapped__()).issue_cert(host).configure_cert(context)
    return context
