"""SHIM"""

from cuemark.llm.answers.rendering import error_response as response

__all__ = ["response"]
