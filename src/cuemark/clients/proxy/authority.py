"""The throwaway CA. Its key never leaves memory, and only what is handed a `bundle` trusts it."""

from __future__ import annotations

import atexit
import os
import re
import shutil
import ssl
import tempfile
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import trustme

_CERTIFICATE = re.compile(rb"-----BEGIN ([A-Z\d ]*CERTIFICATE)-----.*?-----END \1-----", re.S)
_SUBJECT_HASH = "418436cd"  # of the CA's name, as `openssl x509 -subject_hash` gives it
_made: list[trustme.CA] = []  # threads may race to make one, and the first counts


def _new_authority() -> trustme.CA:
    import trustme

    return trustme.CA(organization_name="cuemark", organization_unit_name="proxy")


def _authority() -> trustme.CA:
    if not _made:
        _made.append(_new_authority())
    return _made[0]


@cache
def folder() -> str:
    path, process = tempfile.mkdtemp(prefix="cuemark-ca-"), os.getpid()
    os.chmod(path, 0o755)  # a child may run as another user

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # and not a fork of it
            shutil.rmtree(path, ignore_errors=True)

    return path


def usual_roots() -> str:
    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()


def certificate() -> bytes:
    return _authority().cert_pem.bytes()


@cache
def folder_of_roots() -> str:
    """A folder with our certificate, which a client trusts besides its own file of roots."""
    path = Path(folder(), f"{_SUBJECT_HASH}.0")
    path.write_bytes(certificate())
    path.chmod(0o644)
    return folder()


@cache
def _written(roots: str, version: float | None) -> str:
    # Everyone may read the copy, and the file may also hold a private key.
    found = _CERTIFICATE.finditer(b"" if version is None else Path(roots).read_bytes())
    descriptor, path = tempfile.mkstemp(".pem", dir=folder())
    with open(descriptor, "wb") as file:
        file.write(b"\n".join([certificate(), *(one[0] for one in found), b""]))
    os.chmod(path, 0o644)
    return path


def bundle(roots: str | None) -> str:
    """The path of a file with our certificate and those in the file `roots`, or else the usual ones."""
    roots = os.path.abspath(roots or usual_roots())
    return _written(roots, os.path.getmtime(roots) if os.path.isfile(roots) else None)


@lru_cache(maxsize=256)
def context_for(host: str, *, is_trusted: bool = True) -> ssl.SSLContext:
    """What a server of that name would answer with."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1", "h2"])  # h2 only so that we can say that it is not served
    (_authority() if is_trusted else _new_authority()).issue_cert(host).configure_cert(context)
    return context
