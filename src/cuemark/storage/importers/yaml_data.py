"""YAML as plain data, from libyaml's events.

No tag ever names something to call: the few Python tags that vcrpy writes are read as the data in
them. There is no recursion, so nesting is counted before it can exhaust a stack. A plain scalar is
a number, a boolean or null only in the spellings that recorders write; `no` and dates stay text.
"""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable
from typing import Any

import yaml

from cuemark.storage.importers.dialects import MALFORMED, Chunks
from cuemark.storage.importers.size_limit import VALUE_BYTES, Allowance, PastLimit

MAX_DEPTH = 200
_ALIAS_COST = 4  # text that aliases repeat is parsed and copied again for each
_STANDARD = "tag:yaml.org,2002:"
_WORDS: dict[str, Any] = {
    "true": True,
    "false": False,
    "True": True,
    "False": False,
    "null": None,
    "~": None,
    "": None,
}
_WORDS |= {".inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,999})(?:(\.[0-9]*)?([eE][-+]?[0-9]+)?)")
_NO_KEY: Any = object()


class BadYaml(Exception):
    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(problem)
        self.line: int | None = mark.line + 1 if mark else None


def _argument(value: Any) -> Any:
    return (value["args"] if isinstance(value, dict) else value)[0]


def _same(value: Any) -> Any:
    return value


_TAGS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("str", "timestamp", "python/str", "python/unicode"), _same),
    **dict.fromkeys(("seq", "map", "python/tuple", "python/object:vcr.request.Request"), _same),
    **dict.fromkeys(("binary", "python/bytes"), base64.b64decode),
    "int": int,
    "float": float,
    "bool": lambda text: text.lower() == "true",
    "null": lambda text: None,
    "python/object/apply:multidict._multidict.istr": _argument,
    "python/object/new:multidict._multidict.istr": _argument,
    "python/object/apply:builtins.frozenset": _argument,
    "python/object/apply:__builtin__.frozenset": _argument,
    "python/object/apply:builtins.bytearray": lambda value: (
        data.encode("latin-1") if isinstance(data := _argument(value or [b""]), str) else data
    ),
    "python/object/apply:builtins.iter": lambda value: Chunks(_argument(value)),
    "python/object/apply:collections.OrderedDict": lambda value: dict(_argument(value or [()])),
    "python/object/new:_io.BytesIO": lambda value: value["state"][0],
}


def _tagged(event: Any, value: Any) -> Any:
    name = event.tag.removeprefix(_STANDARD)
    if name == "!":
        return value
    if name not in _TAGS:
        raise BadYaml(
            f"it has the tag {name[:100]!r}, and cuemark builds no Python objects", event.start_mark
        )
    try:
        return _TAGS[name](value)
    except MALFORMED:
        raise BadYaml(f"a value tagged {name!r} is malformed", event.start_mark) from None


def _plain(text: str, bare_exponents: bool) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        fraction, exponent = number.groups()
        if not exponent:
            return float(text) if fraction else int(text)
        if bare_exponents or (fraction and exponent[1] in "-+"):
            return float(text)
    return text


def _build(next_event: Callable[[], Any], allowance: Allowance, bare_exponents: bool) -> Any:
    scalar, alias = yaml.ScalarEvent, yaml.AliasEvent
    starts = {yaml.MappingStartEvent: dict, yaml.SequenceStartEvent: list}
    ends = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
    documents: list[Any] = []
    into: Any = documents
    key = _NO_KEY
    open_: list[tuple[Any, Any, Any, int]] = []  # each with its key, its event and the size so far
    anchors: dict[str, tuple[Any, int]] = {}
    size = 0
    while (event := next_event()) is not None:
        kind, size_before = type(event), size
        if kind is scalar:
            value = event.value
            size += VALUE_BYTES + len(value)
            if event.tag:
                value = _tagged(event, value)
            elif not event.style and (key is not _NO_KEY or type(into) is list):
                value = _plain(value, bare_exponents)
        elif kind in starts:
            if len(open_) >= MAX_DEPTH:
                raise PastLimit(f"it is nested more than {MAX_DEPTH} levels deep")
            open_.append((into, key, event, size))
            into, key = starts[kind](), _NO_KEY
            size += VALUE_BYTES
            continue
        elif kind in ends:
            value = into
            into, key, event, size_before = open_.pop()
            if event.tag:
                value = _tagged(event, value)
        elif kind is alias:
            if event.anchor not in anchors:
                raise BadYaml("an alias refers to itself or to nothing", event.start_mark)
            value, repeated = anchors[event.anchor]
            size += repeated
            allowance.spend(_ALIAS_COST * repeated, "aliases expand")
        else:
            continue
        if event.anchor and kind is not alias:
            anchors[event.anchor] = value, size - size_before
        if type(into) is list:
            into.append(value)
        elif key is _NO_KEY:
            key = value.decode("latin-1") if type(value) is bytes else value
            if type(key) is not str:
                raise BadYaml("a key is not text", event.start_mark)
        elif key == "<<" and kind is alias and type(value) is dict:
            into.update(value | into)
            key = _NO_KEY
        else:
            into[key], key = value, _NO_KEY
    if len(documents) > 1:
        raise BadYaml("it holds more than one YAML document", None)
    return documents[0] if documents else None


def parse(data: bytes, allowance: Allowance) -> Any:
    # `1.5e19` is a number in YAML 1.2, which cassetter writes, and text to PyYAML. Only cassetter,
    # which does not sort keys, starts with the version.
    bare_exponents = data.startswith(b"version:")
    parser = yaml.CSafeLoader(data)
    try:
        return _build(parser.get_event, allowance, bare_exponents)
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise BadYaml(
            f"it is cut short or is not YAML in UTF-8 ({problem})", getattr(error, "problem_mark", None)
        ) from None
    finally:
        parser.dispose()
