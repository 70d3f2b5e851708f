"""Failing a test with our message alone. The app's frames are there for `--pdb`, and an SDK's are not."""

from __future__ import annotations

from typing import Any, NoReturn

import pytest

from cuemark.errors import CassetteMiss, Drift
from cuemark.session import app_frames

CAUSE = "cuemark_cause"
_OURS = "is_from_cuemark"  # a subclass would change the name that pytest prints


def fail(error: BaseException, fixture_request: Any = None) -> NoReturn:
    """With `fixture_request`, the fixture's other tests fail in the same way."""
    __tracebackhide__ = True
    message, frames = str(error), None
    if isinstance(error, CassetteMiss) and not isinstance(error, Drift):
        message, frames = app_frames.message(error), app_frames.of(error)
    failure = pytest.fail.Exception(message, False)
    vars(failure)[_OURS] = error
    if fixture_request:
        remember(failure, fixture_request)
    raise failure.with_traceback(frames) from None


def remember(error: BaseException, fixture_request: Any) -> None:
    """pytest remembers only what a fixture itself raised, and after anything else cannot set it up again."""
    definition = fixture_request._fixturedef  # nothing public does this; tested with 8.2 and 9.2
    raised = (error, None) if pytest.version_tuple >= (8, 3) else error  # 8.3 added the traceback
    definition.cached_result = (None, definition.cache_key(fixture_request), raised)


def insist(report: pytest.TestReport, error: BaseException | None) -> None:
    """A miss is not the failure that an xfail test expects, and a skip does not excuse it."""
    ours = getattr(error, _OURS, None)
    if isinstance(ours, CassetteMiss) and ours.cause:
        more = {"cassette": str(ours.path), "called_from": app_frames.lines(ours)[-1:]}
        vars(report)[CAUSE] = {**ours.cause, **more}  # xdist sends it with the report
    # For a unittest class, pytest reports what the test itself raised, with the SDK's frames.
    if ours and not (report.failed and str(error) in report.longreprtext):
        report.outcome, report.longrepr = "failed", str(error)
        vars(report).pop("wasxfail", None)
