"""Failing a test with our message alone. An SDK's frames say nothing, and their arguments can hold keys."""

from __future__ import annotations

from typing import Any, NoReturn

import pytest

from cuemark.errors import CassetteMiss, Drift

CAUSE = "cuemark_cause"
_OURS = "is_from_cuemark"  # a subclass would change the name that pytest prints


def fail(error: BaseException, fixture_request: Any = None) -> NoReturn:
    """With `fixture_request`, the fixture's other tests fail in the same way."""
    is_miss = isinstance(error, CassetteMiss) and not isinstance(error, Drift)
    failure = pytest.fail.Exception(f"CassetteMiss: {error}" if is_miss else str(error), False)
    vars(failure)[_OURS] = error
    if fixture_request:
        remember(failure, fixture_request)
    raise failure from None


def remember(error: BaseException, fixture_request: Any) -> None:
    """pytest remembers only what a fixture itself raised, and after anything else cannot set it up again."""
    definition = fixture_request._fixturedef  # nothing public does this; tested with 8.2 and 9.2
    raised = (error, None) if pytest.version_tuple >= (8, 3) else error  # 8.3 added the traceback
    definition.cached_result = (None, definition.cache_key(fixture_request), raised)


def insist(report: pytest.TestReport, error: BaseException | None) -> None:
    """A miss is not the failure that an xfail test expects, and a skip does not excuse it."""
    ours = getattr(error, _OURS, None)
    if isinstance(ours, CassetteMiss) and ours.cause:
        vars(report)[CAUSE] = {**ours.cause, "cassette": str(ours.path)}  # xdist sends it with the report
    if ours and not report.failed:
        report.outcome, report.longrepr = "failed", str(error)
        vars(report).pop("wasxfail", None)
