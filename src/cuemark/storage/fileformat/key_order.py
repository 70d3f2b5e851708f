"""Undoing what a JSON formatter does to a cassette.

Some sort the names in objects, and some write `1.0` as `1`. Both would change replayed bytes, so
each call carries a short `order` note from which its original text can be restored.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import orjson

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


def _is_whole(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _checksum(value: Any) -> str:
    return f"{zlib.crc32(orjson.dumps(value)):08x}"


def note(value: Any) -> str:
    """A checksum; the order of each object's names, against sorted; which whole numbers are floats."""
    orders: list[str] = []
    floats: list[int] = []
    usual: dict[tuple[str, ...], str] = {}
    numbers = 0

    def visit(item: Any) -> None:
        nonlocal numbers
        if type(item) is dict:
            names = tuple(sorted(item))
            if len(names) > 1:
                ranks = {name: rank for rank, name in enumerate(names)}
                if len(names) <= len(_DIGITS):
                    order = "".join(_DIGITS[ranks[name]] for name in item)
                else:
                    order = ",".join(str(ranks[name]) for name in item)
                orders.append("" if usual.get(names) == order else order)  # empty: as last time
                usual[names] = order
            for name in names:
                visit(item[name])
        elif type(item) is list:
            for element in item:
                visit(element)
        elif _is_whole(item):
            if type(item) is float:
                floats.append(numbers)
            numbers += 1

    visit(value)
    return f"{_checksum(value)} {'.'.join(orders).rstrip('.')} {','.join(map(str, floats))}".rstrip()


def restore(value: Any, written: str) -> Any:
    """`value` as it was when `written` was noted, or as it is if its content has been edited since."""
    checksum, order_text, float_text = [*written.split(" "), "", ""][:3]
    if _checksum(value) == checksum:
        return value
    orders: Iterator[str] = iter(order_text.split("."))
    floats = set(float_text.split(","))
    usual: dict[tuple[str, ...], str] = {}
    numbers = 0

    def visit(item: Any) -> Any:
        nonlocal numbers
        if type(item) is dict:
            names = tuple(sorted(item))
            ranks = list(range(len(names)))
            if len(names) > 1:
                order = usual[names] = next(orders, "") or usual[names]
                ranks = (
                    [int(rank) for rank in order.split(",")] if "," in order else [int(c, 36) for c in order]
                )
            children = [visit(item[name]) for name in names]
            return {names[rank]: children[rank] for rank in ranks}
        if type(item) is list:
            return [visit(element) for element in item]
        if _is_whole(item):
            numbers += 1
            return float(item) if str(numbers - 1) in floats else int(item)
        return item

    try:
        restored = visit(value)
    except (LookupError, ValueError):
        return value
    return restored if _checksum(restored) == checksum else value
