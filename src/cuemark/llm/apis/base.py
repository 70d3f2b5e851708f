"""SHIM"""

from cuemark.llm.apis.common.base import Api, Body, Event, Finish
from cuemark.llm.conversation.values import ToolCall, Usage

__all__ = ["Api", "Body", "Event", "Finish", "ToolCall", "Usage"]
