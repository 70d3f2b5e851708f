"""Every API. Production code needs these lists, and none of what resolves a URL."""

from __future__ import annotations

from cuemark.llm.apis.anthropic import Anthropic
from cuemark.llm.apis.bedrock_converse import BedrockConverse
from cuemark.llm.apis.bedrock_invoke import BedrockInvoke
from cuemark.llm.apis.cohere import Cohere
from cuemark.llm.apis.common.base import Api
from cuemark.llm.apis.common.dialect import COMMON, combined
from cuemark.llm.apis.gemini import Gemini, GeminiOverGrpc
from cuemark.llm.apis.gemini_interactions import GeminiInteractions
from cuemark.llm.apis.ollama import Ollama
from cuemark.llm.apis.openai_chat import OpenAIChat
from cuemark.llm.apis.openai_responses import OpenAIResponses
from cuemark.llm.apis.sockets import SOCKET_APIS
from cuemark.llm.apis.xai import XaiChat
from cuemark.llm.conversation.values import Stop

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

DIALECT = combined([*(api.dialect for api in (*APIS, *SOCKET_APIS)), COMMON])
_STOPS = dict(DIALECT.stops)


def stop_of(reason: str | None) -> Stop | None:
    """The meaning of any API's word for it. A gateway may pass on the word of the model behind it."""
    return _STOPS.get(reason.lower(), Stop.OTHER) if reason else None


def api_named(name: str) -> Api | None:
    return next((api for api in (*APIS, *SOCKET_APIS) if name in (api.name, *api.aliases)), None)


def sampled_names() -> str:
    """For a message: the APIs whose conversations cuemark can make up."""
    return ", ".join(dict.fromkeys(repr(api.name) for api in APIS if api.sample))
