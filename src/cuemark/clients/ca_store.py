"""Not loading the CA store for a client that may never connect.

Parsing it takes tens of milliseconds for each new client, which is most of a replayed test. In a
cassette, and anywhere in a pytest run, the bundle of the system, of certifi or of botocore is loaded
only when its context is first used. Were that step ever missed, the client would trust less, never
more. Any other file loads at once. So does each under `record="all"`, where it would count as latency.
"""

from __future__ import annotations

import os
import ssl
import sys
import threading
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import c_environment
from cuemark.matching.config.options import Options
from cuemark.patching import Patches, class_from

# The first two are below every public way to start a handshake. Tested with Python 3.11 and 3.15.
_USES = ("_wrap_socket", "_wrap_bio", "get_ca_certs", "cert_store_stats")
_PENDING = "cuemark_pending_bundles"
_OpenSSL = class_from("_ssl", ssl.SSLContext)
_SYSTEM = ssl.get_default_verify_paths()
# A Python that brings its own OpenSSL may not know where the system has its bundle.
_SYSTEM_BUNDLES = (
    _SYSTEM.openssl_cafile,
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_ON_THIS_SYSTEM = frozenset(
    name for path in _SYSTEM_BUNDLES if os.path.isfile(path) for name in (path, os.path.realpath(path))
)
runs: list[Options] = []  # the last decides for clients that are made outside any cassette


def _is_stock(cafile: str) -> bool:
    """It does not touch the disk, since clients are made on event loops."""
    packages = (sys.modules.get(name) for name in ("certifi", "botocore"))
    folders = (os.path.dirname(p.__file__) for p in packages if p and p.__file__)
    return cafile in _ON_THIS_SYSTEM or any(cafile == os.path.join(one, "cacert.pem") for one in folders)


def _can_wait(cafile: object) -> bool:
    if not isinstance(cafile, str | os.PathLike):
        return False
    deciding = [session.options for session in ownership.owner().sessions] or runs[-1:]
    if all(options.record == "all" for options in deciding):
        return False
    return _is_stock(os.fspath(cafile))


def _use(context: ssl.SSLContext, lock: threading.Lock, name: str, *args: Any, **kwargs: Any) -> Any:
    with lock:  # this context's own: no thread may shake hands with half of its store
        for load in vars(context).get(_PENDING, ()):
            load(context)
        for attribute in (_PENDING, *_USES):
            vars(context).pop(attribute, None)
    return getattr(context, name)(*args, **kwargs)


def _defer(context: ssl.SSLContext, load: object) -> None:
    """The context itself holds what is left to do, so that outlasts our patches."""
    vars(context).setdefault(_PENDING, []).append(load)
    lock = threading.Lock()
    vars(context).update({name: partial(_use, context, lock, name) for name in _USES})


def _load_locations(original: Any, context: ssl.SSLContext, args: Any, kwargs: Any) -> None:
    given = dict(zip(("cafile", "capath", "cadata"), args, strict=False)) | kwargs
    cafile = given.pop("cafile", None)
    if _can_wait(cafile):
        if any(value is not None for value in given.values()):  # a folder is only searched on demand
            original(**given)
        _defer(context, partial(_OpenSSL.load_verify_locations, cafile=cafile))
    else:
        original(*args, **kwargs)


def _load_defaults(original: Any, context: ssl.SSLContext, args: Any, kwargs: Any) -> None:
    cafile = os.environ.get(_SYSTEM.openssl_cafile_env, _SYSTEM.openssl_cafile)
    capath = os.environ.get(_SYSTEM.openssl_capath_env, _SYSTEM.openssl_capath)
    if _can_wait(cafile):
        _defer(context, partial(_OpenSSL.load_verify_locations, cafile=cafile, capath=capath or None))
    elif c_environment.has_changed("SSL_CERT_FILE"):
        # OpenSSL would read our value, and Python's contexts must not come to trust the proxy's CA.
        paths = ssl.get_default_verify_paths()
        for place in ((paths.cafile, None), (None, paths.capath)):
            with suppress(OSError, TypeError):  # OpenSSL skips one that is absent or broken
                _OpenSSL.load_verify_locations(context, *place)
    else:
        original(*args, **kwargs)


def install(module: ModuleType, patches: Patches) -> None:
    context_class = class_from("ssl", module.SSLContext)
    patches.wrap(context_class, "load_verify_locations", _load_locations)
    patches.wrap(context_class, "set_default_verify_paths", _load_defaults)
