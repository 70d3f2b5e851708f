"""Shorter tool outputs, by content type.

The result depends on the input alone, is never longer, and says what it left out. Error lines are
always kept. A text that already says what was left out is returned as it is.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from cuemark.wire import jsonio

# The result has about a tenth of the characters, within these bounds, plus its error lines.
_SHARE = 10
_MIN_CHARS = 200
_MAX_CHARS = 4000
_LONG_LINE = 2000
_CHUNK = 200
_SAMPLE_LINES = 60

_NOTE = re.compile(r"\[\.\.\. \d+ [a-z]+ left out\]")
# Searched for in lower case, which is several times faster than ignoring case.
_ERROR = re.compile(
    r"error|exception|traceback|fail|fatal|panic|critical|denied|refused|segfault|segmentation fault"
    r"|no such file|not found|timed out|err(?<=\berr)\b|\ne {3}"
)
_DIFF = re.compile(r"^(?:diff --git |@@ -\d)", re.M)
_DIFF_FILE = re.compile(r"diff |--- |\+\+\+ ")
_DEFINITION = re.compile(
    r"\s{0,16}(?:\d+[\t:|→] *)?(?:(?:export|default|pub|public|private|protected|static|async) )*"
    r"(?:def|class|function|func|fn|interface|struct|enum|impl|trait) [\w(]"
)
_IMPORT = re.compile(r"(?:import|from|use|package|#include) ")
_SENTENCE_END = re.compile(r"(?<=[.!?]\s)|(?<=[。\n])")


def _note(count: int, unit: str) -> str:
    return f"[... {count} {unit if count != 1 else unit[:-1]} left out]"


def _budget(size: int) -> int:
    return min(max(size // _SHARE, _MIN_CHARS), _MAX_CHARS)


def _is_error(text: str) -> bool:
    return _ERROR.search("\n" + text.lower()) is not None


def compress(output: Any) -> Any:
    """A shorter form of a tool's output, which is text or JSON data; or `output` itself."""
    try:
        text = output if isinstance(output, str) else jsonio.dump(output).decode()
        if _NOTE.search(text):
            return output
        budget = _budget(len(text))
        if not isinstance(output, str):
            short = _shrink_to(output, budget)
            return short if len(jsonio.dump(short).decode()) < len(text) else output
        short = _json_text(text, budget) or _plain_text(text, budget)
        return short if len(short) < len(text) and _NOTE.search(short) else output
    except (RecursionError, TypeError):  # JSON nested too deeply, or that cannot be written again
        return output


def _json_text(text: str, budget: int) -> str | None:
    if not text.lstrip("\ufeff \t\r\n").startswith(("{", "[", '"')):
        return None
    try:  # numbers stay as they were written
        document = json.loads(text.lstrip("\ufeff"), parse_float=orjson.Fragment, parse_int=orjson.Fragment)
    except ValueError:
        return None
    short = jsonio.dump(_shrink_to(document, budget)).decode()
    return short if _NOTE.search(short) else text


