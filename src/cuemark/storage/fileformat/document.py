"""The text of a cassette file."""

from __future__ import annotations

import codecs
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import orjson

from cuemark.errors import CassetteError, MergeConflict
from cuemark.portable import patiently
from cuemark.storage.fileformat.call import MALFORMED, Entry
from cuemark.wire import jsonio
from cuemark.wire.patterns import lazy

VERSION = 2
MAX_FILE_BYTES = 1 << 30
# Every JSON formatter changes this line, so it shows whether the file was reformatted.
_FIRST_LINE = b'{"cuemark": %d, "calls": ['
_END = b"\n]}\n"
# Only a call's own braces stand at the start of a line.
_BETWEEN_CALLS = b"\n},\n{\n"
_SHORT_LINE, _LONG_LINE = 120, 16 << 10
_INDENT = lazy(rb"(\n( +))\2")  # orjson only indents by two, and one is enough
_FIRST_HALF = itemgetter(1)
# JSON allows these as they are. Terminals act on some, and a YAML parser refuses the file.
_UNPRINTABLE = lazy(rb"\x7f|\xc2[\x80-\x9f]|\xef\xbf[\xbe\xbf]")
_CONFLICT = lazy(rb"^(<{7}|>{7}) ", re.M)
_OURS = lazy(rb'"cuemark"\s*:\s*\d+\s*[,}]')
_TOO_DEEP = lazy("Recursion limit|depth (limit )?exceeded")  # orjson has no types for these errors
_REMEDY = " Restore it from version control, or delete it and record again."


def unreadable(path: Path, problem: object, line: int | None = None, remedy: str = "") -> CassetteError:
    where = f"{path}, line {line}" if line else path
    return CassetteError(f"Cannot read the cassette {where}: {problem}.{remedy}", path=path, line=line)


def malformed(
    path: Path, problem: str, error: Exception, line: int | None = None, remedy: str = _REMEDY
) -> CassetteError:
    """The error that reports `problem`, or the limit on nesting if that is what caused `error`."""
    is_too_deep = isinstance(error, RecursionError) or _TOO_DEEP.search(str(error))
    problem = f"it holds JSON that is {jsonio.PAST_THE_LIMIT}" if is_too_deep else problem
    return unreadable(path, problem, line, remedy)


def bad_field(path: Path, part: str, error: Exception) -> CassetteError:
    """The error for `part`, such as "call 2", when decoding it has raised one of `MALFORMED`."""
    if isinstance(error, KeyError):
        why = f"{error} is missing or unknown"
    else:
        why = str(error) if isinstance(error, ValueError) else "a field has the wrong type"
    return malformed(path, f"{part} is malformed ({why})", error)


