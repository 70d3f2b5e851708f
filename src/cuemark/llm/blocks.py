"""SHIM"""

from cuemark.llm.conversation.prompts import Block

__all__ = ["Block"]
