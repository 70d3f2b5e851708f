"""The texts of a stored request that hold markers, and whether a sent request fits them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from cuemark.secrets import markers, value_search
from cuemark.secrets.markers import REDACTED
from cuemark.wire import jsonio
from cuemark.wire.messages import Request, grouped

JsonPath = tuple[str | int, ...]
RequestParts = dict[str, Any]

_IN_BASE64 = ("UkVEQUNURU", "JFREFDVEVE", "SRURBQ1RFR")  # the marker, at its three alignments
_MAX_TRIES = 8  # ends to try for one value, where the text after it also occurs inside it


@dataclass(frozen=True, slots=True)
class Hole:
    """A marker in a stored request, and the value that a sent one has there."""

    marker: str
    value: str
    before: str  # the text that leads up to it, or the name of a field that holds nothing else


Accepts = Callable[[Hole], bool]


def parts_of(request: Request) -> RequestParts:
    """A request as one document, in which a path leads to each of its texts."""
    url = urlsplit(request.url)
    query = grouped(parse_qsl(url.query, keep_blank_values=True, errors="surrogateescape"))
    document = jsonio.parse(request.body)
    body = {"text": request.body.decode(errors="surrogateescape")} if document is None else {"json": document}
    site = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    return {"site": site, "path": url.path, "query": query, "headers": dict(request.headers), **body}


def _request(method: str, parts: RequestParts) -> Request:
    query = urlencode(parts["query"], doseq=True, errors="surrogateescape")
    body = jsonio.dump(parts["json"]) if "json" in parts else parts["text"].encode(errors="surrogateescape")
    return Request(method, parts["site"] + parts["path"] + "?" * bool(query) + query, parts["headers"], body)


def _has_marker(text: str) -> bool:
    return REDACTED in text or any(form in text for form in _IN_BASE64)


def _marked(parts: RequestParts) -> Iterator[tuple[JsonPath, str]]:
    stack: list[tuple[JsonPath, Any]] = [((), parts)]
    while stack:
        path, value = stack.pop()
        if isinstance(value, str):
            if _has_marker(value):
                yield path, value
        elif isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            stack += [((*path, step), item) for step, item in items]


def _with(document: Any, path: JsonPath, text: str) -> Any:
    """A copy of only what lies on `path`."""
    if not path:
        return text
    copy = document.copy()
    copy[path[0]] = _with(document[path[0]], path[1:], text)
    return copy


class _Text:
    """A stored text, as the literal pieces between its markers. Base64 with a marker inside is one too."""

    def __init__(self, text: str) -> None:
        holes: list[tuple[int, int, str | _Text]] = [(*m.span(), m[0]) for m in markers.ANY.finditer(text)]
        if any(form in text for form in _IN_BASE64):
            runs = (run for run in value_search.base64_in(text) if REDACTED in run.plain)
            holes += [(run.start, run.end, _Text(run.plain)) for run in runs]
        holes.sort(key=lambda hole: hole[0])
        starts, ends = [start for start, _, _ in holes], [end for _, end, _ in holes]
        self._pieces = [text[a:b] for a, b in zip([0, *ends], [*starts, len(text)], strict=True)]
        self._holes = [hole for _, _, hole in holes]

    def _fill(self, index: int, value: str, name: str, accepts: Accepts) -> list[Hole] | None:
        marker = self._holes[index]
        if isinstance(marker, str):
            hole = Hole(marker, value, self._pieces[index][-64:] if any(self._pieces) else f"{name}=")
            return [hole] if accepts(hole) else None
        run = next(value_search.base64_in(value), None)
        return marker.fit(run.plain, name, accepts) if run and run.written == value else None

    def fit(self, sent: str, name: str, accepts: Accepts) -> list[Hole] | None:
        """What `sent` has in place of each marker, if it is otherwise the same."""
        pieces, holes = self._pieces, list[Hole]()
        if not sent.startswith(pieces[0]) or not sent.endswith(pieces[-1]):
            return None
        at, last = len(pieces[0]), len(sent) - len(pieces[-1])
        for index, piece in enumerate(pieces[1:]):
            end, filled = at - 1, None
            is_last = index == len(self._holes) - 1
            for _ in range(1 if is_last else _MAX_TRIES if piece else 256):
                end = last if is_last else sent.find(piece, end + 1, last)
                if end < at or (filled := self._fill(index, sent[at:end], name, accepts)):
                    break
            if not filled:
                return None
            holes += filled
            at = end + len(piece)
        return holes if at == len(sent) else None


@dataclass(frozen=True)
class Template:
    """Stored requests that have the same texts with markers, in the same places, share a template."""

    texts: tuple[tuple[JsonPath, str], ...]

    @classmethod
    def of(cls, stored: Request) -> Template:
        whole = "\n".join([stored.url, *stored.headers.values(), stored.body.decode("latin-1")])
        return cls(tuple(_marked(parts_of(stored))) if _has_marker(whole) else ())

    @cached_property
    def _texts(self) -> list[_Text]:
        return [_Text(text) for _, text in self.texts]

    def fit(self, method: str, sent: RequestParts, accepts: Accepts) -> tuple[Request, list[Hole]] | None:
        """The sent request with these markers in it, and what they hide. None if it does not fit them."""
        holes: list[Hole] = []
        for (path, stored), text in zip(self.texts, self._texts, strict=True):
            value = jsonio.dig(sent, *path)
            if not isinstance(value, str):
                continue  # the key tells if it may be absent
            name = next(step for step in reversed(path) if isinstance(step, str))
            if value != stored:
                if (found := text.fit(value, name, accepts)) is None:
                    return None
                holes += found
                sent = _with(sent, path, stored)
        return _request(method, sent), holes
