"""The ledger reads the counts of any SDK's usage, and of plain objects."""

from collections import namedtuple
from dataclasses import make_dataclass
from types import MappingProxyType, SimpleNamespace

import agents
import anthropic
import cohere
import groq
import needs
import ollama
import pydantic_ai
import pytest
from google import genai
from langchain_core.messages import AIMessage
from mistralai.client.models import UsageInfo
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import ResponseUsage
from xai_sdk.proto import usage_pb2

from cuemark import CacheMarkLedger, Usage
from cuemark.compress.usage_objects import as_usage

READ, BOTH = Usage(90, 7, 50), Usage(90, 7, 50, 30)
OWN = {"input_tokens": 90, "output_tokens": 7, "cache_read": 50, "cache_write": 30}
CHAT = {"prompt_tokens": 90, "completion_tokens": 7, "total_tokens": 97}
CACHED = CHAT | {"prompt_tokens_details": {"cached_tokens": 50}}
SIDES = {"input_tokens": 90, "output_tokens": 7}
APART = {"cache_read_input_tokens": 50, "cache_creation_input_tokens": 30}
CONVERSE = {"inputTokens": 10, "outputTokens": 7, "cacheReadInputTokens": 50, "cacheWriteInputTokens": 30}
GEMINI = {"prompt_token_count": 90, "candidates_token_count": 7, "cached_content_token_count": 50}
GEMINI_RESPONSE = genai.types.GenerateContentResponse(usage_metadata=GEMINI)


class Slotted:
    __slots__ = ("cache_read", "cache_write", "input_tokens", "output_tokens")

    def __init__(self):
        self.input_tokens, self.output_tokens, self.cache_read = 90, 7, 50


def langchain(**details):
    return AIMessage("", usage_metadata=SIDES | {"total_tokens": 97, "input_token_details": details})


FORMS = {
    "openai": (CompletionUsage(**CACHED), READ),
    "openai whole": (ChatCompletion.construct(usage=CACHED), READ),
    "openai chunk without usage": (ChatCompletionChunk.construct(), Usage()),
    "openai responses": (ResponseUsage.construct(**SIDES, input_tokens_details={"cached_tokens": 50}), READ),
    "openai agents": (agents.Usage(**SIDES), Usage(90, 7, 0, 0)),
    "deepseek": (CompletionUsage(**CHAT, prompt_cache_hit_tokens=50), READ),
    "anthropic": (anthropic.types.Usage(input_tokens=10, output_tokens=7, **APART), BOTH),
    "gemini": (GEMINI_RESPONSE.usage_metadata, READ),
    "gemini whole": (GEMINI_RESPONSE, READ),
    "gemini dumped": (GEMINI_RESPONSE.model_dump(), READ),
    "gemini json": (GEMINI_RESPONSE.model_dump(by_alias=True), READ),
    "converse": ({"usage": CONVERSE}, BOTH),
    "converse stream": ({"metadata": {"usage": CONVERSE}}, BOTH),
    "cohere": (cohere.Usage(tokens=SIDES, billed_units={"input_tokens": 3}, cached_tokens=50), READ),
    "mistral": (UsageInfo(**CACHED), READ),
    "groq": (groq.types.CompletionUsage(**CACHED), READ),
    "ollama": (ollama.GenerateResponse(response="Hi", prompt_eval_count=90, eval_count=7), Usage(90, 7)),
    "xai": (usage_pb2.SamplingUsage(**CHAT, cached_prompt_text_tokens=50), READ),
    "langchain": (langchain(cache_read=50, cache_creation=30).usage_metadata, BOTH),
    "langchain by lifetime": (langchain(cache_read=50, cache_creation=0, ephemeral_1h_input_tokens=30), BOTH),
    "pydantic-ai": (pydantic_ai.RequestUsage(**SIDES, cache_read_tokens=50, cache_write_tokens=30), BOTH),
    "mapping": (MappingProxyType(OWN), BOTH),
    "dataclass": (make_dataclass("Counts", OWN, slots=True)(**OWN), BOTH),
    "namedtuple": (namedtuple("Counts", OWN)(**OWN), BOTH),
    "nested": (
        SimpleNamespace(**CHAT, prompt_tokens_details=SimpleNamespace(cached_tokens=50)),
        READ,
    ),
    "an unset slot": (Slotted(), READ),
    "not a number": (SIDES | {"cache_read": float("nan"), "cache_write": "many"}, Usage(90, 7)),
}


@pytest.mark.parametrize(("given", "counts"), FORMS.values(), ids=FORMS)
def test_the_counts_are_found(given, counts):
    assert as_usage(given) == counts
    assert CacheMarkLedger().apply_usage("a", given).mark_tokens == (counts.cache_read or 0)


def test_litellms_two_spellings_count_once(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    assert as_usage(needs.before_python_3_15("litellm").Usage(**CHAT, **APART)) == BOTH


@pytest.mark.parametrize("given", [64, "64", [90, 7], {"cached": 64}, SimpleNamespace(text="Hi")])
def test_something_without_counts_is_an_error(given):
    with pytest.raises(TypeError, match=f"not {type(given).__name__} without token counts"):
        CacheMarkLedger().apply_usage("a", given)
