"""Protobuf messages as JSON that loses nothing, and back.

It is protobuf's own JSON form, written here because `json_format` takes ten times as long. It differs in
that a 64-bit integer is a number, and that fields keep the names in their `.proto` file outside Google's
APIs. Fields that the descriptor lacks are kept in `@unknown`. A message that has no descriptor, or would
not come back the same, is `{"@bytes": ...}`. Both are in base64.
"""

from __future__ import annotations

import math
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Any

import orjson

from cuemark.errors import CassetteError

BYTES, _UNKNOWN = "@bytes", "@unknown"
_VALUE = "@value"  # holds a whole message of a type such as `StringValue`, whose form need not be an object
_WELL_KNOWN = frozenset(
    f"google/protobuf/{name}.proto"
    for name in ("any", "duration", "field_mask", "struct", "timestamp", "wrappers")
)
_MAX_QUICK_DEPTH = 8  # a type may hold itself

MessageClass = Any  # protobuf is optional, and makes its classes at run time
Convert = Callable[[Any], Any]


def class_of(kind: Any) -> MessageClass | None:
    """The protobuf class that `kind` is, or that it wraps as proto-plus does."""
    if hasattr(kind, "FromString") and hasattr(kind, "DESCRIPTOR"):
        return kind
    is_plus = isinstance(kind, getattr(sys.modules.get("proto.message"), "MessageMeta", ()))
    return kind.pb() if is_plus else None


def _class(descriptor: Any) -> MessageClass:
    from google.protobuf.message_factory import GetMessageClass

    return GetMessageClass(descriptor)


def class_named(name: str) -> MessageClass | None:
    if pools := sys.modules.get("google.protobuf.descriptor_pool"):
        with suppress(KeyError):
            return _class(pools.Default().FindMessageTypeByName(name))
    return None


def classes_of_method(path: str) -> tuple[MessageClass | None, MessageClass | None]:
    """What a method takes and gives, if the module that describes its service has been imported."""
    if pools := sys.modules.get("google.protobuf.descriptor_pool"):
        service, _, name = path.lstrip("/").partition("/")
        with suppress(KeyError):
            method = pools.Default().FindServiceByName(service).methods_by_name[name]
            return _class(method.input_type), _class(method.output_type)
    return None, None


def _is_well_known(descriptor: Any) -> bool:
    """Whether it has a JSON form of its own."""
    return descriptor.file.name in _WELL_KNOWN


