"""Patching each library when the user imports it. A patch does nothing while no cassette is open."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from types import ModuleType

from wrapt import register_post_import_hook

from cuemark.errors import CassetteError
from cuemark.intercept import ownership
from cuemark.patching import Patches


@dataclass(frozen=True)
class _Library:
    library: str
    installer: str  # a module of ours, and its function that patches the library
    oldest: tuple[int, ...] = ()


_TARGETS = (
    _Library("threading", "intercept.workers.install_threads"),
    _Library("concurrent.futures.thread", "intercept.workers.install_executor"),
    _Library("multiprocessing.pool", "intercept.workers.install_thread_pool"),
    _Library("queue", "intercept.queues.install"),
    _Library("asyncio", "intercept.queues.install_asyncio"),
    _Library("asyncio", "intercept.workers.install_asyncio"),
    _Library("uvloop", "intercept.workers.install_uvloop"),
    _Library("trio", "intercept.workers.install_trio"),
    _Library("socket", "intercept.servers.install_socket"),
    _Library("gevent.socket", "intercept.servers.install_socket"),
    _Library("uvloop", "intercept.servers.install_uvloop"),
    _Library("os", "children.starting.install_os"),
    _Library("subprocess", "children.starting.install_subprocess"),
    _Library("gevent.subprocess", "children.starting.install_subprocess"),
    _Library("asyncio", "children.starting.install_asyncio"),
    _Library("uvloop", "children.starting.install_uvloop"),
    _Library("multiprocessing.process", "children.forks.install_process"),
    _Library("multiprocessing.pool", "children.forks.install_pool"),
    _Library("concurrent.futures", "children.forks.install_executor"),
    _Library("vcr.cassette", "intercept.outside.install_vcrpy"),
    _Library("httpx", "intercept.httpx_.install", (0, 27)),
    _Library("httpx2", "intercept.httpx_.install"),
    _Library("httpcore", "intercept.httpx_.install_pools"),
    _Library("httpcore2", "intercept.httpx_.install_pools"),
    _Library("httpx_curl_cffi", "intercept.httpx_.install_native"),
    _Library("pyreqwest.compatibility.httpx", "intercept.httpx_.install_native"),
    _Library("urllib3", "intercept.urllib3_.install", (1, 26)),
    _Library("urllib.request", "intercept.urllib_.install"),
    _Library("http.client", "intercept.http_connection.install"),
    _Library("httplib2", "intercept.http_connection.install_httplib2"),
    _Library("dspy._vendor.lm15.transports", "intercept.dspy_.install_transports"),
    _Library("dspy.clients.cache", "intercept.dspy_.install_cache"),
    _Library("aiohttp", "intercept.aiohttp_.install", (3, 9)),
    _Library("grpc._channel", "intercept.grpc_.sync.install"),
    _Library("grpc.aio._call", "intercept.grpc_.aio.install"),
    _Library("grpc.aio._channel", "intercept.grpc_.aio.install_channel"),
    _Library("grpc._server", "intercept.grpc_.servers.install"),
    _Library("grpc.aio._server", "intercept.grpc_.servers.install"),
    _Library("websockets.asyncio.client", "intercept.sockets.websockets_.install_asyncio"),
    _Library("websockets.sync.client", "intercept.sockets.websockets_.install_sync"),
    _Library("websockets.legacy.client", "intercept.sockets.websockets_.install_legacy"),
    _Library("websockets.client", "intercept.sockets.strays.install"),
    _Library("websockets.legacy.client", "intercept.sockets.strays.install_legacy"),
    _Library("aiohttp", "intercept.sockets.strays.install_aiohttp"),
    _Library("socket", "intercept.hand_written.install_socket"),
    _Library("gevent.socket", "intercept.hand_written.install_socket"),
    _Library("ssl", "intercept.hand_written.install_tls_socket"),
    _Library("gevent.ssl", "intercept.hand_written.install_tls_socket"),
    _Library("ssl", "intercept.hand_written.install_tls_in_memory"),
    _Library("asyncio", "intercept.hand_written.install_streams"),
    _Library("asyncio.windows_events", "intercept.hand_written.install_proactor"),
    _Library("anyio._backends._asyncio", "intercept.hand_written.install_anyio"),
    _Library("trio", "intercept.hand_written.install_trio"),
    _Library("botocore.handlers", "intercept.botocore_.install"),
    _Library("os", "native.variables.install_os"),
    _Library("ssl", "native.variables.install_ssl"),  # below the next, which may put off the call
    _Library("ssl", "intercept.ca_store.install"),
    _Library("curl_cffi", "native.curl.install_curl_cffi"),
    _Library("pycurl", "native.curl.install_pycurl"),
    _Library("pytest_recording.network", "native.curl.install_pytest_recording"),
    _Library("primp", "native.reqwest.install_primp"),
    _Library("pyreqwest.client", "native.reqwest.install_pyreqwest"),
    _Library("pyreqwest.simple.request", "native.reqwest.install_pyreqwest_functions"),
    _Library("pyreqwest.simple.sync_request", "native.reqwest.install_pyreqwest_functions"),
    _Library("os", "intercept.environment.install"),
    _Library("google.auth", "intercept.google_.install_auth"),
    _Library("google.genai._api_client", "intercept.google_.install_genai"),
)
_lock = threading.RLock()
_patches: Patches | None = None
_problems: list[str] = []
on_problem: list[Callable[[str], None]] = []  # for a child, whose cassette is its parent's


def _patch(target: _Library, patches: Patches, library: ModuleType) -> None:
    if patches is not _patches:  # undone since
        return
    version = str(vars(library).get("__version__", ""))
    name, problem = target.library, ""
    if tuple(map(int, re.findall(r"\d+", version))) < target.oldest:
        problem = f"It needs {name} {'.'.join(map(str, target.oldest))} or later."
    else:
        adapter, function = target.installer.rsplit(".", 1)
        try:
            getattr(import_module(f"cuemark.{adapter}"), function)(library, patches)
        except Exception as error:
            problem = f"That version is not as cuemark expects ({error}). Upgrade cuemark, or pin {name}."
    if problem:
        _problems.append(f"cuemark cannot intercept {name} {version}. {problem}")
        if ownership.innermost():
            raise CassetteError(_problems[-1])
        for tell in on_problem:
            tell(_problems[-1])


def install() -> bool:
    """Returns whether the patches were not in place yet."""
    global _patches
    with _lock:
        is_first = _patches is None
        if _patches is None:
            _patches = Patches()
            for target in _TARGETS:
                register_post_import_hook(partial(_patch, target, _patches), target.library)
        _patches.retry()
    return is_first


def check() -> None:
    """Raises `CassetteError` if a library that has been imported could not be patched."""
    if _problems:
        raise CassetteError(_problems[0])


def uninstall() -> None:
    """Undo every patch, unless a cassette still has work that could go live without them."""
    global _patches
    with _lock:
        if _patches and ownership.is_idle():
            _patches.undo()
            _patches = None
            _problems.clear()
