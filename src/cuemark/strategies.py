"""Hypothesis strategies for testing an LLM application, and a simulated provider to run them against."""

from cuemark.compress.check.samples import conversations, count_tokens, tool_outputs, turns
from cuemark.compress.check.search import SimulatedProvider
from cuemark.session.replay.chunkings import chunkings

__all__ = [
    "SimulatedProvider",
    "chunkings",
    "conversations",
    "count_tokens",
    "tool_outputs",
    "turns",
]
