"""Putting entries into the page. It draws itself from JSON, and its policy lets it load nothing."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from cuemark.errors import CassetteError, OptionError
from cuemark.llm import prices
from cuemark.llm.totals import HitRate, dollars
from cuemark.review.page.entry import EntrySummary, PageEntry, hit_figures
from cuemark.storage import disk
from cuemark.wire import jsonio
from cuemark.wire.text import counted, printable

_SCRIPTS = ("elements.js", "charts.js", "address.js", "detail.js", "totals.js", "suite.js")
_ADDED_UP = (
    "calls",
    "misses",
    "failed_calls",
    "accepted_calls",
    "scripted_calls",
    "unpriced_calls",
    "faults",
    "lost_tokens",
    "wasted_tokens",
)


def _badness(test: EntrySummary) -> tuple[Any, ...]:
    rate = 2 if test["hit_rate"] is None else test["hit_rate"]
    failed = test["outcome"] == "failed" or (test["misses"] > 0 and test["outcome"] != "passed")
    wasted = test["wasted_tokens"] if test["faults"] else 0  # else expected, or not the app's doing
    harm = (test["waste"] or 0, wasted, test["faults"], failed, test["calls"] > 1)
    return (*(-amount for amount in harm), rate, test["name"])


def _totals(entries: Sequence[PageEntry]) -> dict[str, Any]:
    tests: list[Any] = [entry["summary"] for entry in entries]
    paid = {recording: cost for entry in entries for recording, cost in entry["paid"].items()}
    rates = (
        HitRate(test["read_tokens"], test["rated_tokens"], test["hit_rate"] is not None) for test in tests
    )
    return {
        "tests": len(tests),
        # A row of `tests` is a cassette, or a part of one. A fixture has no outcome.
        "tests_run": len({test["name"] for test in tests if test["outcome"]}),
        "cassettes": len({test["file"] or test["name"] for test in tests}),
        "faulty_tests": sum(test["faults"] > 0 for test in tests),
        **{name: sum(test[name] for test in tests) for name in _ADDED_UP},
        **hit_figures(sum(rates, HitRate())),
        "cost": dollars(paid.values()),
        "waste": dollars(test["waste"] for test in tests),
        "has_prices": prices.are_installed(),
    }


def _asset(name: str) -> str:
    return files("cuemark.review.page").joinpath(name).read_text("utf-8")


def _allowed(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _render(index: dict[str, Any], details: Iterable[bytes]) -> bytes:
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    parts = {"style": style, "script": script, "style_hash": _allowed(style), "script_hash": _allowed(script)}
    start, end = (Template(half).substitute(parts).encode() for half in _asset("page.html").split("$data"))
    listing = jsonio.dump(index).replace(b"<", b"\\u003c")  # so that no text can end the element
    held = (b'<script type="text/plain" id="test-%d">%s</script>\n' % pair for pair in enumerate(details))
    return b"".join(
        [start, b'<script type="application/json" id="index">%s</script>\n' % listing, *held, end]
    )


def check_target(path: Path) -> None:
    """A slip on the command line must not put the page in the place of a test or a cassette."""
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise OptionError(f"The report would replace {path}. Give it a name that ends in .html.")


def write(
    path: Path, entries: Iterable[PageEntry], problems: Iterable[str] = (), skipped: Iterable[str] = ()
) -> dict[str, Any]:
    """Write the page. Returns what it lists: the totals, the tests worst first, and what is left out."""
    ranked = sorted(entries, key=lambda entry: _badness(entry["summary"]))
    tests = [entry["summary"] for entry in ranked]
    index = {"totals": _totals(ranked), "tests": tests, "problems": list(map(printable, problems))}
    index["skipped"] = list(map(printable, skipped))
    page = _render(index, (entry["details"] for entry in ranked))
    try:
        with disk.locked(path):
            disk.replace(path, page)
    except OSError as error:
        raise CassetteError(f"Cannot write the report {path}: {error.strerror or error}.") from None
    return index


def headline(path: Path, totals: dict[str, Any]) -> str:
    """One line for a terminal."""
    parts = [counted(totals["tests_run"], "test")] if totals["tests_run"] else []
    parts.append(counted(totals["cassettes"], "cassette"))
    if totals["hit_percent"] is not None:
        parts.append(f"{totals['hit_percent']}% hit rate")
    parts.append(counted(totals["faults"], "cache fault"))
    return printable(f"Wrote {path}: {', '.join(parts)}")
