"""Record LLM calls once, replay them frame by frame, and prove that the prompt cache holds.

pytest imports this package in every run, so each name is loaded on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cuemark.errors import CassetteError, CassetteMiss, CassetteWarning, OptionError
    from cuemark.providers.base import ToolCall, Usage
    from cuemark.providers.calls import Call
    from cuemark.providers.keys import key, stream_key
    from cuemark.wire.messages import Frame, Recording, Request, Response

__all__ = [
    "Call",
    "CassetteError",
    "CassetteMiss",
    "CassetteWarning",
    "Frame",
    "OptionError",
    "Recording",
    "Request",
    "Response",
    "ToolCall",
    "Usage",
    "key",
    "stream_key",
]

_HOMES = {
    "errors": ("CassetteError", "CassetteMiss", "CassetteWarning", "OptionError"),
    "providers.base": ("ToolCall", "Usage"),
    "providers.calls": ("Call",),
    "providers.keys": ("key", "stream_key"),
    "wire.messages": ("Frame", "Recording", "Request", "Response"),
}


def __getattr__(name: str) -> Any:
    if name in ("faults", "strategies"):
        return import_module(f"cuemark.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"cuemark.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'cuemark' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
