"""`cuemark serve`: one cassette over HTTP, until a signal comes or a given command ends."""

from __future__ import annotations

import argparse
import json
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from cuemark import portable, waiting
from cuemark.cli import FOUND, OK, complain
from cuemark.clients.proxy.server import CassetteServer
from cuemark.errors import OptionError
from cuemark.matching.config import options
from cuemark.matching.config import run as settings
from cuemark.session import verified
from cuemark.session.record.answered import accepted_note
from cuemark.session.record.recorder import Recorder
from cuemark.session.session import Session
from cuemark.use import ActiveCassette
from cuemark.wire.text import printable

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # Windows has SIGBREAK and no SIGHUP
_SIGNALS = [getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)]
_GRACE_S = 5  # under the 10 s after which Docker kills a process
_POLL_S = 0.02

# Each signal that has come, and 0 once the command has ended. A signal handler can safely use this queue.
Stops = queue.SimpleQueue[int]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cassette", type=Path, help="the cassette file")
    parser.add_argument(
        "--record", choices=get_args(options.RecordMode), help="the record mode (default: none)"
    )
    parser.add_argument("--replay", choices=("burst", "paced", "fast-forward"), help="the pace of a replay")
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1; any free one by default")
    parser.add_argument(
        "--upstream", action="append", default=[], metavar="NAME=URL", help="serve this base URL under /NAME"
    )
    parser.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let web pages at ORIGIN call the proxy",
    )
    parser.add_argument(
        "--run",
        dest="command",
        nargs=argparse.REMAINDER,
        help="the rest of the line is a command: run it on the proxy, and stop when it ends",
    )
    parser.add_argument("--json", action="store_true", help="print the address and the outcome as JSON lines")


def _say(line: str) -> None:
    with suppress(OSError):  # a closed terminal or pipe must not lose a recording
        print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def _signals() -> Iterator[Stops]:
    stops = Stops()
    before = {number: signal.signal(number, lambda came, _: stops.put(came)) for number in _SIGNALS}
    if before.get(getattr(signal, "SIGHUP", None)) == signal.SIG_IGN:  # under nohup
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        yield stops
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _next_stop(stops: Stops) -> int:
    while True:
        with suppress(queue.Empty):  # a signal that another thread took is handled only once this one wakes
            return stops.get(timeout=0.2)


def _open(arguments: argparse.Namespace) -> Session:
    path: Path = arguments.cassette
    given = {name: value for name in ("record", "replay") if (value := getattr(arguments, name))}
    chosen = settings.current().resolve(options.check(given, "the command line"))
    if chosen.is_offline and not chosen.store and not path.exists():
        raise OptionError(f"{path} does not exist. To record it, add --record=missing.")
    command = f"cuemark serve {portable.quoted(str(path))} --record="
    return Session(path.absolute(), chosen, command=lambda mode: command + mode)


def _set_up(server: CassetteServer, arguments: argparse.Namespace) -> None:
    for upstream in arguments.upstream:
        name, equals, url = upstream.partition("=")
        if not equals or "://" in name:
            raise OptionError("--upstream takes NAME=URL, as in openai=https://llm.example.com/v1.")
        server.forward(name, url)
    for origin in arguments.allow_origin:
        server.allow_origin(origin)


def _announce(server: CassetteServer, arguments: argparse.Namespace) -> None:
    _say(f"Serving {arguments.cassette} at {server.url} with record={server.cassette.options.record}")
    if arguments.json:
        address = {"url": server.url, "variables": server.variables, "upstreams": server.upstreams}
        print(json.dumps(address), flush=True)
    elif not arguments.command:
        for name, base in server.upstreams.items():
            _say(f"  /{name} forwards to {base}")
        print("\n".join(portable.assignment(name, url) for name, url in server.variables.items()), flush=True)


@contextmanager
def _running(
    command: Sequence[str], server: CassetteServer, stops: Stops
) -> Iterator[subprocess.Popen[bytes]]:
    program = shutil.which(command[0]) or command[0]  # Popen alone does not find `npm.cmd` on Windows
    try:
        child = subprocess.Popen([program, *command[1:]], env=server.env)
    except OSError as error:
        raise OptionError(f"Cannot run {command[0]}: {error.strerror}.") from None

    def watch() -> None:
        child.wait()
        stops.put(0)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield child
    finally:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_S / 2)
        child.kill()


def _let_recordings_end(session: Session, stops: Stops) -> set[Recorder]:
    """Returns the calls that stopping may have cut short."""
    deadline, under_way = waiting.now() + _GRACE_S, session.under_way
    if under_way:
        _say(f"Waiting up to {_GRACE_S} s for {len(under_way)} live call(s). Ctrl-C stops waiting.")
    while session.under_way and waiting.now() < deadline:
        with suppress(queue.Empty):
            if stops.get(timeout=_POLL_S):
                break
    return under_way | session.under_way


def _serve(
    server: CassetteServer, session: Session, command: Sequence[str] | None, stops: Stops
) -> tuple[int | None, set[Recorder]]:
    """The command's exit code if it ended by itself, and the calls that a signal interrupted."""
    with _running(command, server, stops) if command else nullcontext() as child:
        # Ctrl-C reaches the command too, which may end first.
        if not _next_stop(stops) and stops.empty() and child:
            return child.returncode if child.returncode >= 0 else 128 - child.returncode, set()
        return None, _let_recordings_end(session, stops)


def _sum_up(session: Session, arguments: argparse.Namespace) -> None:
    outcome = session.outcome
    for note in outcome.notes:
        _say(note)
    _say(
        ", ".join(f"{getattr(outcome, name)} {name}" for name in ("replayed", "recorded", "missed", "unused"))
    )
    if outcome.accepted:
        _say(accepted_note(outcome.accepted, "--record=missing"))
    for line in verified.lines(outcome.checked):
        _say(line)
    if session.options.record == "compare":
        from cuemark.review.trial import Trial

        (trial := Trial()).add("", session)
        has_passed = session.saver and session.saver.verdict == "passed"
        for line in trial.result({} if has_passed else {"": "failed"}).lines(is_full=True):
            _say(line)
    if outcome.not_saved:
        complain(f"{arguments.cassette} was not saved: {outcome.not_saved}")
    if arguments.json:
        print(json.dumps({**asdict(outcome), "misses": list(map(str, session.misses))}))


def run(arguments: argparse.Namespace) -> int:
    if arguments.command == []:
        raise OptionError("--run needs a command after it.")
    session = _open(arguments)

    def log(did: str, details: str) -> None:
        _say(f"{did:9} {details}")

    with _signals() as stops:  # held until the cassette is saved
        with (
            ActiveCassette(session) as cassette,
            CassetteServer(cassette, port=arguments.port, log=log) as server,
        ):
            _set_up(server, arguments)
            _announce(server, arguments)
            status, interrupted = _serve(server, session, arguments.command, stops)
        cut_short = [recorder for recorder in interrupted if recorder.call.ending != "complete"]
        for recorder in cut_short:
            session.forget(recorder)
        would_drop = (
            session.options.record == "all" or session.options.drop_unused
        ) and session.path.exists()
        if arguments.command and status is None and would_drop:
            status = 130  # it has not made all its calls, and saving would drop the rest
        # With record=all, a run in which nothing was answered would empty the cassette.
        is_done = not status and len(session.calls) > len(cut_short)
        session.finish("passed" if is_done else "stopped" if status == 130 else "failed")
    _sum_up(session, arguments)
    return status or (FOUND if session.misses or session.outcome.not_saved else OK)
