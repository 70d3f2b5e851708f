"""Every API over HTTP or gRPC. Production code needs this list, and none of what resolves a URL."""

from __future__ import annotations

from cuemark.llm.apis.anthropic import Anthropic
from cuemark.llm.apis.base import Api
from cuemark.llm.apis.bedrock_converse import BedrockConverse
from cuemark.llm.apis.bedrock_invoke import BedrockInvoke
from cuemark.llm.apis.cohere import Cohere
from cuemark.llm.apis.gemini import Gemini, GeminiOverGrpc
from cuemark.llm.apis.gemini_interactions import GeminiInteractions
from cuemark.llm.apis.ollama import Ollama
from cuemark.llm.apis.openai_chat import OpenAIChat
from cuemark.llm.apis.openai_responses import OpenAIResponses
from cuemark.llm.apis.xai import XaiChat

APIS: tuple[Api, ...] = (
    OpenAIChat(),
    OpenAIResponses(),
    Anthropic(),
    Gemini(),
    BedrockConverse(),
    BedrockInvoke(),
    Cohere(),
    Ollama(),
    GeminiInteractions(),
    XaiChat(),
    GeminiOverGrpc(),
)
