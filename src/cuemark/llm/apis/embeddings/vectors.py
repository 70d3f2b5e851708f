"""The sizes of models' vectors, and the forms in which APIs send them."""

from __future__ import annotations

import re
import struct
from base64 import b64encode
from collections.abc import Sequence

from cuemark.errors import CassetteError

Vector = list[float]

# By a pattern for the model's name. The first that is found counts.
_SIZES = {
    r"text-embedding-3-large|gemini-embedding|text-embedding-large": 3072,
    r"text-embedding-(3-small|ada)|titan-embed-(text-v1|g1)|embed-v4|codestral-embed": 1536,
    r"embed-v5": 2048,
    r"embed-\w+-light|minilm|bge-small": 384,
    r"embedding-00\d|gecko|nomic-embed-text|embeddinggemma|bge-base": 768,
    r"titan-embed|embed-(english|multilingual)|mistral-embed|voyage|mxbai-embed-large|bge-(m3|large)": 1024,
}


def usual_size(model: str, otherwise: int) -> int:
    return next((size for names, size in _SIZES.items() if re.search(names, model, re.I)), otherwise)


def _bytes(vector: Vector) -> list[int]:
    """From -127 to 127."""
    peak = max(map(abs, vector)) or 1
    return [round(127 * number / peak) for number in vector]


def bits(vector: Vector) -> list[int]:
    return [int(number > 0) for number in vector]


def _packed(vector: Vector) -> list[int]:
    """Eight numbers to a byte, the first in its highest bit."""
    digits = "".join(map(str, bits(vector)))
    return [int(digits[at : at + 8].ljust(8, "0"), 2) for at in range(0, len(digits), 8)]


def as_numbers(vector: Vector, kind: object) -> Sequence[float]:
    match kind:
        case "float":
            return vector
        case "int8":
            return _bytes(vector)
        case "uint8":
            return [number + 128 for number in _bytes(vector)]
        case "binary":
            return [number - 128 for number in _packed(vector)]
        case "ubinary":
            return _packed(vector)
    raise CassetteError(f"cassette.embed does not know the encoding {kind!r:.80}. Record this call.")


def as_base64(vector: Vector, kind: str = "float") -> str:
    numbers = as_numbers(vector, kind)
    code = {"float": "f", "int8": "b", "binary": "b"}.get(kind, "B")
    return b64encode(struct.pack(f"<{len(numbers)}{code}", *numbers)).decode()
