"""Parts of a request that change on each run, and so are left out of its key."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from cuemark.wire import edits, jsonio
from cuemark.wire.messages import Request, Response

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_TIME = r"\d?\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z\b|[+-]\d\d:?\d\d\b| (?:UTC|GMT)\b)?"
_DATE = (
    rf"{_WEEKDAY}(?:\d{{4}}[-/]\d\d[-/]\d\d|\d?\d[/.]\d?\d[/.]\d{{4}}"
    rf"|{_MONTH} +\d?\d(?:st|nd|rd|th)?,? (?:\d\d:\d\d:\d\d )?\d{{4}}"
    rf"|\d?\d(?:st|nd|rd|th)? {_MONTH},? \d{{4}})"
)
NAMED = {
    "uuid": re.compile(r"(?<![0-9a-f])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-f])", re.I),
    "datetime": re.compile(
        rf"(?=[\dADFJMNOSTW])(?<![\d:])(?:{_DATE}(?:(?:T|,? |,? at ){_TIME})?"
        rf"|(?=\d?\d:\d\d(?::| ?[AaPp][Mm]\b| UTC| GMT)|\d\d:\d\d){_TIME})(?!\d)"
    ),
}
_STEP = re.compile(r"""\.([^.\[\]]+)|\[(-?\d+|\*)\]|\[['"](.+?)['"]\]""")
# These often hold a date, and choose who answers.
_NEVER_MASKED = frozenset({"model", "modelId", "anthropic_version"})
_MIN_ECHO = 6  # a shorter value may stand in an answer by chance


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


class Volatile:
    """A set of rules: "uuid", "datetime", JSON paths (from `$`) and regular expressions."""

    def __init__(self, rules: Iterable[Any]) -> None:
        self.rules = tuple(rules)
        self._paths: list[list[str | int]] = []
        self._patterns: list[re.Pattern[str]] = []
        for rule in self.rules:
            if isinstance(rule, str) and rule.startswith("$"):
                self._paths.append(_steps(rule))
            elif isinstance(rule, str) and rule.isalpha() and rule not in NAMED:
                from difflib import get_close_matches

                hint = "".join(
                    f" Did you mean {name!r}?" for name in get_close_matches(rule.lower(), NAMED, 1, 0.5)
                )
                raise ValueError(
                    f"{rule!r} is not 'uuid' or 'datetime', and as a pattern it matches only itself.{hint}"
                )
            elif rule and isinstance(rule, str | re.Pattern):
                self._patterns.append(NAMED.get(rule) or re.compile(rule))  # type: ignore[arg-type]
            else:
                raise ValueError(f"{rule!r} is not a name, a JSON path or a regular expression.")
        self._seen: dict[str, tuple[str, list[str]]] = {}

    def _mask_text(self, text: str, found: list[str]) -> str:
        if text not in self._seen:  # an agent sends its whole history again each turn
            values: list[str] = []
            masked = text
            for pattern in self._patterns:
                values += [match[0] for match in pattern.finditer(masked)]
                masked = pattern.sub("<volatile>", masked)
            self._seen[text] = masked, values
        masked, values = self._seen[text]
        found += values
        return masked

    def _mask_strings(self, value: Any, found: list[str]) -> Any:
        if isinstance(value, str):
            return self._mask_text(value, found)
        if isinstance(value, list):
            return [self._mask_strings(item, found) for item in value]
        if isinstance(value, dict):
            for name in sorted(value):
                if name not in _NEVER_MASKED:
                    value[name] = self._mask_strings(value[name], found)
        return value

    def mask(self, request: Request) -> tuple[Request, list[str]]:
        """`request` with its volatile parts blanked, and the text that stood there."""
        found: list[str] = []
        document = jsonio.parse(request.body)
        for *route, final in self._paths:
            parents = [document]
            for step in route:
                parents = [parent[child] for parent in parents for child in _children(parent, step)]
            for parent in parents:
                for child in _children(parent, final):
                    found.append(parent[child] if isinstance(parent[child], str) else "")
                    parent[child] = "<volatile>"
        if document is None:
            text = self._mask_text(request.body.decode(errors="surrogateescape"), found)
            body = text.encode(errors="surrogateescape")
        else:
            body = jsonio.dump(self._mask_strings(document, found))
        return replace(request, url=self._mask_url(request.url, found), body=body), found

    def _mask_url(self, url: str, found: list[str]) -> str:
        """Mask the path and the query, but not a model's name or an API's version."""
        parts = re.split(r"(^\w+://[^/]*|/(?:models?|deployments)/[^/?]+|api-version=[^&]*)", url)
        return "".join(part if i % 2 else self._mask_text(part, found) for i, part in enumerate(parts))

    def forget(self) -> None:
        self._seen.clear()


def echo(response: Response, recorded: Sequence[str], sent: Sequence[str]) -> Response:
    """`response` with this run's volatile values wherever it repeats the recorded ones."""
    pairs = zip(recorded, sent, strict=True) if len(recorded) == len(sent) else ()
    # A value that would need escaping cannot be put into JSON that is nested in a string.
    new = {
        old: now
        for old, now in pairs
        if old != now and len(old) >= _MIN_ECHO and re.fullmatch(r"[ !#-\[\]-~]*", now)
    }
    if not new:
        return response
    pattern = re.compile("|".join(map(re.escape, sorted(new, key=len, reverse=True))))
    return edits.replace_text(response, lambda text: [(*m.span(), new[m[0]]) for m in pattern.finditer(text)])
