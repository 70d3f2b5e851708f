"""Reading a cassette of any format. The content says which it is, not the name."""

from __future__ import annotations

import codecs
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuemark.errors import CallSkipped, CassetteError
from cuemark.storage.fileformat import document
from cuemark.storage.fileformat.contents import StoredCalls
from cuemark.storage.fileformat.document import unreadable
from cuemark.storage.importers import cassetter, dialects
from cuemark.storage.importers.dialects import ImportedCall
from cuemark.storage.importers.size_limit import GZIP, Allowance, PastLimit
from cuemark.wire import jsonio
from cuemark.wire.text import one_line

SUFFIXES = (".json", ".yaml", ".yml", ".har", ".json.gz", ".yaml.gz", ".yml.gz", ".har.gz")

_MAX_SKIPPED = 100  # more odd calls than this mean a file of another kind
_OURS = re.compile(rb'"cuemark"\s*:\s*\d')
_JSON = re.compile(rb"\s*(?:\[|\{(?!\w))")  # a bare name starts YAML in flow style
_JSON_MARK = re.compile(rb'"(?:interactions|entries|responses?)"\s*:\s*[\[{]')
_YAML_MARK = re.compile(rb"""^(?:\{?["']?(?:interactions|requests|responses)["']?|- request):""", re.M)
_YAML_CALL = re.compile(rb"""^\{?["']?interactions["']?:|\b(?:uri|status)["']?:""", re.M)


class NotACassette(CassetteError):
    """A file can be read, but is not the kind of cassette that was asked for."""


class OtherData(NotACassette):
    """A file is no recorder's cassette at all."""


@dataclass(frozen=True, slots=True)
class Foreign:
    """The calls in another recorder's file, and the file's size."""

    exchanges: list[ImportedCall]
    bytes: int


def stem(path: Path) -> str:
    """A cassette's name without the suffix of its format."""
    suffix = next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")
    return path.name[: len(path.name) - len(suffix)]


def _parse(data: bytes, path: Path, allowance: Allowance) -> Any:
    """The document in a file that may be another recorder's, or None."""
    is_json = bool(_JSON.match(data))
    parsed = jsonio.parse(data) if is_json else None
    if parsed is not None and not jsonio.is_too_deep(parsed):
        return parsed
    # A project has JSON and YAML of all kinds, some with comments or templates. Those are not ours to judge.
    marked = (_JSON_MARK if is_json else _YAML_MARK).search(data)
    if not marked and (data.strip() or "cassettes" not in path.parts):
        return None
    if is_json or not marked:
        if parsed is None:
            document.parse(data, path)  # it says what is wrong with the JSON
        raise unreadable(path, f"it is {jsonio.PAST_THE_LIMIT}")
    from cuemark.storage.importers import yaml_data

    try:
        return yaml_data.parse(data, allowance)
    except yaml_data.BadYaml as error:
        document.refuse_conflict(data, path)
        if not _YAML_CALL.search(data):  # such as an OpenAPI file, whose `responses` are no recordings
            return None
        raise unreadable(path, one_line(str(error), 300), error.line) from None


def _why(error: Exception) -> str:
    # Other errors quote the value, which may be a secret.
    is_ours = type(error) is ValueError and str(error).startswith(("its ", "reading a "))
    return f"it lacks {error}" if type(error) is KeyError else str(error) if is_ours else "it is malformed"


def _listed(parsed: Any, name: str) -> list[Any]:
    return found if type(found := jsonio.dig(parsed, name)) is list else []


def _foreign(parsed: Any, path: Path, size_bytes: int, allowance: Allowance) -> Foreign:
    calls = dialects.interactions(parsed)
    if calls is None:
        raise OtherData(f"{path} is not a cassette of cuemark, vcrpy or cassetter, nor HAR.", path=path)
    kinds: list[tuple[str, list[Any], Callable[[Any], list[ImportedCall]]]] = [
        ("call", calls, lambda call: [dialects.exchange(call, allowance)]),
        (
            "gRPC call",
            _listed(parsed, "grpc_interactions"),
            lambda rpc: cassetter.grpc_exchanges(rpc, allowance),
        ),
        ("WebSocket", _listed(parsed, "ws_interactions"), cassetter.socket_exchanges),
    ]
    exchanges, problems = [], []
    for what, given, convert in kinds:
        for number, call in enumerate(given):
            try:
                exchanges += convert(call)
            except dialects.MALFORMED as error:
                problems.append(f"{what} {number} cannot be used, as {_why(error)}")
                if len(problems) > _MAX_SKIPPED:
                    raise unreadable(path, problems[-1]) from None
    if problems and not exchanges:
        raise unreadable(path, problems[0])
    for problem in problems:
        warnings.warn(f"In {path}, {problem}. The others are numbered without it.", CallSkipped, stacklevel=1)
    return Foreign(exchanges, size_bytes)


def read(path: Path) -> StoredCalls | Foreign:
    """Nothing in the file is ever run. Raises `CassetteError`; `NotACassette` for other files.

    A foreign call that cannot be read is left out, with a `CallSkipped` warning.
    """
    raw = document.read(path)
    if raw is None:
        raise unreadable(path, "No such file or directory")
    if raw.startswith((b'{"cuemark":', b"version https://git-lfs")):
        return StoredCalls(path, raw)
    allowance = Allowance(len(raw))
    try:
        data = allowance.gunzip(raw) if raw.startswith(GZIP) else raw
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16").encode()
        data = data.removeprefix(codecs.BOM_UTF8)
        if _OURS.search(data, 0, 200) or _OURS.search(data, max(0, len(data) - 200)):
            return StoredCalls(path, raw)  # a formatter may have moved the version to the end
        return _foreign(_parse(data, path, allowance), path, len(raw), allowance)
    except (PastLimit, ValueError) as error:
        raise unreadable(path, error) from None
