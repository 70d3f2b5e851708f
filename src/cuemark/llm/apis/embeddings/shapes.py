"""How each API asks for embeddings, and how it answers."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from cuemark.llm.apis.common.base import Body
from cuemark.llm.apis.embeddings.vectors import Vector, as_base64, as_numbers, bits
from cuemark.wire.jsonio import as_text, dig, objects

_ID = "scripted_embedding"


class EmbeddingInput(NamedTuple):
    content: str | list[int]  # a text, or its tokens
    size: Any  # as the request gives it, or None


class Embedded(NamedTuple):
    vector: Vector
    tokens: int


def _text(item: Any) -> str:
    """Of a string, or of a message in parts. A part that is no text, such as an image, counts as its JSON."""
    parts = dig(item, "parts") or dig(item, "content") or item
    listed = parts if isinstance(parts, list) else [parts]
    return "\n".join(as_text(dig(part, "text") or part) for part in listed)


def _is_tokens(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and all(type(token) is int for token in item)


def _inputs(given: Any, size: Any) -> list[EmbeddingInput]:
    items = given if isinstance(given, list) and not _is_tokens(given) else [given]
    return [EmbeddingInput(item if _is_tokens(item) else _text(item), size) for item in items]


def _tokens(answers: Sequence[Embedded]) -> int:
    return sum(answer.tokens for answer in answers)


class EmbeddingApi(ABC):
    """One request. `model` is the name in its body, or else in its path."""

    path: ClassVar[str]  # a pattern to find in the URL's path. Its group `model` names the model
    fields: ClassVar[tuple[str, ...]]  # a request has one of these
    size: ClassVar[int] = 768  # for a model that we do not know

    def __init__(self, model: str, body: Body) -> None:
        self.model, self.body = model, body

    @abstractmethod
    def inputs(self) -> list[EmbeddingInput]: ...

    @abstractmethod
    def write(self, answers: Sequence[Embedded]) -> Body: ...

    def write_headers(self, tokens: int) -> list[tuple[str, str]]:
        return []


class _OpenAIEmbeddings(EmbeddingApi):
    """Mistral and Voyage have their own name for the size, and also give integers."""

    path = r"(?:/deployments/(?P<model>[^/]+))?/embeddings$"
    fields = ("input",)
    size = 1536

    def inputs(self) -> list[EmbeddingInput]:
        return _inputs(self.body["input"], self.body.get("dimensions", self.body.get("output_dimension")))

    def write(self, answers: Sequence[Embedded]) -> Body:
        encode = as_base64 if self.body.get("encoding_format") == "base64" else as_numbers
        kind, tokens = self.body.get("output_dtype") or "float", _tokens(answers)
        data = [
            {"object": "embedding", "index": index, "embedding": encode(answer.vector, kind)}
            for index, answer in enumerate(answers)
        ]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"id": _ID, "object": "list", "model": self.model, "data": data, "usage": usage}


def _gemini_input(request: Body) -> EmbeddingInput:
    settings = request | (request.get("embedContentConfig") or {})
    size = settings.get("outputDimensionality", settings.get("output_dimensionality"))
    return EmbeddingInput(_text(request.get("content")), size)


class _GeminiEmbedding(EmbeddingApi):
    path = r"/(?P<model>[^/:]+):embedContent$"
    fields = ("content",)

    def inputs(self) -> list[EmbeddingInput]:
        return [_gemini_input(self.body)]

    def write(self, answers: Sequence[Embedded]) -> Body:
        usage = {"promptTokenCount": _tokens(answers)}
        return {"embedding": {"values": answers[0].vector}, "usageMetadata": usage}


class _GeminiEmbeddings(EmbeddingApi):
    path = r"/(?P<model>[^/:]+):batchEmbedContents$"
    fields = ("requests",)

    def inputs(self) -> list[EmbeddingInput]:
        return list(map(_gemini_input, objects(self.body["requests"])))

    def write(self, answers: Sequence[Embedded]) -> Body:
        return {"embeddings": [{"values": answer.vector} for answer in answers]}


class _VertexEmbeddings(EmbeddingApi):
    """Other models have this path too, and the multimodal one has another shape."""

    path = r"/(?P<model>(?:text|gemini)[^/:]*embedding[^/:]*):predict$"
    fields = ("instances",)

    def inputs(self) -> list[EmbeddingInput]:
        return _inputs(self.body["instances"], dig(self.body, "parameters", "outputDimensionality"))

    def write(self, answers: Sequence[Embedded]) -> Body:
        embeddings = (
            {"values": vector, "statistics": {"token_count": tokens, "truncated": False}}
            for vector, tokens in answers
        )
        return {"predictions": [{"embeddings": one} for one in embeddings]}


class _CohereEmbeddings(EmbeddingApi):
    path = r"/v1/embed$"
    fields = ("texts", "images", "inputs")
    size = 1024
    usual_kinds: ClassVar[tuple[str, ...]] = ()  # with none, the answer is a plain list

    def inputs(self) -> list[EmbeddingInput]:
        given = [item for field in self.fields for item in self.body.get(field) or ()]
        return _inputs(given, self.body.get("output_dimension"))

    def write(self, answers: Sequence[Embedded]) -> Body:
        vectors = [answer.vector for answer in answers]
        by_kind = {
            kind: [as_base64(one) if kind == "base64" else as_numbers(one, kind) for one in vectors]
            for kind in self.body.get("embedding_types") or self.usual_kinds
        }
        version = "2" if self.usual_kinds else "1"
        return {
            "id": _ID,
            "response_type": "embeddings_by_type" if by_kind else "embeddings_floats",
            "embeddings": by_kind or vectors,
            "texts": self.body.get("texts") or [],
            "meta": {"api_version": {"version": version}, "billed_units": {"input_tokens": _tokens(answers)}},
        }


class _Cohere2Embeddings(_CohereEmbeddings):
    path = r"/v2/embed$"
    usual_kinds = ("float",)


class _BedrockEmbeddings(EmbeddingApi):
    """The id of an inference profile does not name the model, so the fields tell which it is."""

    path = r"/model/(?P<model>(?!.*titan-t).+)/invoke$"
    size = 1024

    def write_headers(self, tokens: int) -> list[tuple[str, str]]:
        return [("x-amzn-bedrock-input-token-count", str(tokens))]


class _BedrockCohereEmbeddings(_BedrockEmbeddings, _CohereEmbeddings):
    def write(self, answers: Sequence[Embedded]) -> Body:
        return {name: value for name, value in super().write(answers).items() if name != "meta"}


class _TitanEmbedding(_BedrockEmbeddings):
    fields = ("inputText", "inputImage")

    def inputs(self) -> list[EmbeddingInput]:
        size = self.body.get("dimensions", dig(self.body, "embeddingConfig", "outputEmbeddingLength"))
        return _inputs(self.body.get("inputText") or self.body.get("inputImage", ""), size)

    def write(self, answers: Sequence[Embedded]) -> Body:
        [(vector, tokens)] = answers
        kinds = self.body.get("embeddingTypes") or ["float"]
        body: Body = {"embedding": vector} if "float" in kinds else {}
        if not re.search(r"-v1|-g1", self.model):
            body["embeddingsByType"] = {
                kind: bits(vector) if kind == "binary" else as_numbers(vector, kind) for kind in kinds
            }
        return body | {"inputTextTokenCount": tokens}


class _NovaEmbedding(_BedrockEmbeddings):
    fields = ("singleEmbeddingParams",)
    size = 3072

    def _given(self) -> tuple[str, Any]:
        asked = ((kind, dig(self.body, *self.fields, kind)) for kind in ("text", "image", "audio", "video"))
        return next(((kind, given) for kind, given in asked if given), ("text", ""))

    def inputs(self) -> list[EmbeddingInput]:
        _, given = self._given()
        return _inputs(dig(given, "value") or given, dig(self.body, *self.fields, "embeddingDimension"))

    def write(self, answers: Sequence[Embedded]) -> Body:
        return {"embeddings": [{"embedding": answers[0].vector, "embeddingType": self._given()[0].upper()}]}


class _OllamaEmbeddings(EmbeddingApi):
    path = r"/api/embed$"
    fields = ("input",)

    def inputs(self) -> list[EmbeddingInput]:
        return _inputs(self.body["input"], self.body.get("dimensions"))

    def write(self, answers: Sequence[Embedded]) -> Body:
        vectors = [answer.vector for answer in answers]
        return {"model": self.model, "embeddings": vectors, "prompt_eval_count": _tokens(answers)}


class _OlderOllamaEmbedding(EmbeddingApi):
    path = r"/api/embeddings$"
    fields = ("prompt",)

    def inputs(self) -> list[EmbeddingInput]:
        return [EmbeddingInput(_text(self.body["prompt"]), None)]

    def write(self, answers: Sequence[Embedded]) -> Body:
        return {"embedding": answers[0].vector}


_APIS: tuple[type[EmbeddingApi], ...] = (
    _OpenAIEmbeddings,
    _GeminiEmbedding,
    _GeminiEmbeddings,
    _VertexEmbeddings,
    _CohereEmbeddings,
    _Cohere2Embeddings,
    _BedrockCohereEmbeddings,
    _TitanEmbedding,
    _NovaEmbedding,
    _OllamaEmbeddings,
    _OlderOllamaEmbedding,
)


def embedding_api(path: str, body: Any, *, is_provider: bool) -> EmbeddingApi | None:
    """None if it is no request for embeddings. Other services have such paths too, but name no model."""
    if not isinstance(body, dict) or "textGenerationConfig" in body:  # Titan's text models
        return None
    for api in _APIS:
        if (route := re.search(api.path, path)) and body.keys() & api.fields:
            model = body.get("model") or route.groupdict().get("model") or ""
            return api(str(model), body) if model or is_provider else None
    return None
