"""What providers refuse. Each API lists its rules, which are made from the tests here.

A test yields the facts of each breach, and those fill the rule's message. It takes any JSON.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from cuemark.wire import jsonio
from cuemark.wire.jsonio import dig, objects

Json = dict[str, Any]
Breaches = Iterable[Json]

OVERFLOW = "context-window"
_TYPING = frozenset({"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"})


class RequestView(NamedTuple):
    """A request, as a rule sees it."""

    body: Json
    data: bytes
    history: list[Any]
    start: int  # the items before it were the whole history of a request that broke no rule
    is_continued: bool  # the server holds an earlier part of the history
    open_calls: list[str]  # the ids of the tool calls that this part ends with, if a script gave them
    illegal_ids: list[str]  # by the API's `legal_id`
    overflow: Json | None  # `tokens` and `window`, if it is surely too long

    def items(self) -> list[tuple[int, Json]]:
        """Those of the history that are still to be checked, with their places."""
        numbered = enumerate(self.history[self.start :], self.start)
        return [(at, item) for at, item in numbered if isinstance(item, dict)]


Test = Callable[[RequestView], Breaches]


class Rule(NamedTuple):
    name: str
    providers: tuple[str, ...]
    test: Test
    message: str
    code: str | None = None
    param: str | None = None
    models: str = ""  # a pattern to find in the model's name
    status: int = 400
    named_only: bool = False  # not at a loopback URL without a name, where a script gives less


def too_long(asked: RequestView) -> Breaches:
    return [asked.overflow] if asked.overflow else []


def illegal_id(asked: RequestView) -> Breaches:
    return ({"id": given, "length": len(given)} for given in asked.illegal_ids)


def when(is_broken: Callable[[Json], object]) -> Test:
    return lambda asked: [{}] if is_broken(asked.body) else []


def needs(field: str, other: str) -> Test:
    return when(lambda body: body.get(field) not in (None, {}) and not body.get(other))


def outside(path: str, low: float = -float("inf"), high: float = float("inf")) -> Test:
    def test(asked: RequestView) -> Breaches:
        value = dig(asked.body, *path.split("."))
        return [{"value": value}] if type(value) in (int, float) and not low <= value <= high else []

    return test


def only_if(applies: Callable[[Json], object], test: Test) -> Test:
    return lambda asked: test(asked) if applies(asked.body) else []


def any_item(is_broken: Callable[[Json], object]) -> Test:
    return lambda asked: ({"at": at, "id": item.get("id")} for at, item in asked.items() if is_broken(item))


def any_part(is_broken: Callable[[Json], object]) -> Test:
    return lambda asked: (
        {"at": at, "part": index}
        for at, item in asked.items()
        for index, part in enumerate(objects(item.get("content")))
        if is_broken(part)
    )


def lacks_the_word_json(*path: str) -> Test:
    """`path` leads to the format of the answer."""

    def test(asked: RequestView) -> Breaches:
        if dig(asked.body, *path, "type") != "json_object" or asked.is_continued or "prompt" in asked.body:
            return []
        said = [asked.body.get(name) for name in ("messages", "input", "instructions")]
        return [] if b"json" in jsonio.dump(said).lower() else [{}]

    return test


class Pairing(NamedTuple):
    """Tests for an API in which the turn after a tool call has its result.

    `ids` gives those of a message's calls and of its results. Messages in a row are one turn if their role
    is one of `merged`.
    """

    ids: Callable[[Json], tuple[list[Any], list[Any]]]
    merged: tuple[str, ...]
    skipped: tuple[str, ...] = ()  # roles that may come between the two

    def _turns(self, asked: RequestView) -> Iterator[tuple[int, list[str], int, list[str]]]:
        """The place and calls of each turn, with the place and results of the next."""
        items = (pair for pair in asked.items() if pair[1].get("role") not in self.skipped)
        before, calls = -1, list[str]()
        for _, group in groupby(items, lambda p: p[1]["role"] if p[1].get("role") in self.merged else p[0]):
            turn = list(group)
            at, found = turn[0][0], [self.ids(item) for _, item in turn]
            if before >= 0 or not asked.is_continued or asked.start:
                yield before, calls, at, [str(one) for _, results in found for one in results]
            before, calls = at, [str(one) for made, _ in found for one in made]
        yield before, calls, before + 1, []

    def call_without_result(self, asked: RequestView) -> Breaches:
        for at, calls, after, results in self._turns(asked):
            if lost := [one for one in calls if one not in results]:
                yield {"at": at, "after": after, "ids": ", ".join(lost)}

    def result_without_call(self, asked: RequestView) -> Breaches:
        for _, calls, at, results in self._turns(asked):
            if lost := [one for one in results if one not in calls]:
                yield {"at": at, "ids": ", ".join(lost)}

    def results_after_no_calls(self, asked: RequestView) -> Breaches:
        return ({"at": at} for _, calls, at, results in self._turns(asked) if results and not calls)

    def unequal_counts(self, asked: RequestView) -> Breaches:
        turns = self._turns(asked)
        return ({"at": at} for at, calls, _, results in turns if calls and len(calls) != len(results))


def _subschemas(schema: Any, context: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    if not isinstance(schema, dict):
        return
    yield context, schema
    yield from _subschemas(schema.get("items"), (*context, "items"))
    for index, option in enumerate(objects(schema.get("anyOf"))):
        yield from _subschemas(option, (*context, "anyOf", str(index)))
    for field in ("properties", "$defs"):
        for name, inner in schema[field].items() if isinstance(schema.get(field), dict) else ():
            yield from _subschemas(inner, (*context, field, name))


def _why_not_strict(whole: Any) -> Iterator[str]:
    """In OpenAI's words."""
    for context, schema in _subschemas(whole):
        properties, required = schema.get("properties"), schema.get("required")
        if context[-2:-1] == ("properties",) and not schema.keys() & _TYPING:
            yield f"In context={context}, schema must have a 'type' key."
        if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
            yield f"In context={context}, 'additionalProperties' is required to be supplied and to be false."
        for name in properties if isinstance(properties, dict) else ():
            if not isinstance(required, list) or name not in required:
                yield (
                    f"In context={context}, 'required' is required to be supplied and to be an array "
                    f"including every key in properties. Missing {name!r}."
                )


class Definitions(NamedTuple):
    """Tests for a request's tools, or for its format of answer. `of` gives the object with each's name."""

    of: Callable[[Json], Iterable[Any]]
    schema: str = "parameters"

    def illegal_name(self, asked: RequestView) -> Breaches:
        for at, given in enumerate(self.of(asked.body)):
            name = dig(given, "name")
            if isinstance(name, str) and not re.fullmatch(r"[a-zA-Z0-9_-]+", name):
                yield {"at": at, "name": name}

    def name_over(self, length: int) -> Test:
        return lambda asked: (
            {"at": at, "name": name, "length": len(name)}
            for at, given in enumerate(self.of(asked.body))
            if isinstance(name := dig(given, "name"), str) and len(name) > length
        )

    def not_strict(self, asked: RequestView) -> Breaches:
        for at, given in enumerate(self.of(asked.body)):
            for why in _why_not_strict(given.get(self.schema)) if dig(given, "strict") is True else ():
                yield {"at": at, "name": given.get("name"), "why": why}
