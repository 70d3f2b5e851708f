"""Finding a value again however it is written: escaped, percent-encoded, or in base64."""

from __future__ import annotations

import base64
import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote, unquote_plus

PLAIN = re.compile(r"[A-Za-z0-9_.-]+")  # no encoder changes these
_BACKSLASHES = r"(?:\\|%(?:25)*5[Cc])*+"
_MAX_ESCAPES = 400  # more than a private key needs. The pattern for each is slow to compile
_LETTER_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", " ": r"\+"}
_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}

_DIGIT = r"[A-Za-z0-9+/_-]"
_LINE_END = r"(?:\\++[rn]|[\r\n]){1,2}"
_BASE64 = re.compile(
    rf"(?<!\\){_DIGIT}{{11,}}+(?:(?:(?<={_DIGIT}{{60}}){_LINE_END}|\\++/|%2[BF]){_DIGIT}++)*+(?:=|%3D){{,2}}"
)
_STANDARD = bytes.maketrans(b"-_", b"+/")
MAX_NESTED_BASE64 = 2
_MAX_SHIFTED = 4096  # a longer run is an attachment, which starts where its run does

_FEW = 64  # up to here, one search for each is faster than the index
# A needle of `_GRAM + _STRIDE - 1` characters covers one of the grams that are read from the text.
_GRAM, _STRIDE = 4, 5


def _character(character: str) -> str:
    if PLAIN.match(character):
        return re.escape(character)
    if character == "\\":
        return _BACKSLASHES
    data, code = character.encode(errors="replace"), ord(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [
        _BACKSLASHES.join(f"u{unit}" for unit in units),
        _BACKSLASHES.join(f"x{byte:02x}" for byte in data),
        "".join(f"%(?:25)*{byte:02x}" for byte in data),
        f"&(?:amp;)*(?:#0*{code}|#x0*{code:x}|{_ENTITIES.get(character, '#')});",
    ]
    forms = [f"(?i:{'|'.join(escapes)})", re.escape(character), re.escape(data.decode("latin-1"))]
    forms += [_LETTER_ESCAPES[character]] if character in _LETTER_ESCAPES else []
    return f"{_BACKSLASHES}(?:{'|'.join(dict.fromkeys(forms))})"


def escaped(value: str) -> re.Pattern[str]:
    """A pattern for `value` however often it was escaped for JSON, Python, a URL or XML."""
    if len(PLAIN.sub("", value)) > _MAX_ESCAPES:
        once = json.dumps(value)[1:-1]
        return re.compile("|".join(f"({re.escape(form)})" for form in (json.dumps(once)[1:-1], once, value)))
    start = "" if PLAIN.match(value) else r"(?<!\\)(?<!%5[Cc])"  # try each run of backslashes once
    return re.compile(start + "".join(map(_character, value)))


_cached_escaped = lru_cache(maxsize=1024)(escaped)


def _unescaped(text: str) -> str:
    with suppress(ValueError):
        return str(json.loads(f'"{text}"'))
    return text


def _from_bytes(text: str) -> str:
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text


def readings(text: str) -> set[str]:
    """`text`, and all that it may be the escaped form of."""
    ways = (_unescaped, _from_bytes, unquote, unquote_plus, html.unescape)
    found = newest = {text}
    for _ in range(6):
        undone = {undo(one) for one in newest for undo in ways}
        newest = undone - found
        found = found | newest
    return found


@dataclass(frozen=True, slots=True)
class Base64:
    """A stretch of text that decodes to `plain`, whose characters stand for bytes."""

    start: int
    end: int
    written: str
    plain: str

    def encode(self, plain: str) -> str:
        """Another text, written as this one was."""
        is_urlsafe = "-" in self.written or "_" in self.written
        new = (base64.urlsafe_b64encode if is_urlsafe else base64.b64encode)(plain.encode("latin-1")).decode()
        if len(self.plain) % 3 and not self.written.endswith(("=", "%3D")):
            new = new.rstrip("=")
        return quote(new, safe="") if "%" in self.written else new


def _decoded(written: str) -> str:
    if "\\" in written or "%" in written:
        written = unquote(re.sub(r"\\++[rn]?", "", written))
    digits = written.encode().translate(_STANDARD, b"\r\n=")
    return base64.b64decode((digits[:-1] if len(digits) % 4 == 1 else digits) + b"==").decode("latin-1")


def base64_in(text: str) -> Iterator[Base64]:
    """All that may be base64. A short run is read from four starts, since a path may lead up to it."""
    for match in _BASE64.finditer(text):
        run, (start, end) = match[0], match.span()
        if not run[1:].islower():
            for shift in range(4 if len(run) <= _MAX_SHIFTED else 1):
                yield Base64(start + shift, end, run[shift:], _decoded(run[shift:]))


def all_decoded(text: str, depth: int = 0) -> Iterator[str]:
    """What the base64 in `text` decodes to, and the base64 in that."""
    for run in base64_in(text) if depth < MAX_NESTED_BASE64 else ():
        yield run.plain
        yield from all_decoded(run.plain, depth + 1)


class KnownValues:
    """Searches a text for known values, in a time that does not grow with their number.

    Each value is looked for by its needle: its longest part that no escaping changes.
    """

    def __init__(self) -> None:
        self._values: dict[str, set[str]] = {}  # by needle
        self._in_order: list[str] = []  # the needles, as they were added
        self._short: list[str] = []
        self._grams: dict[str, set[tuple[int, int]]] = {}  # the offset in a needle, and that needle's length

    def __len__(self) -> int:
        """The number of needles."""
        return len(self._in_order)

    def add(self, value: str) -> None:
        needle = max(PLAIN.findall(value), key=len, default="")
        is_new = needle not in self._values
        self._values[needle] = self._values.get(needle, set()) | {value}
        if is_new:
            if len(needle) < _GRAM + _STRIDE - 1:
                self._short.append(needle)
            else:
                for at in range(_STRIDE):
                    self._grams.setdefault(needle[at : at + _GRAM], set()).add((at, len(needle)))
            self._in_order.append(needle)  # last, since another thread takes it for ready

    def with_needle(self, needle: str) -> set[str]:
        return self._values[needle]

    def needles_in(self, text: str, *, since: int) -> set[str]:
        """The needles in `text`. The first `since` that were added may be left out."""
        if len(self) - since <= _FEW:
            return {needle for needle in self._in_order[since:] if needle in text}
        return {needle for _, needle in self._needles(text)}

    def _needles(self, text: str) -> Iterator[tuple[int, str]]:
        is_few = len(self._values) <= _FEW
        for needle in list(self._values) if is_few else self._short:
            at = text.find(needle)
            while at >= 0:
                yield at, needle
                at = text.find(needle, at + len(needle)) if needle else -1
        for at in () if is_few else range(0, len(text), _STRIDE):
            for offset, length in tuple(self._grams.get(text[at : at + _GRAM], ())):
                if (needle := text[at - offset : at - offset + length]) in self._values:
                    yield at - offset, needle

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start and end of each known value in `text`, and that value."""
        patterns: dict[str, re.Pattern[str]] = {}
        for at, needle in self._needles(text):
            for value in self._values[needle]:
                if value == needle:
                    yield at, at + len(value), value
                elif value not in patterns:
                    patterns[value] = _cached_escaped(value)
        for value, pattern in patterns.items():
            yield from ((*match.span(), value) for match in pattern.finditer(text) if match[0])
