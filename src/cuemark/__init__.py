"""Record LLM calls once, replay them frame by frame, and prove that the prompt cache holds.

pytest imports this package in every run, so each name is loaded on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cuemark.engine.cassette import Cassette
    from cuemark.errors import CassetteError, CassetteMiss, CassetteWarning, OptionError
    from cuemark.loading import load
    from cuemark.prompt_cache.audit.assertions import PromptCache
    from cuemark.prompt_cache.audit.findings import Finding
    from cuemark.prompt_cache.project.account import Mark
    from cuemark.prompt_cache.project.compression import expand, expand_tool
    from cuemark.prompt_cache.project.ledger import CacheMarkLedger
    from cuemark.prompt_cache.project.projection import project
    from cuemark.prompt_cache.search.check import check_compressor
    from cuemark.providers.base import ToolCall, Usage
    from cuemark.providers.calls import Call
    from cuemark.providers.keys import key, stream_key
    from cuemark.proxy.server import CassetteServer
    from cuemark.semantic.embedding import EmbeddingMatcher
    from cuemark.semantic.index import SemanticCache, SemanticMatcher
    from cuemark.semantic.lexical import LexicalMatcher
    from cuemark.store.base import Cache, Stats, StreamCache, kind_of
    from cuemark.store.file import CassetteFile
    from cuemark.store.memory import MemoryCache
    from cuemark.store.redis_ import RedisCache
    from cuemark.use import use_cassette
    from cuemark.wire.messages import Frame, Recording, Request, Response

__version__ = "0.3.0"

__all__ = [
    "Cache",
    "CacheMarkLedger",
    "Call",
    "Cassette",
    "CassetteError",
    "CassetteFile",
    "CassetteMiss",
    "CassetteServer",
    "CassetteWarning",
    "EmbeddingMatcher",
    "Finding",
    "Frame",
    "LexicalMatcher",
    "Mark",
    "MemoryCache",
    "OptionError",
    "PromptCache",
    "Recording",
    "RedisCache",
    "Request",
    "Response",
    "SemanticCache",
    "SemanticMatcher",
    "Stats",
    "StreamCache",
    "ToolCall",
    "Usage",
    "check_compressor",
    "expand",
    "expand_tool",
    "key",
    "kind_of",
    "load",
    "project",
    "stream_key",
    "use_cassette",
]

_HOMES = {
    "engine.cassette": ("Cassette",),
    "loading": ("load",),
    "use": ("use_cassette",),
    "store.base": ("Cache", "Stats", "StreamCache", "kind_of"),
    "semantic.embedding": ("EmbeddingMatcher",),
    "store.file": ("CassetteFile",),
    "semantic.lexical": ("LexicalMatcher",),
    "store.memory": ("MemoryCache",),
    "store.redis_": ("RedisCache",),
    "semantic.index": ("SemanticCache", "SemanticMatcher"),
    "errors": ("CassetteError", "CassetteMiss", "CassetteWarning", "OptionError"),
    "prompt_cache.audit.assertions": ("PromptCache",),
    "prompt_cache.audit.findings": ("Finding",),
    "prompt_cache.project.compression": ("expand", "expand_tool"),
    "prompt_cache.project.account": ("Mark",),
    "prompt_cache.project.ledger": ("CacheMarkLedger",),
    "prompt_cache.project.projection": ("project",),
    "prompt_cache.search.check": ("check_compressor",),
    "providers.base": ("ToolCall", "Usage"),
    "providers.calls": ("Call",),
    "providers.keys": ("key", "stream_key"),
    "proxy.server": ("CassetteServer",),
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
