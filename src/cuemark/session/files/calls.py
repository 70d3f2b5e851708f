"""The calls in a cassette or a log, without secrets."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cuemark.errors import CallSkipped, CassetteError
from cuemark.llm.calls import Call
from cuemark.matching.config.run import current
from cuemark.prompt_cache.assertions import PromptCache
from cuemark.session.files import logs
from cuemark.session.files.foreign import convert
from cuemark.storage.fileformat.contents import StoredCalls
from cuemark.storage.importers import reading
from cuemark.storage.importers.dialects import ImportedCall
from cuemark.storage.logs.reading import KNOWN, SUFFIXES, Log, logs_in
from cuemark.wire.messages import Recording


class NumberedCalls(NamedTuple):
    calls: dict[int, Call]  # by the number that `check` gives each
    bytes: int


def recordings_of(file: StoredCalls) -> list[Recording]:
    return list(map(file.recording, range(len(file.entries))))


def _call_of_recording(recording: Recording, number: int, path: Path) -> Call:
    try:
        return Call.of(recording)
    except ValueError:
        warnings.warn(
            f"In {path}, call {number} has a bad URL, so its request is not read.", CallSkipped, stacklevel=1
        )
        return Call.of(replace(recording, source=None))


def calls_of(recordings: list[Recording], path: Path) -> list[Call]:
    return [_call_of_recording(recording, number, path) for number, recording in enumerate(recordings)]


def scrubbed_calls(file: StoredCalls | reading.Foreign, path: Path) -> list[Call]:
    if isinstance(file, StoredCalls):
        recordings = recordings_of(file)
    else:
        recordings = convert(file.exchanges, path, current().resolve({})).recordings
    return calls_of(recordings, path)


def ids_of(conversation: object) -> list[str]:
    """From the argument `conversation`, which is one id, several or None."""
    if conversation is None:
        return []
    ids = conversation if isinstance(conversation, list | tuple) else [conversation]
    if not ids or any(type(id) not in (str, int) for id in ids):
        raise TypeError("conversation must be an id that `cuemark check` prints, or a list of such ids.")
    return list(map(str, ids))


def of_log(exchanges: Mapping[int, ImportedCall], path: Path) -> NumberedCalls:
    """`exchanges` are by their numbers."""
    size_bytes = sum(len(one.request.body) + len(one.response.body) for one in exchanges.values())
    found = convert(list(exchanges.values()), path, current().resolve({}))
    numbers, calls = list(exchanges), calls_of(found.recordings, path)
    return NumberedCalls(dict(zip((numbers[at] for at in found.places), calls, strict=True)), size_bytes)


def numbers_in(calls: list[Call], conversations: Sequence[str], path: Path) -> list[int]:
    """Those of a cassette's calls that belong to `conversations`. With none given, all."""
    if not conversations:
        return list(range(len(calls)))
    ids = {row.call: str(row.conversation) for row in PromptCache(calls).rows}
    logs.require(conversations, ids.values(), path)
    return [number for number, id in ids.items() if id in conversations]


def of_cassette(path: Path, conversations: Sequence[str] = ()) -> NumberedCalls:
    file = reading.read(path)
    calls = scrubbed_calls(file, path)
    return NumberedCalls({at: calls[at] for at in numbers_in(calls, conversations, path)}, file.bytes)


def _read_log(log: Log, conversations: Sequence[str], path: Path) -> NumberedCalls:
    try:
        exchanges = logs.chosen(log, conversations, path)
    finally:
        for problem in log.problems:
            warnings.warn(problem, CallSkipped, stacklevel=1)
    if not log.calls:
        raise CassetteError(f"The log in {path} has no call to a model.", path=path)
    return of_log(exchanges, path)


def read(path: Path, conversations: Sequence[str] = ()) -> NumberedCalls:
    """`path` is a cassette, a log, or a folder whose logs make up one. Raises `CassetteError`."""
    try:
        if files := logs_in(path):
            return _read_log(Log(files), conversations, path)
    except OSError as error:
        raise CassetteError(f"Cannot read {error.filename or path}: {error.strerror}.", path=path) from None
    if path.is_dir():
        raise CassetteError(f"There is no log in the folder {path}. {KNOWN}", path=path)
    if path.name.lower().endswith(SUFFIXES) and path.is_file():
        raise reading.OtherData(f"{path} is not a log of a known format. {KNOWN}", path=path)
    try:
        return of_cassette(path, conversations)
    except reading.OtherData as error:
        raise reading.OtherData(f"{error} {KNOWN}", path=path) from None
