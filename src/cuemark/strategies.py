"""Hypothesis strategies for testing an LLM application, and a simulated provider to run them against."""

from cuemark.engine.chunkings import chunkings
from cuemark.prompt_cache.search.check import SimulatedProvider
from cuemark.prompt_cache.search.samples import conversations, count_tokens, tool_outputs, turns

__all__ = [
    "SimulatedProvider",
    "chunkings",
    "conversations",
    "count_tokens",
    "tool_outputs",
    "turns",
]