def _for_each(field: Any, choose: Callable[[Any], Convert | None]) -> Convert | None:
    """The conversion of a whole field, from the one that `choose` gives for a single value."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        item = choose(field.message_type.fields_by_name["value"]) or (lambda value: value)
        return lambda items: {_map_key(key): item(items[key]) for key in sorted(items)}
    one = choose(field)
    if not (field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED):
        return one
    return (lambda values: list(map(one, values))) if one else list


def _map_key(key: str | int) -> str:
    return key if isinstance(key, str) else str(key).lower()


def _text(data: bytes) -> str:
    return b64encode(data).decode()


def _double(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _single(value: float) -> float | str:
    from google.protobuf.internal.type_checkers import ToShortestFloat

    return _double(ToShortestFloat(value) if math.isfinite(value) else value)


def _well_known(message: Any) -> Any:
    """Sorted, since a `Struct` has another order in each process."""
    from google.protobuf.json_format import MessageToDict

    return orjson.loads(orjson.dumps(MessageToDict(message), option=orjson.OPT_SORT_KEYS))


def _value_writer(write: Convert, field: Any) -> Convert | None:
    if field.message_type:
        return _well_known if _is_well_known(field.message_type) else write
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number, number)
    scalars: dict[int, Convert] = {
        field.TYPE_BYTES: _text,
        field.TYPE_FLOAT: _single,
        field.TYPE_DOUBLE: _double,
    }
    return scalars.get(field.type)


class _JsonWriter(dict[Any, tuple[str, Convert | None]]):
    """For each field that it has met: its name in JSON, and how to convert its value."""

    def __missing__(self, field: Any) -> tuple[str, Convert | None]:
        if field.is_extension:
            raise ValueError("an extension")
        name = field.json_name if field.full_name.startswith("google.") else field.name
        self[field] = name, _for_each(field, partial(_value_writer, self.write))
        return self[field]

    def write(self, message: Any) -> dict[str, Any]:
        document = {}
        for field, value in message.ListFields():
            name, convert = self[field]
            document[name] = convert(value) if convert else value
        return document


class _WriterOfUnknown(_JsonWriter):
    def write(self, message: Any) -> dict[str, Any]:
        rest = type(message)()
        rest.CopyFrom(message)
        for field, _ in message.ListFields():
            rest.ClearField(field.name)
        unknown = rest.SerializePartialToString()
        return super().write(message) | ({_UNKNOWN: _text(unknown)} if unknown else {})


_KNOWN, _ALL = _JsonWriter(), _WriterOfUnknown()


def to_json(data: bytes, kind: MessageClass | None, *, check: bool = True) -> bytes:
    """Without `check`, a message that has only known fields is not read back to compare."""
    if kind is not None:
        with suppress(Exception):  # each of protobuf's implementations has its own errors
            message = kind.FromString(data)
            message.DiscardUnknownFields()
            is_plain = message.ByteSize() == len(data)
            message = message if is_plain else kind.FromString(data)
            if _is_well_known(kind.DESCRIPTOR):
                text = orjson.dumps({_VALUE: _well_known(message)})
            else:
                text = orjson.dumps((_KNOWN if is_plain else _ALL).write(message))
            if (is_plain and not check) or _canonical(from_json(text, kind)) == _canonical(message):
                return text
    return orjson.dumps({BYTES: _text(data)})


def _canonical(message: Any) -> Any:
    return message.SerializePartialToString(deterministic=True)


@lru_cache(maxsize=64)
def _seconds(moment: str) -> int:
    return int(datetime.fromisoformat(f"{moment}Z").timestamp())


def _timestamp(text: str) -> dict[str, int]:
    return {"seconds": _seconds(text[:19]), "nanos": int(text[20 : text.index("Z")].ljust(9, "0"))}


def _value_reader(depth: int, field: Any) -> Convert | None:
    inner = field.message_type
    if not inner:
        return b64decode if field.type == field.TYPE_BYTES else None
    if inner.full_name == "google.protobuf.Timestamp":
        return _timestamp
    return _refuse if _is_well_known(inner) else _reader(inner, depth)


def _refuse(value: Any) -> None:
    raise ValueError("left to json_format")


@cache
def _reader(descriptor: Any, depth: int = 0) -> Convert | None:
    """What turns a document into arguments for its class. None if it is that already."""
    if depth > _MAX_QUICK_DEPTH:
        return _refuse
    choose = partial(_value_reader, depth + 1)
    steps = [
        (field.name, convert)
        for field in descriptor.fields
        if (convert := _for_each(field, choose)) and convert is not list
    ]

    def read(document: dict[str, Any]) -> dict[str, Any]:
        for name, convert in steps:
            if name in document:
                document[name] = convert(document[name])
        return document

    return read if steps else None


def _take_unknown(value: Any, *path: str | int) -> Iterator[tuple[tuple[str | int, ...], bytes]]:
    if isinstance(value, dict) and _UNKNOWN in value:
        yield path, b64decode(value.pop(_UNKNOWN))
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _take_unknown(item, *path, step)


def _read_slowly(document: dict[str, Any], kind: MessageClass) -> Any:
    from google.protobuf import json_format

    unknown = list(_take_unknown(document))
    message = json_format.ParseDict(document.get(_VALUE, document), kind())
    for path, data in unknown:
        part = message
        for step in path:
            if descriptor := getattr(part, "DESCRIPTOR", None):
                field = descriptor.fields_by_name.get(step) or descriptor.fields_by_camelcase_name[step]
                part = getattr(part, field.name)
            else:
                part = part[step]
        part.MergeFromString(data)
    return message


def from_json(text: bytes, kind: MessageClass | None) -> Any:
    """A message of `kind`, or its bytes if that is how it was stored."""
    try:
        document = orjson.loads(text)
        if BYTES in document:
            return b64decode(document[BYTES])
        if kind is None:
            raise ValueError("the call names no protobuf class")
        try:
            read = _reader(kind.DESCRIPTOR)
            return kind(**(read(document) if read else document))
        except (TypeError, ValueError, AttributeError):
            return _read_slowly(orjson.loads(text), kind)
    except Exception as error:
        name = kind.DESCRIPTOR.full_name if kind else "a message"
        raise CassetteError(
            f"A recorded gRPC message cannot be read as {name}: {str(error).rstrip('.')}. "
            "If its .proto file has changed, record the call again."
        ) from None
