"""Patching each library when the user imports it. A patch does nothing while no cassette is open."""

from __future__ import annotations

import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any

# The module to wait for, our module for it, and the function that patches it.
_TARGETS = (
    ("httpx", "httpx_", "install"),
    ("httpx2", "httpx_", "install"),
    ("urllib3", "urllib3_", "install"),
    ("urllib.request", "urllib_", "install"),
    ("aiohttp", "aiohttp_", "install"),
    ("socket", "guard", "install_socket"),
    ("ssl", "guard", "install_ssl"),
    ("ssl", "ca_store", "install"),
    ("google.auth", "credentials", "install_google"),
)
_lock = threading.RLock()
_installed = False


def _patcher(adapter: str, function: str) -> Callable[[Any], None]:
    return lambda module: getattr(import_module(f"cuemark.intercept.{adapter}"), function)(module)


def install() -> None:
    global _installed
    with _lock:
        if not _installed:
            _installed = True
            from wrapt import register_post_import_hook

            for name, adapter, function in _TARGETS:
                register_post_import_hook(_patcher(adapter, function), name)
