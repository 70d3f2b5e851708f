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
from cuemark.prompt_cache.waste.tally import InputBill
from cuemark.review.page.entry import EntrySummary, PageEntry, hit_figures
from cuemark.review.page.logs import PageLog
from cuemark.review.page.usage import charts_of
from cuemark.review.page.verdict import overview_of
from cuemark.storage import disk
from cuemark.wire import jsonio
from cuemark.wire.text import counted, printable

_SCRIPTS = ("elements.js", "charts.js", "address.js", "detail.js", "overview.js", "trial.js", "suite.js")
_ADDED_UP = (
    "calls",
    "misses",
    "failed_calls",
    "accepted_calls",
    "similar_calls",
    "scripted_calls",
    "injected_calls",
    "unpriced_calls",
    "faults",
    "lost_tokens",
    "wasted_tokens",
)


def _badness(test: EntrySummary) -> tuple[Any, ...]:
    rate = 2 if test["hit_rate"] is None else test["hit_rate"]
    failed = test["outcome"] == "failed" or (test["misses"] > 0 and test["outcome"] != "passed")
    wasted = test["wasted_tokens"] if test["faults"] else 0  # else expected, or not the app's doing
    # A suite's failed tests must not sink below what its provider missed.
    usd = (test["waste"] or 0) if test["faults"] or test["is_logged"] else 0
    is_notable = bool(test["failed_calls"] or test["accepted_calls"] or test["similar_calls"])
    harm = (usd, wasted, test["faults"], failed, is_notable, test["calls"] > 1)
    return (*(-amount for amount in harm), rate, test["name"])


def _overview(entries: Sequence[PageEntry]) -> dict[str, Any]:
    entries = sorted(entries, key=lambda entry: (entry["summary"]["file"], entry["summary"]["name"]))
    causes = {
        recording: {"test": entry["summary"]["name"], "file": entry["summary"]["file"]} | cause
        for entry in entries
        for recording, cause in entry["causes"].items()
    }
    bill = sum((InputBill(**entry["bill"]) for entry in entries), InputBill())
    charts = charts_of(use for entry in entries for use in entry["uses"])
    return overview_of(causes.values(), bill) | {"charts": charts}


def _totals(entries: Sequence[PageEntry]) -> dict[str, Any]:
    tests: list[Any] = [entry["summary"] for entry in entries]
    paid = {recording: cost for entry in entries for recording, cost in entry["paid"].items()}
    rates = (
        HitRate(test["read_tokens"], test["rated_tokens"], test["hit_rate"] is not None) for test in tests
    )
    return {
        # A fixture has no outcome.
        "tests_run": len({test["name"] for test in tests if test["outcome"]}),
        "cassettes": len({test["file"] or test["name"] for test in tests if not test["is_logged"]}),
        **{name: sum(test[name] for test in tests) for name in _ADDED_UP},
        **hit_figures(sum(rates, HitRate())),
        "cost": dollars(paid.values()),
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


def _index(entries: list[PageEntry], tests: list[EntrySummary], log: PageLog | None) -> dict[str, Any]:
    """`tests` are the rows of the list: cassettes or parts of them, and conversations."""
    counted_entries = [*entries, log.whole] if log else entries
    index = _overview(counted_entries)
    totals = _totals(counted_entries) | {
        "tests": len(tests),
        "faulty_tests": sum(test["faults"] > 0 for test in tests),
        "waste": index["waste"]["usd"],
        "logs": log.files if log else 0,
        "unlisted_conversations": log.left_out if log else 0,
    }
    if log:
        index |= {"notes": index["notes"] + log.notes, "left_out": log.listing}
    return index | {"totals": totals, "tests": tests}


def write(
    path: Path,
    entries: Iterable[PageEntry],
    problems: Iterable[str] = (),
    skipped: Iterable[str] = (),
    log: PageLog | None = None,
    trial: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Write the page. Returns what it lists: causes, totals, tests worst first, and what is left out."""
    entries = list(entries)
    listed = [*entries, *(log.conversations if log else ())]
    ranked = sorted(listed, key=lambda entry: _badness(entry["summary"]))
    index = _index(entries, [entry["summary"] for entry in ranked], log)
    index |= {"problems": list(map(printable, problems)), "skipped": list(map(printable, skipped))}
    index |= {"trial": trial} if trial else {}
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
    if totals["cassettes"] or not totals["logs"]:
        parts.append(counted(totals["cassettes"], "cassette"))
    if totals["logs"]:
        parts.append(counted(totals["logs"], "log"))
    if totals["hit_percent"] is not None:
        parts.append(f"{totals['hit_percent']}% hit rate")
    parts.append(counted(totals["faults"], "cache problem"))
    return printable(f"Wrote {path}: {', '.join(parts)}")
