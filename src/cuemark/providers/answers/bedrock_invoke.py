"""Amazon Bedrock InvokeModel, which answers in each model's own format."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterator

from cuemark.errors import CassetteError
from cuemark.providers.answers import anthropic, bedrock_converse, openai_chat
from cuemark.providers.answers.base import Answer, Shape, words
from cuemark.providers.base import Body, Event
from cuemark.providers.bedrock_invoke import METRICS
from cuemark.wire import jsonio

_NO_TEXT = re.compile(r"embed|rerank|image|canvas|reel|stability")


def generates(model: str, request: Body) -> bool:
    """The id of a custom model or an inference profile does not say, and then only the fields do."""
    is_titan = "titan-t" in model or "textGenerationConfig" in request
    return not _NO_TEXT.search(model) and (
        is_titan or bool(request.keys() & {"messages", "message", "prompt"})
    )


def _shape(answer: Answer) -> Shape | None:
    """None for a model that only completes text."""
    request = answer.request
    if "messages" not in request:
        return openai_chat if "deepseek" in answer.model else None
    if "anthropic_version" in request:
        return anthropic
    is_nova = "nova" in answer.model or request.keys() & {"schemaVersion", "inferenceConfig"}
    return bedrock_converse if is_nova else openai_chat


def _continuation(answer: Answer, text: str, *, is_last: bool) -> Body:
    def reason(stop: str, length: str, content_filter: str) -> str | None:
        found = answer.reason(stop=stop, length=length, tool_calls=stop, content_filter=content_filter)
        return found if is_last else None

    model, request, output_tokens = answer.model, answer.request, answer.output_tokens
    if "inputText" in request:  # Titan
        result = {"outputText": text, "completionReason": reason("FINISH", "LENGTH", "CONTENT_FILTERED")}
        counted = {"inputTextTokenCount": answer.input_tokens}
        if answer.endpoint.streamed:
            return counted | result | {"index": 0, "totalOutputTextTokenCount": output_tokens}
        return counted | {"results": [result | {"tokenCount": output_tokens}]}
    if "llama" in model or "max_gen_len" in request:
        counts = {"prompt_token_count": answer.input_tokens, "generation_token_count": output_tokens}
        return {"generation": text, **counts, "stop_reason": reason("stop", "length", "stop")}
    if "mistral" in model:
        return {"outputs": [{"text": text, "stop_reason": reason("stop", "length", "stop")}]}
    raise CassetteError(
        f"cuemark does not know the InvokeModel format of {model}, so it cannot script it. "
        "Record this call, or send it through the Converse API."
    )


def whole(answer: Answer) -> Body:
    shape = _shape(answer)
    return shape.whole(answer) if shape else _continuation(answer, answer.said, is_last=True)


def events(answer: Answer) -> Iterator[Event]:
    if shape := _shape(answer):
        own = list(shape.events(answer))
    else:
        own = [_continuation(answer, word, is_last=False) for word in words(answer.said)]
        own.append(_continuation(answer, "", is_last=True))
    own[-1][METRICS] = {
        "inputTokenCount": answer.uncached_tokens
        if shape in (anthropic, bedrock_converse)
        else answer.input_tokens,
        "outputTokenCount": answer.output_tokens,
        "invocationLatency": 0,
        "firstByteLatency": 0,
    }
    return ({"chunk": {"bytes": b64encode(jsonio.dump(event)).decode()}} for event in own)
