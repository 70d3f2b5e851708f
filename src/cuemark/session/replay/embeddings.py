"""The answers of `cassette.embed`."""

from __future__ import annotations

import hashlib
import math
import struct
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from inspect import iscoroutinefunction
from numbers import Real
from urllib.parse import unquote

from cuemark.errors import CassetteError
from cuemark.llm.apis.embeddings.shapes import Embedded, EmbeddingApi, EmbeddingInput, embedding_api
from cuemark.llm.apis.embeddings.vectors import Vector, usual_size
from cuemark.llm.calls import SIMULATED_USAGE, Call
from cuemark.llm.conversation.tokens import BYTES_PER_TOKEN
from cuemark.session import app_frames
from cuemark.wire import codings, jsonio
from cuemark.wire.messages import Response
from cuemark.wire.patterns import lazy

_WAIT_MS = 300.0
_MAX_SIZE = 65_536
_PLACES = 8  # of a vector, for each word. With several, two words seldom look alike by chance
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = lazy(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


def _word_vector(text: str, size: int) -> Vector:
    """The sums are whole numbers, so every machine rounds the result alike."""
    sums = [0] * size
    for word in set(_WORD.findall(text.casefold())) or {text}:
        digest = hashlib.shake_128(word.encode(errors="replace")).digest(4 * _PLACES)
        for number in struct.unpack(f"<{_PLACES}I", digest):
            sums[(number >> 1) % size] += 1 if number & 1 else -1
    if not any(sums):  # in a tiny vector they can cancel out
        sums[0] = 1
    length = math.sqrt(sum(number * number for number in sums))
    return [number / length for number in sums]


def _decoded(tokens: list[int]) -> str | None:
    """With the tokenizer of OpenAI's embedding models, if the app has loaded it. Loading may download.

    Only the private `ENCODINGS` tells which are loaded. Tested with tiktoken 0.14.
    """
    with suppress(LookupError, AttributeError, OverflowError):
        return str(sys.modules["tiktoken.registry"].ENCODINGS["cl100k_base"].decode(tokens))
    return None


def token_count(content: str | list[int]) -> int:
    """What a scripted answer reports for a text, or for a list of tokens."""
    if isinstance(content, list):
        return len(content)
    return 1 + len(content.encode(errors="replace")) // BYTES_PER_TOKEN


def _checked(given: object, size: int | None) -> Vector:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, dict | bytes) else []
    vector = [float(item) for item in items if isinstance(item, Real) and math.isfinite(item)]
    if not vector or len(vector) < len(items):
        raise CassetteError(f"The function of cassette.embed returned {given!r:.80}, not a list of numbers.")
    if size not in (None, len(vector)):
        raise CassetteError(
            f"The function of cassette.embed returned {len(vector)} numbers, and the request asks for {size}."
        )
    return vector


def embedding_api_of(call: Call) -> EmbeddingApi | None:
    if call.request.method != "POST":
        return None
    body = codings.steady(call.request).json
    return embedding_api(unquote(call.endpoint.path), body, is_provider=call.endpoint.known)


class Embedder:
    def __init__(self, function: Callable[[str], Iterable[float]] | None) -> None:
        __tracebackhide__ = True
        if function is not None and (not callable(function) or iscoroutinefunction(function)):
            raise TypeError(f"embed() takes a plain function from a text to a vector, not {function!r:.80}.")
        self._function = function

    def _vector(self, one: EmbeddingInput, api: EmbeddingApi) -> Vector:
        content, size = one
        if size is not None and (type(size) is not int or not 0 < size <= _MAX_SIZE):
            raise CassetteError(f"The request asks for embeddings of size {size!r:.80}, which no model has.")
        text = content if isinstance(content, str) else _decoded(content)
        if self._function is None:
            words = str(content) if text is None else text
            return _word_vector(words, size or usual_size(api.model, api.size))
        if text is None:
            raise CassetteError(
                "The function of cassette.embed takes a text, and the request has tokens that cuemark cannot "
                "read back. Have the app send text: in LangChain, check_embedding_ctx_length=False."
            )
        try:
            given = self._function(text)
        except Exception as error:
            raise app_frames.error_of("The function of cassette.embed", error) from error
        return _checked(given, size)

    def answer(self, call: Call) -> bool:
        """Give `call` its response, if it asks for embeddings."""
        if (api := embedding_api_of(call)) is None:
            return False
        answers = [Embedded(self._vector(one, api), token_count(one.content)) for one in api.inputs()]
        tokens, body = sum(answer.tokens for answer in answers), jsonio.dump(api.write(answers))
        headers = [("content-type", "application/json"), (SIMULATED_USAGE, f"[{tokens}]")]
        headers += api.write_headers(tokens)
        call.scripted = call.replayed = True
        call.response = Response(200, headers, [body], "whole", "complete", [_WAIT_MS], _WAIT_MS, _WAIT_MS)
        return True
