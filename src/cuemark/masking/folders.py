"""The project's folder and pytest's temporary ones, whose paths differ between machines and runs.

In the key, each is a label. The recording keeps the paths as they were, and `HEADER` says which
were which: on the request for matching, and on a response that names one, to give it this run's.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial

from cuemark.wire import edits, jsonio
from cuemark.wire.messages import Response

HEADER = "cuemark-folders"
ROOT, BASE_TEMP = "<root>", "<tmp>"
AGENT = "<agent"  # starts the label of a path or an id that a coding agent's request names

Paths = Mapping[str, str]  # by label

# Patterns for JSON text at any depth of nesting, and for plain text.
_SEPARATOR = r"(?:\\*/|\\+)"
_END = r"(?![\w-]|\.\w)"
_BELOW_BASE_TEMP = rf"(?P<worker>{_SEPARATOR}popen-gw\d+)?(?:{_SEPARATOR}(?P<folder>[\w-]*\d){_END})?"
_PYTESTS = b"pytest-of-"
_PYTESTS_END = re.compile(rf"pytest-of-[^/\"]{{1,100}}?{_SEPARATOR}pytest-\d+".encode())
_PYTESTS_START = re.compile(
    rb"""(?:\b[A-Za-z]:(?:(?:\\+|/)[^"\\/:]+)*(?:\\+|/)"""
    rb"""|(?:\\*/(?:[^\s"'`\\/:=,;()<>\[\]]|\\+u[0-9a-f]{4})+)*\\*/)\Z"""
)
_IN_A_NAME = re.compile(r"(?<=[\w.-])(?<!\\[nrt])(?<!\\u\w{4})", re.ASCII)
_SLASH, _BACKSLASH = b"/\\"
_MAX_START = 300

_base_temps: tuple[str, ...] = ()


def add_base_temp(path: str | os.PathLike[str] | None) -> None:
    """Note pytest's `--basetemp`. Its usual folders are known by their names."""
    global _base_temps
    if path:
        _base_temps = (*_base_temps[-7:], os.path.realpath(path))


def _spelled(path: str) -> str:
    """A pattern for `path` in any escaping. It starts with a literal, which keeps the search fast."""
    pattern = ""
    for character in path:
        if character in "/\\":
            pattern += _SEPARATOR if pattern else "/"
        elif character.isascii():
            pattern += re.escape(character)
        else:
            escaped = json.dumps(character)[1:-1].replace("\\", r"\\+")
            raw = character.encode(errors="surrogateescape").decode("latin-1")
            pattern += f"(?:{raw}|{character}|{escaped})"
    return pattern


@lru_cache(maxsize=64)
def _pattern(path: str, label: str) -> re.Pattern[str]:
    return re.compile(_spelled(path) + (_BELOW_BASE_TEMP if label == BASE_TEMP else "") + _END, re.ASCII)


def _start(match: re.Match[str]) -> int | None:
    """Where the path starts, with the escapes of its first slash. None inside a longer path or a URL."""
    text, at = match.string, match.start()
    while at and text[at - 1] == "\\" and match[0][0] == "/":
        at -= 1
    return None if _IN_A_NAME.match(text, at) else at


def _unescaped(spelling: bytes) -> str:
    text = re.sub(r"\\+/", "/", spelling.decode(errors="replace"))
    text = re.sub(r"\\+u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), text)
    return re.sub(r"\\+", r"\\", text)


def _pytests_folders(body: bytes) -> set[str]:
    found = set()
    for end in set(_PYTESTS_END.findall(body)):
        at = body.find(end)
        if start := _PYTESTS_START.search(body, max(0, at - _MAX_START), at):
            found.add(_unescaped(start[0] + end))
    return found


def _label(match: re.Match[str], path: str, found: dict[str, str]) -> str:
    """The label of a temporary folder. The number that pytest gave it depends on which tests ran before."""
    separator = "/" if path.startswith("/") else "\\"
    if match["worker"]:
        path += separator + match["worker"].lstrip("/\\")
    found.setdefault(BASE_TEMP, path)
    if not (name := match["folder"]):
        return BASE_TEMP
    kind = "tmp_path" if name.startswith("test") else "tmp:" + name.rstrip("0123456789")
    label, count = f"<{kind}>", 1
    while found.setdefault(label, path + separator + name) != path + separator + name:
        count += 1
        label = f"<{kind} {count}>"
    return label


def _labels(path: str, kind: str, found: dict[str, str], text: str) -> edits.Spans:
    spans = []
    for match in _pattern(path, kind).finditer(text):
        if (start := _start(match)) is not None:
            spans.append((start, match.end(), _label(match, path, found) if kind == BASE_TEMP else kind))
    if spans and kind != BASE_TEMP:
        found.setdefault(kind, path)
    return spans


@lru_cache(maxsize=64)
def _hint(path: str) -> bytes:
    """A part of `path` that every escaping leaves alone."""
    parts: list[str] = re.findall(r"[\w.-]*", path, re.ASCII)
    return max(parts, key=len).encode()


class Folders:
    """The folders to replace with labels: this run's, and perhaps also those of a recording."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self._paths = {path: label for path, label in labels.items() if _hint(path)[1:]}  # not "/" or "C:\\"
        self._is_windows = any("\\" in path for path in self._paths)
        self._hints = (_PYTESTS, *set(map(_hint, self._paths)))

    def including(self, noted: Paths) -> Folders:
        more = {path: label for label, path in noted.items() if label.startswith((ROOT, BASE_TEMP, AGENT))}
        return Folders(self._paths | more)

    def mask(self, body: bytes) -> tuple[bytes, Paths]:
        """`body` with labels in place of the folders, and the path of each label."""
        # One byte is found much faster than a word.
        has_separator = _SLASH in body or (self._is_windows and _BACKSLASH in body)
        if not has_separator or not any(map(body.__contains__, self._hints)):
            return body, {}
        paths = dict.fromkeys(_pytests_folders(body), BASE_TEMP) | self._paths
        text, found = body.decode("latin-1"), dict[str, str]()
        for path in sorted(paths, key=len, reverse=True):  # one may be inside another
            text = edits.splice([text], partial(_labels, path, paths[path], found))[0]
        return (text.encode("latin-1") if found else body), found


@lru_cache(maxsize=16)
def _of_this_run(roots: tuple[str, ...], base_temps: tuple[str, ...]) -> Folders:
    roots = (*roots, *map(os.path.realpath, roots[:1]))
    return Folders(dict.fromkeys(roots, ROOT) | dict.fromkeys(base_temps, BASE_TEMP))


def of_this_run(*roots: str) -> Folders:
    """With the first of `roots` as the project's folder on this machine."""
    return _of_this_run(roots, _base_temps)


def note(paths: Paths) -> str:
    """The value of `HEADER`."""
    return json.dumps(dict(sorted(paths.items())))


def noted(value: str | None) -> Paths:
    paths = jsonio.parse(value.encode()) if value else None
    return {k: v for k, v in paths.items() if isinstance(v, str) and v} if isinstance(paths, dict) else {}


def _spans(paths: Paths, text: str) -> edits.Spans:
    spans: dict[int, tuple[int, int, str]] = {}
    for label, path in sorted(paths.items(), key=lambda item: len(item[1])):  # the longest stays
        for match in _pattern(path, ROOT).finditer(text):
            if (start := _start(match)) is not None:
                spans[start] = start, match.end(), f"~cuemark~{label}~"
    return sorted(spans.values())


def with_note(response: Response, paths: Paths) -> Response:
    """`response`, with `HEADER` if it names any of `paths`."""
    if response.header(HEADER):  # it comes from an earlier run
        return response
    if edits.replace_text(response, partial(_spans, paths)).chunks == response.chunks:
        return response
    return replace(response, headers=[*response.headers, (HEADER, note(paths))])


def echo(response: Response, now: Paths) -> Response:
    """`response` without `HEADER`, and with this run's folders in place of those that it lists."""
    before = {label: path for label, path in noted(response.header(HEADER)).items() if label in now}
    response = replace(response, headers=[pair for pair in response.headers if pair[0] != HEADER])
    if all(path == now[label] for label, path in before.items()):
        return response

    def fill(text: bytes) -> bytes:
        for label in before:  # a backslash would need the escapes of its depth, and Windows takes a slash too
            path = now[label].replace("\\", "/").encode(errors="replace")
            text = text.replace(f"~cuemark~{label}~".encode(), path)
        return text

    # A new path can hold an old one, so replace through placeholders.
    response = edits.replace_text(response, partial(_spans, before))
    return replace(response, chunks=[edits.edit_frame(c, response.framing, fill) for c in response.chunks])
