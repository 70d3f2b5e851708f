"""SHIM"""

from cuemark.llm.conversation.prompts import Block, Prompt, shared

__all__ = ["Prompt", "shared"]


def tool_name(block: Block) -> str:
    return block.parts[0].name


def tool_description(block: Block) -> str:
    return block.parts[0].text


def tool_names(prompt: Prompt) -> list[str]:
    return prompt.tool_names
