"""SHIM"""

from cuemark.llm.apis.common.reading import count, last, last_text, total

__all__ = ["count", "last", "last_text", "total"]
CALL_FIELDS = ("toolUse", "functionCall", "function_call", "function", "custom")
RESULT_FIELDS = ("toolResult", "functionResponse", "function_response")
ID_FIELDS = ("tool_call_id", "tool_use_id", "call_id", "toolUseId", "id")
ARGUMENT_FIELDS = ("arguments", "input", "args")
REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning", "thought")
SIGNATURE_FIELDS = ("thoughtSignature", "thought_signature")