def _shrink_to(document: Any, budget: int) -> Any:
    errors: set[int] = set()
    _find_errors(document, errors)
    for items, chars in ((16, budget), (4, budget // 2), (2, budget // 4), (1, budget // 4)):
        short = _shrink(document, items, chars, errors)
        if len(jsonio.dump(short)) <= budget:
            break
    return short


def _reports_error(name: Any, value: Any) -> bool:
    empty = not value or (isinstance(value, orjson.Fragment) and orjson.dumps(value) == b"0")
    return not empty and _is_error(str(name))


def _find_errors(value: Any, errors: set[int]) -> bool:
    """Whether `value` reports an error. The id of each part that does goes into `errors`."""
    found = isinstance(value, str) and _is_error(value)
    if isinstance(value, dict):
        for name, item in value.items():
            found |= _find_errors(item, errors) or _reports_error(name, item)
    elif isinstance(value, list):
        for item in value:
            found |= _find_errors(item, errors)
    if found:
        errors.add(id(value))
    return found


def _shrink(value: Any, items: int, chars: int, errors: set[int]) -> Any:
    if isinstance(value, str):
        short = value if len(value) <= chars else _json_text(value, chars) or _plain_text(value, chars)
        return min(value, short, key=len)
    if isinstance(value, list):
        kept = [at for at, item in enumerate(value) if at < items or id(item) in errors]
        shrunk = {at: _shrink(value[at], items, chars, errors) for at in kept}
        return [
            shrunk[part] if isinstance(part, int) else part for part in _with_gaps(kept, len(value), "items")
        ]
    if not isinstance(value, dict):
        return value
    members = {}
    for at, (name, item) in enumerate(value.items()):
        if _reports_error(name, item) and isinstance(item, str) and len(item) <= _LONG_LINE:
            members[name] = item
        elif at < 8 * items or id(item) in errors or _reports_error(name, item):
            members[name] = _shrink(item, items, chars, errors)
    return (
        members | {"[...]": _note(len(value) - len(members), "keys")}
        if len(members) < len(value)
        else members
    )


def _with_gaps(kept: Iterable[int], total: int, unit: str) -> list[int | str]:
    """The indexes in `kept`, with a note for each run of the others."""
    parts: list[int | str] = []
    expected = 0
    for at in (*kept, total):
        if at > expected:
            parts.append(_note(at - expected, unit))
        parts.append(at)
        expected = at + 1
    return parts[:-1]


def _from_both_ends(count: int) -> Iterable[int]:
    return (step // 2 if step % 2 == 0 else count - 1 - step // 2 for step in range(count))


def _plain_text(text: str, budget: int) -> str:
    lines = text.removesuffix("\n").split("\n")
    if len(text) > _CHUNK * len(lines) and not _DIFF.search(text):
        return _prose(lines, budget)
    errors = _error_lines(lines)
    if _DIFF.search(text):
        # The files that changed, then the changes, then where they are. Context goes first.
        ranks = [[at for at, line in enumerate(lines) if _DIFF_FILE.match(line)]]
        ranks += [
            [at for at, line in enumerate(lines) if line.startswith(first)] for first in (("+", "-"), "@@")
        ]
        return _select(lines, errors, ranks, 2 * budget)
    definitions = [at for at, line in enumerate(lines) if _DEFINITION.match(line)]
    if definitions and len(definitions) * _SAMPLE_LINES >= len(lines):
        imports = [at for at, line in enumerate(lines) if _IMPORT.match(line)]
        return _select(lines, errors, [definitions, imports], 2 * budget)
    return _select(lines, errors, [_from_both_ends(len(lines))], budget)  # a log: how it began and ended


def _error_lines(lines: Sequence[str]) -> set[int]:
    """Each distinct error line, with the indented lines of a stack trace under it."""
    found: set[int] = set()
    seen: set[str] = set()
    in_trace = False
    for at, line in enumerate(lines):
        in_trace = line.startswith("Traceback") or (in_trace and line.startswith(" "))
        if in_trace or (_is_error(line) and line not in seen):
            found.add(at)
            seen.add(line)
    return found


def _select(lines: Sequence[str], kept: set[int], ranks: Iterable[Iterable[int]], budget: int) -> str:
    """Keep the lines in `kept`, and others by rank while the budget lasts."""
    for rank in ranks:
        for at in rank:
            if at not in kept:
                cost = min(len(lines[at]), _CHUNK) + 1
                if cost > budget:
                    break
                kept.add(at)
                budget -= cost
    parts = _with_gaps(sorted(kept), len(lines), "lines")
    return "\n".join(part if isinstance(part, str) else _clipped(lines[part]) for part in parts)


def _clipped(line: str) -> str:
    limit = _LONG_LINE if _is_error(line) else _CHUNK
    return line if len(line) <= limit else min(line, _prose([line], _CHUNK), key=len)


def _prose(lines: Sequence[str], budget: int) -> str:
    """The opening and the end, by sentences, and each sentence about an error."""
    units: list[str] = []
    for at, line in enumerate(lines):
        line += "\n" * (at < len(lines) - 1)
        whole = len(line) <= _LONG_LINE and len(lines) > 1 and _is_error(line)
        for sentence in [line] if whole else filter(None, _SENTENCE_END.split(line)):
            fits = len(sentence) <= (_LONG_LINE if _is_error(sentence) else budget // 2)
            units += (
                [sentence]
                if fits
                else re.findall(rf"(?s).{{1,{min(_CHUNK, budget // 2)}}}\w{{0,20}}", sentence)
            )
    kept = _error_lines(units)
    for at in _from_both_ends(len(units)):
        budget -= len(units[at])
        if budget < 0 and at:
            break
        kept.add(at)
    parts, expected = [], 0
    for at in (*sorted(kept), len(units)):
        if at > expected:
            parts.append(_note(sum(map(len, units[expected:at])), "characters") + " " * (at < len(units)))
        parts += units[at : at + 1]
        expected = at + 1
    return "".join(parts)
