"""Patching each library when the user imports it. A patch does nothing while no cassette is open."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from wrapt import register_post_import_hook

from cuemark.clients.ownership import ownership
from cuemark.errors import CassetteError
from cuemark.patching import Patches


class _Library(NamedTuple):
    library: str
    installer: str  # a module of ours, and its function that patches the library
    oldest: tuple[int, ...] = ()


# Installers are named, not imported, so that an adapter is loaded only with its library.
_TARGETS = (
    _Library("threading", "ownership.workers.install_threads"),
    _Library("concurrent.futures.thread", "ownership.workers.install_executor"),
    _Library("multiprocessing.pool", "ownership.workers.install_thread_pool"),
    _Library("queue", "ownership.workers.install_queue"),
    _Library("asyncio", "ownership.workers.install_asyncio_queue"),
    _Library("asyncio", "ownership.workers.install_asyncio"),
    _Library("uvloop", "ownership.workers.install_uvloop"),
    _Library("trio", "ownership.workers.install_trio"),
    _Library("socket", "ownership.servers.install_socket"),
    _Library("gevent.socket", "ownership.servers.install_socket"),
    _Library("uvloop", "ownership.servers.install_uvloop"),
    _Library("os", "children.starting.install_os"),
    _Library("subprocess", "children.starting.install_subprocess"),
    _Library("gevent.subprocess", "children.starting.install_subprocess"),
    _Library("asyncio", "children.starting.install_asyncio"),
    _Library("uvloop", "children.starting.install_uvloop"),
    _Library("multiprocessing.process", "children.starting.install_process"),
    _Library("multiprocessing.pool", "children.starting.install_pool"),
    _Library("concurrent.futures", "children.starting.install_executor"),
    _Library("vcr.cassette", "ownership.outside.install_vcrpy"),
    _Library("httpx", "httpx_.install", (0, 27)),
    _Library("httpx2", "httpx_.install"),
    _Library("httpcore", "httpx_.install_pools"),
    _Library("httpcore2", "httpx_.install_pools"),
    _Library("httpx_curl_cffi", "httpx_.install_native"),
    _Library("pyreqwest.compatibility.httpx", "httpx_.install_native"),
    _Library("urllib3", "urllib3_.install", (1, 26)),
    _Library("urllib.request", "http_client.install_urllib"),
    _Library("http.client", "http_client.install"),
    _Library("httplib2", "http_client.install_httplib2"),
    _Library("dspy._vendor.lm15.transports", "dspy_.install_transports"),
    _Library("dspy.clients.cache", "dspy_.install_cache"),
    _Library("aiohttp", "aiohttp_.install", (3, 9)),
    _Library("grpc._channel", "grpc.sync.install"),
    _Library("grpc.aio._call", "grpc.aio.install"),
    _Library("grpc.aio._channel", "grpc.aio.install_channel"),
    _Library("grpc._server", "ownership.servers.install_grpc"),
    _Library("grpc.aio._server", "ownership.servers.install_grpc"),
    _Library("websockets.asyncio.client", "websocket.adapters.install_asyncio"),
    _Library("websockets.sync.client", "websocket.adapters.install_sync"),
    _Library("websockets.legacy.client", "websocket.adapters.install_legacy"),
    _Library("websockets.client", "websocket.adapters.guard_protocol"),
    _Library("websockets.legacy.client", "websocket.adapters.guard_legacy"),
    _Library("aiohttp", "websocket.adapters.guard_aiohttp"),
    _Library("socket", "hand_written.install_socket"),
    _Library("gevent.socket", "hand_written.install_socket"),
    _Library("ssl", "hand_written.install_tls_socket"),
    _Library("gevent.ssl", "hand_written.install_tls_socket"),
    _Library("ssl", "hand_written.install_tls_in_memory"),
    _Library("asyncio", "hand_written.install_streams"),
    _Library("asyncio.windows_events", "hand_written.install_proactor"),
    _Library("anyio._backends._asyncio", "hand_written.install_anyio"),
    _Library("trio", "hand_written.install_trio"),
    _Library("botocore.handlers", "cloud_sdks.install_botocore"),
    _Library("os", "native.variables.install_os"),
    _Library("ssl", "ca_store.install"),
    _Library("curl_cffi", "native.curl.install_curl_cffi"),
    _Library("pycurl", "native.curl.install_pycurl"),
    _Library("pytest_recording.network", "native.curl.install_pytest_recording"),
    _Library("primp", "native.reqwest.install_primp"),
    _Library("pyreqwest.client", "native.reqwest.install_pyreqwest"),
    _Library("pyreqwest.simple.request", "native.reqwest.install_pyreqwest_functions"),
    _Library("pyreqwest.simple.sync_request", "native.reqwest.install_pyreqwest_functions"),
    _Library("os", "placeholders.install"),
    _Library("google.auth", "cloud_sdks.install_google_auth"),
    _Library("google.genai._api_client", "cloud_sdks.install_genai"),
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
            getattr(import_module(f"cuemark.clients.{adapter}"), function)(library, patches)
        except Exception as error:
            problem = f"That version is not as cuemark expects ({error}). Upgrade cuemark, or pin {name}."
    if problem:
        _problems.append(f"cuemark cannot intercept {name} {version}. {problem}")
        if ownership.owner().sessions:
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
