"""Patching each library when the user imports it. A patch does nothing while no cassette is open."""

from __future__ import annotations

import re
import threading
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
    _Target("threading", "workers.install_threads"),
    _Target("concurrent.futures.thread", "workers.install_executor"),
    _Target("multiprocessing.pool", "workers.install_thread_pool"),
    _Target("queue", "workers.install_queue"),
    _Target("asyncio", "workers.install_asyncio"),
    _Target("uvloop", "workers.install_uvloop"),
    _Target("trio", "workers.install_trio"),
    _Target("socket", "servers.install_socket"),
    _Target("uvloop", "servers.install_uvloop"),
    _Target("vcr.cassette", "outside.install_vcrpy"),
    _Target("httpx", "httpx_.install", (0, 27)),
    _Target("httpx2", "httpx_.install"),
    _Target("httpcore", "httpx_.install_pools"),
    _Target("httpcore2", "httpx_.install_pools"),
    _Target("httpx_curl_cffi", "httpx_.install_native"),
    _Target("pyreqwest.compatibility.httpx", "httpx_.install_native"),
    _Target("urllib3", "urllib3_.install", (1, 26)),
    _Target("urllib.request", "urllib_.install"),
    _Target("aiohttp", "aiohttp_.install", (3, 9)),
    _Target("botocore.handlers", "botocore_.install"),
    _Target("socket", "guard.install_socket"),
    _Target("asyncio.proactor_events", "guard.install_proactor"),
    _Target("ssl", "guard.install_ssl"),
    _Target("ssl", "ca_store.install"),
    _Target("os", "environment.install"),
    _Target("google.auth", "environment.install_google"),
)
_lock = threading.RLock()
_patches: Patches | None = None
_problems: list[str] = []


def _patch(target: _Target, patches: Patches, library: ModuleType) -> None:
    if patches is not _patches:  # undone since
        return
    version = str(vars(library).get("__version__", ""))
    name, problem = target.library, ""
    if tuple(map(int, re.findall(r"\d+", version))) < target.oldest:
        problem = f"It needs {name} {'.'.join(map(str, target.oldest))} or later."
    else:
        adapter, function = target.installer.split(".")
        try:
            getattr(import_module(f"cuemark.intercept.{adapter}"), function)(library, patches)
        except (AttributeError, ImportError) as error:
            problem = f"That version is not as cuemark expects ({error}). Upgrade cuemark, or pin {name}."
    if problem:
        _problems.append(f"cuemark cannot intercept {name} {version}. {problem}")
        if ownership.innermost():
            raise CassetteError(_problems[-1])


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
