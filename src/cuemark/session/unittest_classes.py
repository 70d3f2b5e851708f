"""`use_cassette` on a unittest class.

Each test has its own calls in the file, from `setUp` to its last cleanup, and so have `setUpClass` and
`tearDownClass`. The runner hears of a test only once its cassette has closed, since that can still fail it.
"""

from __future__ import annotations

import functools
import inspect
import sys
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cuemark.errors import CassetteMiss
from cuemark.session import app_frames
from cuemark.session.record.answered import Verdict
from cuemark.session.state import CassetteKind

# Runs a function in the cassette of the named test. The function gives the verdict on its calls.
Within = Callable[[str, CassetteKind, Callable[[], Verdict]], None]

_FAILURES = ("addFailure", "addError", "addUnexpectedSuccess")
_OF_THE_CLASS = ("setUpClass", "tearDownClass")
_running: set[int] = set()  # ids of tests and classes that are in a cassette, so a base class opens none


class _HeldResult:
    """Keeps back what a test tells `result` of its outcome."""

    def __init__(self, result: Any) -> None:
        self._result = result
        self.told: list[tuple[str, tuple[Any, ...]]] = []

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._result, name)
        if name in ("startTest", "stopTest"):
            return lambda test: None
        return (lambda *args: self.told.append((name, args))) if name.startswith("add") else found

    def verdict(self) -> Verdict:
        names = {name for name, _ in self.told}
        if names & {*_FAILURES} or any(name == "addSubTest" and args[2] for name, args in self.told):
            return "failed"
        return (
            "passed" if "addSuccess" in names else "xfailed" if "addExpectedFailure" in names else "stopped"
        )


def _name(cls: type, method: str) -> str:
    """By its file, since a module's name depends on where the run was started."""
    return f"{Path(inspect.getfile(cls)).stem}.{cls.__qualname__}.{method}"


def _within(
    within: Within, owner: object, name: str, kind: CassetteKind, work: Callable[[], Verdict]
) -> None:
    """A miss becomes an ordinary failure, as any other `BaseException` could end the whole run."""
    _running.add(id(owner))
    try:
        within(name, kind, work)
    except CassetteMiss as miss:
        raise AssertionError(app_frames.message(miss)) from None
    finally:
        _running.discard(id(owner))


def _for_tests(run: Callable[..., Any], within: Within) -> Callable[..., Any]:
    @functools.wraps(run)
    def wrapper(test: unittest.TestCase, result: Any = None) -> Any:
        if id(test) in _running:
            return run(test, result)
        result = test.defaultTestResult() if result is None else result
        held = _HeldResult(result)

        def work() -> Verdict:
            run(test, held)
            return held.verdict()

        result.startTest(test)
        try:
            _within(within, test, _name(type(test), test.id().rpartition(".")[2]), "test", work)
        except AssertionError:  # whatever else went wrong most likely followed from the miss
            result.addFailure(test, sys.exc_info())
        except Exception:
            result.addError(test, sys.exc_info())
        else:
            for name, args in held.told:
                getattr(result, name)(*args)
        finally:
            result.stopTest(test)
        return result

    return wrapper


def _for_the_class(method: Callable[[type], None], name: str, within: Within) -> Any:
    @functools.wraps(method)
    def wrapper(cls: type) -> None:
        def work() -> Verdict:
            method(cls)
            return "passed"

        if id(cls) in _running:
            return method(cls)
        _within(within, cls, _name(cls, name), "fixture", work)

    return classmethod(wrapper)


def decorate(cls: Any, within: Within) -> None:
    if not issubclass(cls, unittest.TestCase):
        raise TypeError(
            "use_cassette decorates functions and unittest classes. On a pytest class, use "
            "@pytest.mark.cassette."
        )
    cls.run = _for_tests(cls.run, within)
    for name in _OF_THE_CLASS:
        setattr(cls, name, _for_the_class(getattr(cls, name).__func__, name, within))
    own_hook = vars(cls).get("__init_subclass__")

    def cover_overrides(subclass: Any, /, **options: Any) -> None:
        (own_hook.__get__(None, subclass) if own_hook else super(cls, subclass).__init_subclass__)(**options)
        for name in _OF_THE_CLASS:
            setattr(subclass, name, _for_the_class(getattr(subclass, name).__func__, name, within))

    cls.__init_subclass__ = classmethod(cover_overrides)
