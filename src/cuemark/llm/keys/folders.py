"""The project's folder and pytest's temporary ones, whose paths differ between machines and runs.

In the key, each is a label, and the path below it has slashes. The recording keeps the paths as they were,
and `HEADER` says which were which: on the request for matching, and on a response that names one, to give
it this run's.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import zip_longest

from cuemark.llm.keys import separators
from cuemark.wire import edits, jsonio
from cuemark.wire.messages import Response
from cuemark.wire.patterns import lazy

HEADER = "cuemark-folders"
ROOT, BASE_TEMP = "<root>", "<tmp>"
AGENT = "<agent"  # starts the label of a path or an id that a coding agent's request names

Paths = Mapping[str, str]  # by label

# Patterns for JSON text at any depth of nesting, and for plain text.
_SEPARATOR = r"(?:\\*/|\\+)"
_END = r"(?![\w-]|\.\w)"
_BELOW_BASE_TEMP = rf"(?P<worker>{_SEPARATOR}popen-gw\d+)?(?:{_SEPARATOR}(?P<folder>[\w-]*\d){_END})?"
_PYTESTS = b"pytest-of-"
_PYTESTS_END = lazy(rf"pytest-of-[^/\"]{{1,100}}?{_SEPARATOR}pytest-\d+".encode())
_FROM_THE_ROOT = rb"""(?:\\*/(?:[^\s"'`\\/:=,;()<>\[\]]|\\+u[0-9a-f]{4})+)*\\*/"""
_FROM_A_DRIVE = rb"""(?:(?:\\+[^"\\/:]+)*\\+|(?:/(?:[^"\\/:]|\\+u[0-9a-f]{4})+(?<! ))*/)"""
_PYTESTS_START = lazy(rb"(?:(?:\b|(?<=\\[nrt]))[A-Za-z]:%s|%s)\Z" % (_FROM_A_DRIVE, _FROM_THE_ROOT))
_USUAL_BASE_TEMP = lazy(r"pytest-of-[^/\\]+[/\\]pytest-\d+([/\\]popen-gw\d+)?\Z")
_IN_A_NAME = lazy(r"(?<=[\w.-])(?<!\\[nrt])(?<!\\u\w{4})", re.ASCII)
_SLASH, _BACKSLASH = b"/\\"
_MAX_START = 300
_FILE_URL = "file://"  # a drive follows it after one more slash
_HELD_NAME = lazy(rb"~cuemark~([0-9a-f]*)_")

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


def _pytests_folders(body: bytes) -> set[str]:
    found = set()
    for end in set(_PYTESTS_END.findall(body)):
        at = body.find(end)
        if start := _PYTESTS_START.search(body, max(0, at - _MAX_START), at):
            found.add(separators.unescaped((start[0] + end).decode(errors="replace")))
    return found


def _is_same(path: str, other: str) -> bool:
    return path.replace("\\", "/") == other.replace("\\", "/")


def _label(match: re.Match[str], path: str, found: dict[str, str]) -> str:
    """The label of a temporary folder. The number that pytest gave it depends on which tests ran before."""
    separator = "\\" if "\\" in path else "/"
    if match["worker"]:
        path += separator + match["worker"].lstrip("/\\")
    found.setdefault(BASE_TEMP, path)
    if not (name := match["folder"]):
        return BASE_TEMP
    kind = "tmp_path" if name.startswith("test") else "tmp:" + name.rstrip("0123456789")
    label, count = f"<{kind}>", 1
    while not _is_same(found.setdefault(label, path + separator + name), path + separator + name):
        count += 1
        label = f"<{kind} {count}>"
    return label


@dataclass(frozen=True, slots=True)
class _Mention:
    """A place where a text names a folder."""

    label: str
    start: int
    match: re.Match[str]

    @property
    def separator(self) -> str:
        return separators.used_in(self.match[0])

    @property
    def start_in_a_url(self) -> int:
        """With the slash before a drive, which any other system's folder has as its own first."""
        is_in_url = self.match.string.endswith(f"{_FILE_URL}/", 0, self.start)
        return self.start - (is_in_url and separators.is_of_windows(self.match[0]))


def _mentions(path: str, label: str, text: str, kind: str = ROOT) -> list[_Mention]:
    matches = _pattern(path, kind).finditer(text)
    return [_Mention(label, start, match) for match in matches if (start := _start(match)) is not None]


def _with_rests(mentions: list[_Mention], text: str) -> Iterator[tuple[_Mention, Iterator[tuple[int, int]]]]:
    """Each mention, with the separators of the path below it."""
    for mention, following in zip_longest(mentions, mentions[1:]):
        end = following.start_in_a_url if following else len(text)
        yield mention, separators.below(text, mention.match.end(), end, mention.separator)


def _labels(path: str, kind: str, found: dict[str, str], text: str) -> edits.Spans:
    spans, is_of_windows = [], separators.is_of_windows(path)
    for mention, rest in _with_rests(_mentions(path, kind, text, kind), text):
        # An answer gets the folder with the separators that the request gave it.
        as_sent = path.replace("\\", "/") if is_of_windows and mention.separator == "/" else path
        if kind == BASE_TEMP:
            label = _label(mention.match, as_sent, found)
        else:
            label = kind
            found.setdefault(kind, as_sent)
        spans.append((mention.start_in_a_url, mention.match.end(), label))
        if mention.separator != "/":
            spans += [(start, end, "/") for start, end in rest]
    return spans


@lru_cache(maxsize=64)
def _hint(path: str) -> bytes:
    """A part of `path` that every escaping leaves alone."""
    parts: list[str] = re.findall(r"[\w.-]*", path, re.ASCII)
    return max(parts, key=len).encode()


class Folders:
    """The folders to replace with labels: this run's, and perhaps also those of a recording."""

    def __init__(self, labels: Mapping[str, str], *, is_windows: bool = False) -> None:
        self._paths = {path: label for path, label in labels.items() if _hint(path)[1:]}  # not "/" or "C:\\"
        self._is_windows = is_windows or any("\\" in path for path in self._paths)
        self._hints = (_PYTESTS, *set(map(_hint, self._paths)))

    def including(self, noted: Paths) -> Folders:
        """pytest's usual folders are found by their names. An old note may have too long a path for one."""
        more = {
            path: label
            for label, path in noted.items()
            if label.startswith((ROOT, AGENT)) or (label == BASE_TEMP and not _USUAL_BASE_TEMP.search(path))
        }
        return Folders(self._paths | more, is_windows=any("\\" in path for path in noted.values()))

    def mask(self, body: bytes) -> tuple[bytes, Paths]:
        """`body` with labels in place of the folders, and the path of each label."""
        # One byte is found much faster than a word.
        has_separator = _SLASH in body or (self._is_windows and _BACKSLASH in body)
        if not has_separator or not any(map(body.__contains__, self._hints)):
            return body, {}
        paths = dict.fromkeys(_pytests_folders(body), BASE_TEMP) | self._paths
        text, found = body.decode("latin-1"), dict[str, str]()
        for path in sorted(paths, key=len, reverse=True):  # one may be inside another
            spans = _labels(path, paths[path], found, text)
            text = edits.spliced(text, spans)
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


def _held(name: str) -> str:
    """A placeholder for `name`. It ends like a name, so that no path seems to start after it."""
    return f"~cuemark~{name.encode(errors='replace').hex()}_" if name else ""


def _separator_for(path: str, mention: _Mention) -> str:
    """The separator with which `path` takes the place of `mention`."""
    text = mention.match.string
    if separators.is_of_windows(path) and separators.is_of_windows(mention.match[0]):
        return mention.separator
    if "\\" in path and not text.endswith(_FILE_URL, 0, mention.start):
        return separators.for_windows(text, mention.start)
    return "/"


def _spans(before: Paths, now: Paths, text: str) -> edits.Spans:
    by_length = sorted(before.items(), key=lambda item: len(item[1]))  # the longest stays
    by_start = {one.start: one for label, path in by_length for one in _mentions(path, label, text)}
    spans = []
    for mention, rest in _with_rests([by_start[start] for start in sorted(by_start)], text):
        path, start = now[mention.label], mention.start_in_a_url
        separator, is_of_windows = _separator_for(path, mention), separators.is_of_windows(path)
        lead = "/" if is_of_windows and text.endswith(_FILE_URL, 0, start) else ""
        names = map(_held, re.split(r"[\\/]", path))
        spans.append((start, mention.match.end(), lead + separator.join(names)))
        if is_of_windows != separators.is_of_windows(mention.match[0]):
            spans += [(start, end, separator) for start, end in rest]
    return spans


def with_note(response: Response, paths: Paths) -> Response:
    """`response`, with `HEADER` if it names any of `paths`."""
    if response.header(HEADER):  # it comes from an earlier run
        return response
    if edits.replace_text(response, partial(_spans, paths, paths)).chunks == response.chunks:
        return response
    return replace(response, headers=[*response.headers, (HEADER, note(paths))])


def echo(response: Response, now: Paths) -> Response:
    """`response` without `HEADER`, and with this run's folders in place of those that it lists."""
    before = {label: path for label, path in noted(response.header(HEADER)).items() if label in now}
    response = replace(response, headers=[pair for pair in response.headers if pair[0] != HEADER])
    if all(_is_same(path, now[label]) for label, path in before.items()):
        return response
    # A new path can hold an old one, so replace through placeholders.
    response = edits.replace_text(response, partial(_spans, before, now))
    fill = partial(_HELD_NAME.sub, lambda held: bytes.fromhex(held[1].decode()))
    return replace(response, chunks=[edits.edit_frame(c, response.framing, fill) for c in response.chunks])
