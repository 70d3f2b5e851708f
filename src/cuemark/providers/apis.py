"""Every API over HTTP or gRPC. Production code needs this list, and none of what resolves a URL."""

from __future__ import annotations

from cuemark.providers.anthropic import Anthropic
from cuemark.providers.base import Api
from cuemark.providers.bedrock_converse import BedrockConverse
from cuemark.providers.bedrock_invoke import BedrockInvoke
from cuemark.providers.cohere import Cohere
from cuemark.providers.gemini import Gemini, GeminiOverGrpc
from cuemark.providers.gemini_interactions import GeminiInteractions
from cuemark.providers.ollama import Ollama
from cuemark.providers.openai_chat import OpenAIChat
from cuemark.providers.openai_responses import OpenAIResponses
from cuemark.providers.xai import XaiChat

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
