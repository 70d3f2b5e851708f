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
class _Target:
    library: str
    installer: str  # a module of ours, and its function that patches the library
    oldest: tuple[int, ...] = ()


_TARGETS = (
    _Target("threading", "intercept.workers.install_threads"),
    _Target("concurrent.futures.thread", "intercept.workers.install_executor"),
    _Target("multiprocessing.pool", "intercept.workers.install_thread_pool"),
    _Target("queue", "intercept.queues.install"),
    _Target("asyncio", "intercept.queues.install_asyncio"),
    _Target("asyncio", "intercept.workers.install_asyncio"),
    _Target("uvloop", "intercept.workers.install_uvloop"),
    _Target("trio", "intercept.workers.install_trio"),
    _Target("socket", "intercept.servers.install_socket"),
    _Target("gevent.socket", "intercept.servers.install_socket"),
    _Target("uvloop", "intercept.servers.install_uvloop"),
    _Target("os", "children.starting.install_os"),
    _Target("subprocess", "children.starting.install_subprocess"),
    _Target("gevent.subprocess", "children.starting.install_subprocess"),
    _Target("asyncio", "children.starting.install_asyncio"),
    _Target("uvloop", "children.starting.install_uvloop"),
    _Target("multiprocessing.process", "children.forks.install_process"),
    _Target("multiprocessing.pool", "children.forks.install_pool"),
    _Target("concurrent.futures", "children.forks.install_executor"),
    _Target("vcr.cassette", "intercept.outside.install_vcrpy"),
    _Target("httpx", "intercept.httpx_.install", (0, 27)),
    _Target("httpx2", "intercept.httpx_.install"),
    _Target("httpcore", "intercept.httpx_.install_pools"),
    _Target("httpcore2", "intercept.httpx_.install_pools"),
    _Target("httpx_curl_cffi", "intercept.httpx_.install_native"),
    _Target("pyreqwest.compatibility.httpx", "intercept.httpx_.install_native"),
    _Target("urllib3", "intercept.urllib3_.install", (1, 26)),
    _Target("urllib.request", "intercept.urllib_.install"),
    _Target("http.client", "intercept.http_connection.install"),
    _Target("httplib2", "intercept.http_connection.install_httplib2"),
    _Target("dspy._vendor.lm15.transports", "intercept.dspy_.install_transports"),
    _Target("dspy.clients.cache", "intercept.dspy_.install_cache"),
    _Target("aiohttp", "intercept.aiohttp_.install", (3, 9)),
    _Target("grpc._channel", "intercept.grpc_.sync.install"),
    _Target("grpc.aio._call", "intercept.grpc_.aio.install"),
    _Target("grpc.aio._channel", "intercept.grpc_.aio.install_channel"),
    _Target("grpc._server", "intercept.grpc_.servers.install"),
    _Target("grpc.aio._server", "intercept.grpc_.servers.install"),
    _Target("websockets.asyncio.client", "intercept.sockets.websockets_.install_asyncio"),
    _Target("websockets.sync.client", "intercept.sockets.websockets_.install_sync"),
    _Target("websockets.legacy.client", "intercept.sockets.websockets_.install_legacy"),
    _Target("websockets.client", "intercept.sockets.strays.install"),
    _Target("websockets.legacy.client", "intercept.sockets.strays.install_legacy"),
    _Target("aiohttp", "intercept.sockets.strays.install_aiohttp"),
    _Target("socket", "intercept.hand_written.install_socket"),
    _Target("gevent.socket", "intercept.hand_written.install_socket"),
    _Target("ssl", "intercept.hand_written.install_tls_socket"),
    _Target("gevent.ssl", "intercept.hand_written.install_tls_socket"),
    _Target("ssl", "intercept.hand_written.install_tls_in_memory"),
    _Target("asyncio", "intercept.hand_written.install_streams"),
    _Target("asyncio.windows_events", "intercept.hand_written.install_proactor"),
    _Target("anyio._backends._asyncio", "intercept.hand_written.install_anyio"),
    _Target("trio", "intercept.hand_written.install_trio"),
    _Target("botocore.handlers", "intercept.botocore_.install"),
    _Target("os", "native.variables.install_os"),
    _Target("ssl", "native.variables.install_ssl"),  # below the next, which may put off the call
    _Target("ssl", "intercept.ca_store.install"),
    _Target("curl_cffi", "native.curl.install_curl_cffi"),
    _Target("pycurl", "native.curl.install_pycurl"),
    _Target("pytest_recording.network", "native.curl.install_pytest_recording"),
    _Target("primp", "native.reqwest.install_primp"),
    _Target("pyreqwest.client", "native.reqwest.install_pyreqwest"),
    _Target("pyreqwest.simple.request", "native.reqwest.install_pyreqwest_functions"),
    _Target("pyreqwest.simple.sync_request", "native.reqwest.install_pyreqwest_functions"),
    _Target("os", "intercept.environment.install"),
    _Target("google.auth", "intercept.google_.install_auth"),
    _Target("google.genai._api_client", "intercept.google_.install_genai"),
)
_lock = threading.RLock()
_patches: Patches | None = None
_problems: list[str] = []
on_problem: list[Callable[[str], None]] = []  # for a child, whose cassette is its parent's


def _patch(target: _Target, patches: Patches, library: ModuleType) -> None:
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