def _contents(path: Path, size: int) -> bytes:
    """`open` would make twice the system calls, which is much of a short replay."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        blocks = [os.read(descriptor, size + 1)]
        while block := os.read(descriptor, 1 << 16):  # it was replaced by a longer one, or came in parts
            blocks.append(block)
        return b"".join(blocks)
    finally:
        os.close(descriptor)


def read(path: Path) -> bytes | None:
    """The bytes of a cassette of any format, or None if there is no such file."""
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            raise unreadable(path, "it is not a regular file")
        if found.st_size > MAX_FILE_BYTES:
            raise unreadable(path, "it is over the limit of 1 GiB")
        return patiently(lambda: _contents(path, found.st_size))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unreadable(path, error.strerror) from error


def holds(path: Path, data: bytes) -> bool:
    """Whether the file has just these bytes. It reads in blocks, which is quicker than `read`."""
    with suppress(OSError):
        if os.stat(path).st_size == len(data):
            with open(path, "rb", buffering=0) as file:
                at = 0
                while (block := file.read(1 << 16)) and data.startswith(block, at):
                    at += len(block)
                return at == len(data) and not block
    return False


def refuse_conflict(data: bytes, path: Path, remedy: str = "") -> None:
    """For a file that does not parse: raise if a merge is the reason."""
    if conflict := _CONFLICT.search(data):
        line = data.count(b"\n", 0, conflict.start()) + 1
        message = str(unreadable(path, "it holds a merge conflict", line, remedy))
        raise MergeConflict(message, path=path, line=line) from None


def _foreign(path: Path) -> CassetteError:
    advice = "If vcrpy wrote it, convert it with `cuemark import`. Otherwise give the cassette another path."
    return CassetteError(f"{path} is not a cuemark cassette. {advice}", path=path)


def _items(entry: Entry) -> list[list[Any]]:
    """The frames that hold JSON as data."""
    return [frame for frame in entry["response"].get("frames", ()) if type(frame) is list and frame[2:]]


def _bodies(entry: Entry) -> list[Any]:
    sides = [entry.get(side, {}).get("json") for side in ("request", "response")]
    return sides + [frame[2] for frame in _items(entry)]


def is_as_written(entry: Entry) -> bool:
    """Whether its JSON bodies still have the checksum that was written with them."""
    from cuemark.storage.fileformat import key_order

    return "order" not in entry or entry["order"] == key_order.note(_bodies(entry))


def _is_call(entry: Any) -> bool:
    return (
        type(entry) is dict
        and type(entry.get("key")) is str
        and type(entry.get("response")) is dict
        and type(entry.get("tests", [])) is list
    )


def _end_of_call(data: bytes, at: int) -> int:
    """Where the call at `at` ends, or -1. Long lines are skipped, as one byte is quickest to find."""
    while at >= 0:
        if (found := data.find(_BETWEEN_CALLS, at, at + _LONG_LINE + len(_BETWEEN_CALLS))) >= 0:
            return found
        at = data.find(b"\n", at + _LONG_LINE)
    return -1


def split(data: bytes, start: int = 0) -> Iterator[memoryview]:
    """The text of each call from the one at `start` on. Raises ValueError unless `join` laid it out."""
    head = _FIRST_LINE % VERSION + b"\n"
    if not data.startswith(head) or not data.endswith(_END):
        raise ValueError("another layout")
    view, start = memoryview(data), start or len(head)
    while (found := _end_of_call(data, start)) >= 0:
        yield view[start : found + len(b"\n}")]
        start = found + len(b"\n},\n")
    yield view[start : -len(_END)]


def appended_at(data: bytes, earlier: bytes) -> int:
    """Where the new calls start, if `data` is `earlier` with calls added at its end. Otherwise 0."""
    kept = memoryview(earlier)[: -len(_END)]
    if earlier.endswith(b"\n}" + _END) and data.startswith(b",\n", len(kept)) and data.startswith(kept):
        return len(kept) + len(b",\n")
    return 0


def parse_call(text: bytes | memoryview) -> Entry:
    """One of the texts that `split` gives. Raises ValueError if it is not a call."""
    entry: Entry = orjson.loads(text)
    if not _is_call(entry):
        raise ValueError("not a call")
    return entry


def parse(data: bytes, path: Path) -> list[Entry]:
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if data.startswith(b"version https://git-lfs"):
            raise CassetteError(f"{path} is a Git LFS pointer. Run `git lfs pull`.", path=path) from None
        problem = f"it is cut short or is not JSON in UTF-8 ({error.msg})"
        if _OURS.search(data):  # the fix for a conflict or for damage replaces the file
            refuse_conflict(data, path, " `--cassette-record=accept` resolves it, with no API key.")
            raise malformed(path, problem, error, error.lineno) from None
        if path.suffix in (".yaml", ".yml", ".gz") and not data.lstrip().startswith(b"{"):
            raise _foreign(path) from None
        raise malformed(path, problem, error, error.lineno, remedy="") from None
    if type(document) is not dict or type(document.get("cuemark")) not in (int, float):
        raise _foreign(path)
    if document["cuemark"] not in (1, VERSION):
        raise CassetteError(
            f"{path} has format version {document['cuemark']!r}, and this cuemark reads up to {VERSION}. "
            "Upgrade cuemark.",
            path=path,
        )
    entries = document.get("calls")
    if type(entries) is not list:
        raise unreadable(path, 'it has no list of "calls"')
    reformatted = not data.startswith(_FIRST_LINE % document["cuemark"] + b"\n")
    for number, entry in enumerate(entries):
        if not _is_call(entry):
            problem = f"call {number} lacks its key or its response, or is malformed"
            raise unreadable(path, problem, remedy=_REMEDY)
        if document["cuemark"] == 1:
            entry["format"] = 1
        if reformatted and "order" in entry:
            from cuemark.storage.fileformat import key_order

            try:
                bodies = key_order.restore(_bodies(entry), entry["order"])
            except MALFORMED as error:
                raise malformed(path, f"call {number} is malformed", error) from None
            for side, body in zip(("request", "response"), bodies[:2], strict=True):
                if body is not None:
                    entry[side]["json"] = body
            for frame, body in zip(_items(entry), bodies[2:], strict=True):
                frame[2] = body
    return entries


def _inline(value: Any) -> orjson.Fragment:
    return orjson.Fragment(orjson.dumps(value))


def _room_after(value: Any, room: int) -> int:
    """Roughly what `value` leaves of a line. Objects in a list, such as messages, never share one."""
    if type(value) not in (dict, list):
        return room - len(str(value)) - len('"",')
    if type(value) is list and len(value) > 1 and type(value[0]) is dict:
        return -1
    room -= len("{}")
    for part in chain.from_iterable(value.items()) if type(value) is dict else value:
        if room < 0:
            break
        room = _room_after(part, room)
    return room


def _laid_out(value: Any) -> Any:
    """One line for what is short, for a list of numbers, such as an embedding, and for a lone member."""
    if type(value) not in (dict, list):
        return value
    if _room_after(value, _SHORT_LINE) >= 0:
        return _inline(value)
    if type(value) is list:
        return _inline(value) if type(value[0]) in (int, float) else list(map(_laid_out, value))
    if len(value) == 1 and type(next(iter(value.values()))) not in (dict, list):
        return _inline(value)
    return {name: _laid_out(item) for name, item in value.items()}


def render_call(entry: Entry) -> bytes:
    from cuemark.storage.fileformat import key_order

    shown = {name: value for name, value in entry.items() if name != "order"}
    if any(bodies := _bodies(entry)):
        shown["order"] = key_order.note(bodies)
    for side in shown.keys() & {"request", "response"}:
        shown[side] = {
            name: list(map(_inline, value)) if name == "frames" else _laid_out(value)
            for name, value in shown[side].items()
        }
    text = _INDENT.sub(_FIRST_HALF, orjson.dumps(shown, option=orjson.OPT_INDENT_2))
    return _UNPRINTABLE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), text)


def join(texts: Sequence[bytes]) -> bytes:
    """A file of these calls. They are copied once, since they may be many megabytes."""
    pieces = [b",\n"] * (2 * len(texts) - 1)
    pieces[::2] = texts
    return b"".join([_FIRST_LINE % VERSION, b"\n", *pieces, _END])
