"""Placeholders for credentials during a replay, so that SDKs start and do not go looking for any."""

from __future__ import annotations

import os
import threading
from importlib import import_module
from types import ModuleType
from typing import Any

from cuemark.intercept import ownership
from cuemark.masking.secrets import PLACEHOLDER
from cuemark.patching import Patches

# A group is filled in only if the user has set none of it.
_GROUPS = (
    ("OPENAI_API_KEY",),
    ("AZURE_OPENAI_API_KEY",),
    ("ANTHROPIC_API_KEY",),
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    ("GROQ_API_KEY",),
    ("MISTRAL_API_KEY",),
    ("CO_API_KEY", "COHERE_API_KEY"),
    ("DEEPSEEK_API_KEY",),
    ("OPENROUTER_API_KEY",),
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
)
# This is a third of the time of a small replay, and the bytes form of the environment takes a third less.
_environ: Any = os.environb if os.supports_bytes_environ else os.environ
_native: Any = os.fsencode if os.supports_bytes_environ else str
_NATIVE_GROUPS = [tuple(map(_native, group)) for group in _GROUPS]
_VALUE = _native(PLACEHOLDER)

_lock = threading.Lock()
_holders = 0
_replaced: dict[Any, Any] = {}  # each variable that we set, and what it was


def hold() -> None:
    """Set placeholders until a matching `release`."""
    global _holders
    with _lock:
        _holders += 1
        for group in _NATIVE_GROUPS:
            # CI systems pass a secret that a fork may not see as an empty string.
            values = tuple(map(_environ.get, group))
            if not any(values):
                for index, name in enumerate(group):
                    _replaced.setdefault(name, values[index])
                    _environ[name] = _VALUE


def release() -> None:
    global _holders
    with _lock:
        _holders -= 1
        if _holders:
            return
        for name, value in _replaced.items():
            if _environ.get(name) != _VALUE:  # the test has changed it
                continue
            if value is None:
                del _environ[name]
            else:
                _environ[name] = value
        _replaced.clear()


def _google_default(original: Any, module: None, args: Any, kwargs: Any) -> Any:
    if not _holders or any(session.options.record != "none" for session in ownership.innermost()):
        return original(*args, **kwargs)
    credentials = import_module("google.oauth2.credentials").Credentials(PLACEHOLDER)
    credentials.refresh = lambda request: None
    return credentials, os.environ.get("GOOGLE_CLOUD_PROJECT", PLACEHOLDER)


def install_google(auth: ModuleType, patches: Patches) -> None:
    patches.wrap(auth, "default", _google_default)
