"""Putting a cassette into use: `ActiveCassette` for any way in, and `use_cassette` for Python code."""

from __future__ import annotations

import functools
import inspect
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar, cast

from cuemark import waiting
from cuemark.clients import hooks
from cuemark.clients.native import variables
from cuemark.clients.ownership import ownership
from cuemark.clients.placeholders import Credentials, Scripting
from cuemark.errors import CassetteMiss, CassetteWarning
from cuemark.matching.config.options import check
from cuemark.matching.config.run import current
from cuemark.session import app_frames, verified
from cuemark.session.cassette import Cassette
from cuemark.session.record.answered import Verdict, accepted_note
from cuemark.session.session import Session
from cuemark.session.state import BLOCK_COMMAND, CassetteKind

Function = TypeVar("Function", bound=Callable[..., Any])
_TO_COMPARE = 'To see how, record the kept answers with record="missing", and run `cuemark diff`.'


class ActiveCassette:
    """While entered, HTTP calls go to `session`."""

    def __init__(self, session: Session, scripting: Callable[[], Scripting] | None = None) -> None:
        hooks.install()
        self.session, self.cassette = session, Cassette(session)
        self.credentials = Credentials(session, scripting)

    def __enter__(self) -> Cassette:
        hooks.check()
        try:
            self.session.open()
            self.credentials.open()
            variables.hold()
            ownership.enter(self.session)
        except BaseException:
            self.credentials.close()
            self.session.close(failed=True)
            raise
        return self.cassette

    def __exit__(self, failure: object = None, error: object = None, *details: object) -> None:
        ownership.leave(self.session)
        variables.release()
        self.credentials.close()
        self.explain(error)
        self.session.close(failed=bool(failure))

    def explain(self, error: object) -> None:
        """Add to the test's own error what may have caused it."""
        self.credentials.explain(error)
        if isinstance(error, BaseException) and not isinstance(error, CassetteMiss):
            for line in (line for script in self.session.scripts() for line in script.refusals()):
                if (note := self.session.scrub(f"cuemark: {line}")) not in getattr(error, "__notes__", ()):
                    error.add_note(note)


def _verdict(error: BaseException | None) -> Verdict:
    if error is None or isinstance(error, GeneratorExit):
        return "passed"
    return "stopped" if isinstance(error, KeyboardInterrupt) else "failed"


class CassetteContext:
    """What `use_cassette` returns: a context manager and a decorator, sync and async."""

    def __init__(
        self,
        path: Path,
        given: Mapping[str, Any],
        *,
        repeats: bool = False,
        command: Callable[[str], str] = BLOCK_COMMAND,
    ) -> None:
        self._path, self._given, self._command = path, given, command
        # A block that asks for `all` itself starts its file afresh. Others may be one of several in a run.
        self._repeats = repeats or "record" not in given
        self._entered: list[ActiveCassette] = []

    def __enter__(self) -> Cassette:
        return self._begin(self._prepared())

    def _prepared(self, test: str = "", kind: CassetteKind = "block") -> ActiveCassette:
        run = current()
        path = self._path.absolute()  # the block may change folder
        chosen = run.resolve(self._given)
        since = run.started_at if self._repeats and chosen.record == "all" else None
        test = test or run.test()
        session = Session(
            path, chosen, kind=kind, test=test, command=self._command, live=run.disabled, since=since
        )
        return ActiveCassette(session)

    def _begin(self, active: ActiveCassette) -> Cassette:
        cassette = active.__enter__()
        self._entered.append(active)
        return cassette

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        session = self._end(error)
        session.finish(_verdict(error))
        self._report(session, error)

    def _ending(self) -> ActiveCassette:
        """Several tasks or threads may be inside this block at once."""
        if len(self._entered) == 1:
            return self._entered[0]
        own = ownership.owner().sessions
        return next((one for one in reversed(self._entered) if one.session in own), self._entered[-1])

    def _end(self, error: BaseException | None) -> Session:
        self._entered.remove(active := self._ending())
        active.__exit__(error and type(error), error)
        return active.session

    def _report(self, session: Session, error: BaseException | None) -> None:
        __tracebackhide__ = True
        outcome = session.outcome
        if on_close := current().on_close:
            on_close(session)
        elif error is None and not session.misses:
            accepted = [accepted_note(outcome.accepted, 'record="missing"')] if outcome.accepted else []
            unsaved = [f"{session.path} was not saved: {outcome.not_saved}"] if outcome.not_saved else []
            if session.options.record == "compare" and session.has_new_answers:
                unsaved.append(f"Calls have changed since {session.path} was recorded. {_TO_COMPARE}")
            for note in (*outcome.notes, *accepted, *verified.causes(outcome.checked), *unsaved):
                warnings.warn(note, CassetteWarning, stacklevel=3)
        # Whatever else went wrong most likely followed from the miss.
        if session.misses and error not in session.misses and (error is None or isinstance(error, Exception)):
            raise (miss := session.misses[0]).with_traceback(app_frames.of(miss))

    def _within(self, test: str, kind: CassetteKind, work: Callable[[], Verdict]) -> None:
        """Run one part of a unittest class."""
        __tracebackhide__ = True
        self._begin(self._prepared(test, kind))
        try:
            verdict = work()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        session = self._end(None)
        session.finish(verdict)
        self._report(session, None)

    async def __aenter__(self) -> Cassette:
        return self._begin(await waiting.in_thread(self._prepared))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        if isinstance(error, GeneratorExit) or not self._ending().session.saver:
            return self.__exit__(kind, error, traceback)
        session = self._end(error)
        await waiting.in_thread(functools.partial(session.finish, _verdict(error)))
        self._report(session, error)

    def __call__(self, function: Function) -> Function:
        def fresh() -> CassetteContext:
            return CassetteContext(self._path, self._given, repeats=True)

        def plain(*args: Any, **kwargs: Any) -> Any:
            with fresh():
                return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            with fresh():
                return (yield from function(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            async with fresh():
                return await function(*args, **kwargs)

        async def async_generator(*args: Any, **kwargs: Any) -> Any:
            async with fresh():
                # There is no `yield from` here, and the generator's cleanup must run inside the cassette too.
                inner = function(*args, **kwargs)
                step = inner.asend(None)
                while True:
                    try:
                        item = await step
                    except StopAsyncIteration:
                        return
                    try:
                        step = inner.asend((yield item))
                    except BaseException as error:
                        step = inner.athrow(error)

        if inspect.isclass(function):
            from cuemark.session import unittest_classes

            unittest_classes.decorate(function, self._within)
            return function
        wrapper: Callable[..., Any] = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isasyncgenfunction(function):
            wrapper = async_generator
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        return cast(Function, functools.wraps(function)(wrapper))


def use_cassette(path: str | os.PathLike[str], **options: Any) -> CassetteContext:
    """Replay the calls in a block from the cassette at `path`, or record them there with `record=`.

    Use it in `with` or `async with`, which give the `Cassette`, or as a decorator of a function or of a
    unittest class.
    A call with no recording raises `CassetteMiss`, and does so again at the end if the app caught it.
    """
    __tracebackhide__ = True  # pytest prints a frame's arguments, and options can hold secrets
    given = check(options, "use_cassette()") if options else options
    return CassetteContext(path if isinstance(path, Path) else Path(path), given)
