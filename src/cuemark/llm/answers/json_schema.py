"""The part of JSON Schema that providers take for structured output. What we do not know passes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from cuemark.wire.jsonio import dig

_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


class SchemaMismatch(NamedTuple):
    path: str
    reason: str

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:80]}…"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _has_type(value: Any, name: str) -> bool:
    own = "integer" if isinstance(value, float) and value.is_integer() else _TYPES[type(value)]
    return name == own or (name, own) == ("number", "integer") or name not in _TYPES.values()


def _is_among(value: Any, choices: list[Any]) -> bool:
    return any(value == one and isinstance(value, bool) == isinstance(one, bool) for one in choices)


def _own_fault(value: Any, schema: dict[str, Any]) -> str | None:
    given = schema.get("type")
    names = [str(name).lower() for name in ([given] if isinstance(given, str) else _listed(given))]
    if names and not any(_has_type(value, name) for name in names):
        return f"{_shown(value)} is not of type {' or '.join(names)}"
    if "const" in schema and not _is_among(value, [schema["const"]]):
        return f"{_shown(value)} is not {_shown(schema['const'])}"
    choices = _listed(schema.get("enum"))
    listed = str(value) if given in ("INTEGER", "NUMBER") else value  # Gemini lists numbers as strings
    if choices and not _is_among(value, choices) and not _is_among(listed, choices):
        return f"{_shown(value)} is not one of {_shown(choices)}"
    return None


class _SchemaCheck:
    def __init__(self, root: Any) -> None:
        self._root = root

    def faults(
        self, value: Any, schema: Any, path: str, refs: tuple[str, ...] = ()
    ) -> Iterator[SchemaMismatch]:
        """`refs` have been followed for this very value, and following one again would never end."""
        if schema is False:
            yield SchemaMismatch(path, "the schema does not allow it")
        if not isinstance(schema, dict) or (value is None and schema.get("nullable")):
            return
        if isinstance(ref := schema.get("$ref"), str) and ref not in refs:
            yield from self.faults(value, self._target(ref), path, (*refs, ref))
        if reason := _own_fault(value, schema):
            yield SchemaMismatch(path, reason)
        for part in _listed(schema.get("allOf")):
            yield from self.faults(value, part, path, refs)
        for word in ("anyOf", "any_of", "oneOf"):
            tried = [next(self.faults(value, one, path, refs), None) for one in _listed(schema.get(word))]
            if tried and all(tried):
                reasons = "; ".join(dict.fromkeys(map(str, tried)))
                yield SchemaMismatch(path, f"it fits none of the alternatives ({reasons})")
        if isinstance(value, dict):
            yield from self._in_object(value, schema, path)
        elif isinstance(value, list):
            for index in range(len(_listed(schema.get("prefixItems"))), len(value)):
                yield from self.faults(value[index], schema.get("items"), f"{path}[{index}]")

    def _target(self, ref: str) -> Any:
        start, *steps = unquote(ref).split("/")
        names = (step.replace("~1", "/").replace("~0", "~") for step in steps)
        return dig(self._root, *names) if start == "#" else None

    def _in_object(
        self, value: dict[str, Any], schema: dict[str, Any], path: str
    ) -> Iterator[SchemaMismatch]:
        for name in _listed(schema.get("required")):
            if str(name) not in value:
                yield SchemaMismatch(f"{path}.{name}", "it is required, and missing")
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        for name, item in value.items():
            own = dig(schema, "properties", name)
            yield from self.faults(item, others if own is None else own, f"{path}.{name}")


def mismatch(value: Any, schema: Any) -> SchemaMismatch | None:
    """The first place at which `value`, which is parsed JSON, does not fit."""
    return next(_SchemaCheck(schema).faults(value, schema, "$"), None)
