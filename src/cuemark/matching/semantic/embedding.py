"""Matching prompts by meaning, with a sentence-embedding model that runs on this machine."""

from __future__ import annotations

import os
import re
from functools import cache, cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cuemark.errors import CassetteError
from cuemark.matching.semantic.lexical import PassageMatcher

MODEL = "Xenova/all-MiniLM-L6-v2"
# Pinned, so that a score is the same on every machine, and a model on disk is used without a request.
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("onnx/model.onnx", "tokenizer.json")
_MAX_TOKENS = 512


def _in_folder(folder: Path) -> list[str]:
    found = []
    for name in _FILES:
        path = next((path for path in (folder / name, folder / Path(name).name) if path.is_file()), None)
        if path is None:
            raise CassetteError(f"The embedding model's folder {folder} has no {Path(name).name}.")
        found.append(str(path.absolute()))
    return found


def _from_hub(name: str) -> list[str]:
    from huggingface_hub import hf_hub_download

    revision = REVISION if name == MODEL else None
    try:
        return [hf_hub_download(name, file, revision=revision) for file in _FILES]
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        command = f"hf download {name} {' '.join(_FILES)}" + (f" --revision {revision}" if revision else "")
        raise CassetteError(
            f"The embedding model {name} is not a folder, and the Hugging Face hub did not give it "
            f"({type(error).__name__}). Fetch it once with: {command}"
        ) from error


class _Model:
    """Its files are fetched at once, since a replay refuses downloads. They are loaded on first use."""

    def __init__(self, name: str) -> None:
        if not all(map(find_spec, ("huggingface_hub", "numpy", "onnxruntime", "tokenizers"))):
            raise CassetteError("The embedding matcher needs an extra: pip install 'cuemark[embeddings]'")
        is_hub_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not os.path.isdir(name)
        self._weights, self._vocabulary = (
            _from_hub(name) if is_hub_name else _in_folder(Path(name).expanduser())
        )
        self.embed = lru_cache(maxsize=4096)(self._embed)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read once, as the library loads
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1  # passages are short, and xdist has a use for the other cores
        try:
            tokenizer = Tokenizer.from_file(self._vocabulary)
            session = onnxruntime.InferenceSession(
                self._weights, settings, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # neither library has a narrower base class
            raise CassetteError(f"Cannot load the embedding model {self._weights}: {error}") from None
        tokenizer.no_padding()
        tokenizer.enable_truncation(_MAX_TOKENS)
        return tokenizer, session

    def _embed(self, text: str) -> Any:
        """The mean of the tokens' vectors, scaled to length 1."""
        import numpy

        tokenizer, session = self._loaded
        tokens = tokenizer.encode(text)
        inputs = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        given = {one.name: numpy.array([inputs[one.name]], dtype=numpy.int64) for one in session.get_inputs()}
        vector = session.run(None, given)[0][0].mean(axis=0)
        return vector / numpy.linalg.norm(vector)

    def can_read(self, words: set[str]) -> bool:
        """The model has one token for all that it does not know, so any two such words look the same."""
        tokenizer, _ = self._loaded
        return getattr(tokenizer.model, "unk_token", None) not in tokenizer.encode(" ".join(words)).tokens


_model = cache(_Model)


class EmbeddingMatcher(PassageMatcher):
    """Scores a passage by the cosine of its two wordings.

    `model` is a name on the Hugging Face hub, or a folder with `model.onnx` and `tokenizer.json`.
    With `strict`, prompts that differ in a number, a name or a negation never match.
    """

    def __init__(self, model: str | os.PathLike[str] = MODEL, *, strict: bool = True) -> None:
        super().__init__(strict=strict)
        self._model = _model(model if isinstance(model, str) else os.path.abspath(model))

    def _similarity(self, one: list[str], other: list[str]) -> float:
        if not self._model.can_read(set(one) ^ set(other)):
            return 0
        return max(0.0, float(self._model.embed(" ".join(one)) @ self._model.embed(" ".join(other))))
