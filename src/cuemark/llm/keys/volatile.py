"""Parts of a request that change on each run, and so are left out of its key."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cuemark.wire import edits, jsonio
from cuemark.wire.messages import Request, Response
from cuemark.wire.patterns import DATETIME, UUID, lazy
from cuemark.wire.text import did_you_mean

NAMED = {"uuid": UUID, "datetime": DATETIME}
_STEP = lazy(r"""\.([^.\[\]]+)|\[(-?\d+|\*)\]|\[['"](.+?)['"]\]""")
# These often hold a date, but they select the model, so they must stay in the key.
_NEVER_MASKED = frozenset({"model", "modelId", "anthropic_version"})
BLANK = "<volatile>"
# A value that would need escaping cannot be put into JSON that is nested in a string.
_PLAIN = lazy(r"[ !#-\[\]-~]*")
_MIN_ECHO = 6  # a shorter value may occur in an answer by chance


def _steps(path: str) -> list[str | int]:
    matches = list(_STEP.finditer(path, 1))
    if not matches or "$" + "".join(match[0] for match in matches) != path:
        raise ValueError(f"{path!r} is not a JSON path such as '$.messages[0].content' or '$.tools[*].name'.")
    return [int(m[2]) if m[2] and m[2] != "*" else m[1] or m[2] or m[3] for m in matches]


def _children(value: Any, step: str | int) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from (name for name in sorted(value) if step in ("*", name))
    elif isinstance(value, list):
        yield from (i for i in range(len(value)) if step in ("*", i, i - len(value)))


def _header_name(rule: str) -> str:
    name = rule.partition(":")[2].strip().lower()
    if not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f"{rule!r} does not name a header, as 'header:x-run-id' does.")
    return name


def _remove(value: Any, steps: Sequence[str | int], found: list[str]) -> None:
    """Take out what is at a path, so that it is the same as in a request that never had it.

    An object that this leaves empty goes too. An item of a list is blanked, and so keeps its place.
    """
    step, *rest = steps
    children = list(_children(value, step))
    if not children and "*" not in steps:
        found.append("")  # so that the values of both sides stay in step
    for child in children:
        if rest:
            _remove(value[child], rest, found)
        else:
            found.append(value[child] if isinstance(value[child], str) else "")
        if isinstance(value, list):
            value[child] = value[child] if rest else BLANK
        elif not rest or value[child] in ({}, None):
            del value[child]


