"""Record LLM calls once, replay them frame by frame, and prove that the prompt cache holds.

pytest imports this package in every run, so each name is loaded on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cuemark.clients.proxy.server import CassetteServer
    from cuemark.compress.account import Mark
    from cuemark.compress.check.search import check_compressor
    from cuemark.compress.compression import expand, expand_tool
    from cuemark.compress.ledger import CacheMarkLedger
    from cuemark.compress.projection import project
    from cuemark.errors import CassetteError, CassetteMiss, CassetteWarning, OptionError
    from cuemark.llm.calls import Call
    from cuemark.llm.conversation.messages import Message, Tool, ToolResult
    from cuemark.llm.conversation.values import ToolCall, Usage
    from cuemark.llm.keys.keys import key, stream_key
    from cuemark.loading import load
    from cuemark.matching.semantic.embedding import EmbeddingMatcher
    from cuemark.matching.semantic.index import SemanticCache, SemanticMatcher
    from cuemark.matching.semantic.lexical import LexicalMatcher
    from cuemark.prompt_cache.assertions import PromptCache
    from cuemark.prompt_cache.findings import Cause, Finding
    from cuemark.session.cassette import Cassette
    from cuemark.storage.base import Cache, Stats, StreamCache, kind_of
    from cuemark.storage.file import CassetteFile
    from cuemark.storage.memory import MemoryCache
    from cuemark.storage.redis_ import RedisCache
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
    "Cause",
    "EmbeddingMatcher",
    "Finding",
    "Frame",
    "LexicalMatcher",
    "Mark",
    "MemoryCache",
    "Message",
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
    "Tool",
    "ToolCall",
    "ToolResult",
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
    "session.cassette": ("Cassette",),
    "loading": ("load",),
    "use": ("use_cassette",),
    "storage.base": ("Cache", "Stats", "StreamCache", "kind_of"),
    "matching.semantic.embedding": ("EmbeddingMatcher",),
    "storage.file": ("CassetteFile",),
    "matching.semantic.lexical": ("LexicalMatcher",),
    "storage.memory": ("MemoryCache",),
    "storage.redis_": ("RedisCache",),
    "matching.semantic.index": ("SemanticCache", "SemanticMatcher"),
    "errors": ("CassetteError", "CassetteMiss", "CassetteWarning", "OptionError"),
    "prompt_cache.assertions": ("PromptCache",),
    "prompt_cache.findings": ("Cause", "Finding"),
    "compress.compression": ("expand", "expand_tool"),
    "compress.account": ("Mark",),
    "compress.ledger": ("CacheMarkLedger",),
    "compress.projection": ("project",),
    "compress.check.search": ("check_compressor",),
    "llm.conversation.values": ("ToolCall", "Usage"),
    "llm.conversation.messages": ("Message", "Tool", "ToolResult"),
    "llm.calls": ("Call",),
    "llm.keys.keys": ("key", "stream_key"),
    "clients.proxy.server": ("CassetteServer",),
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