class Volatile:
    """A set of rules: "uuid", "datetime", "header:<name>", JSON paths (from `$`) and regular expressions."""

    def __init__(self, rules: Iterable[Any]) -> None:
        self.rules = tuple(rules)
        self._paths: list[list[str | int]] = []
        self._patterns: list[re.Pattern[str]] = []
        self._headers: list[str] = []
        for rule in self.rules:
            if isinstance(rule, str) and rule.lower().startswith("header:"):
                self._headers.append(_header_name(rule))
            elif isinstance(rule, str) and rule.startswith("$"):
                self._paths.append(_steps(rule))
            elif isinstance(rule, str) and rule.isalpha() and rule not in NAMED:
                hint = did_you_mean(rule.lower(), NAMED)
                raise ValueError(
                    f"{rule!r} is not 'uuid' or 'datetime', and as a pattern it matches only itself.{hint}"
                )
            elif rule and isinstance(getattr(rule, "pattern", rule), str):
                self._patterns.append(NAMED.get(rule) or re.compile(rule))
            else:
                raise ValueError(f"{rule!r} is not a name, a JSON path or a regular expression.")
        self._seen: dict[bytes, tuple[Any, list[str]]] = {}

    def _mask_text(self, text: str, found: list[str]) -> str:
        def blank(match: re.Match[str]) -> str:
            found.extend(filter(None, [match[0]]))
            return BLANK if match[0] else ""

        for pattern in self._patterns:
            text = pattern.sub(blank, text)
        return text

    def _mask_strings(self, value: Any, found: list[str], depth: int = 0) -> Any:
        """Changes `value` in place, but never a part that `_seen` holds."""
        if isinstance(value, str):
            return self._mask_text(value, found)
        if isinstance(value, list):
            if depth == 1:
                return [self._mask_once(item, found) for item in value]
            return [self._mask_strings(item, found, depth + 1) for item in value]
        if isinstance(value, dict):
            for name in sorted(value):
                if name not in _NEVER_MASKED or not isinstance(value[name], str):
                    value[name] = self._mask_strings(value[name], found, depth + 1)
        return value

    def _mask_once(self, item: Any, found: list[str]) -> Any:
        """Remembers the result, since an agent sends its tools and its whole history again each turn."""
        if (known := self._seen.get(as_sent := jsonio.dump(item))) is None:
            values: list[str] = []
            known = self._seen[as_sent] = self._mask_strings(item, values, 2), values
        found += known[1]
        return known[0]

    def mask(self, request: Request) -> tuple[Request, list[str]]:
        """`request` without its volatile parts, and the text that was there."""
        found = [request.headers.get(name, "") for name in self._headers]
        headers = {name: value for name, value in request.headers.items() if name not in self._headers}
        document = jsonio.parse(request.body)
        for steps in self._paths:
            _remove(document, steps, found)
        return self._mask_patterns(replace(request, headers=headers), document, found), found

    def mask_for_version_1(self, request: Request) -> Request:
        """Format version 1 blanked the value at a path, and left headers alone."""
        document = jsonio.parse(request.body)
        for *route, final in self._paths:
            parents = [document]
            for step in route:
                parents = [parent[child] for parent in parents for child in _children(parent, step)]
            for parent in parents:
                for child in _children(parent, final):
                    parent[child] = BLANK
        return self._mask_patterns(request, document, [])

    def _mask_patterns(self, request: Request, document: Any, found: list[str]) -> Request:
        if document is None:
            text = self._mask_text(request.body.decode(errors="surrogateescape"), found)
            body = text.encode(errors="surrogateescape")
        else:
            body = jsonio.dump(self._mask_strings(document, found) if self._patterns else document)
        return replace(request, url=self._mask_url(request.url, found), body=body)

    def _mask_url(self, url: str, found: list[str]) -> str:
        """Mask the path and the query, but not a model's name or an API's version."""
        parts = re.split(r"(^\w+://[^/]*|/(?:models?|deployments)/[^/?]+|api-version=[^&]*)", url)
        return "".join(part if i % 2 else self._mask_text(part, found) for i, part in enumerate(parts))

    def forget(self) -> None:
        self._seen.clear()


def _whole(value: str) -> str:
    """A pattern for `value` where it is not part of a longer number."""
    return r"(?<!\d)" * value[0].isdigit() + re.escape(value) + r"(?!\d)" * value[-1].isdigit()


def _replaced(response: Response, new: Mapping[str, str]) -> Response:
    pattern = re.compile("|".join(map(_whole, sorted(new, key=len, reverse=True))))
    return edits.replace_text(response, lambda text: [(*m.span(), new[m[0]]) for m in pattern.finditer(text)])


def echo(response: Response, recorded: Sequence[str], sent: Sequence[str]) -> Response:
    """`response` with this run's volatile values wherever it repeats the recorded ones."""
    if recorded == sent or len(recorded) != len(sent):
        return response
    pairs = set(zip(recorded, sent, strict=True))
    successors = Counter(old for old, _ in pairs)  # a value with two is ambiguous, and stays
    new = {
        old: now
        for old, now in pairs
        if old != now and len(old) >= _MIN_ECHO and successors[old] == 1 and now and _PLAIN.fullmatch(now)
    }
    if not new:
        return response
    if not any(old in now for now in new.values() for old in new):
        return _replaced(response, new)
    # A new value can equal another old one, so replace through placeholders.
    marks = {old: f"~cuemark~{'x' * index}~" for index, old in enumerate(new)}
    return _replaced(_replaced(response, marks), {marks[old]: now for old, now in new.items()})
