"""Running a project's suite offline, in a process of its own."""

from __future__ import annotations

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from cuemark.cli.migrate import notes
from cuemark.cli.migrate.notes import Notes, Orders
from cuemark.errors import CassetteError
from cuemark.llm.credential_variables import is_api_key
from cuemark.matching.config.run import ON_VCRPY
from cuemark.secrets.redaction import Redactor

_POLL_S = 0.2


def _environment(orders: Orders, folder: Path, closed_port: int) -> dict[str, str]:
    """A proxy of the user's on this machine would lead out. The run on cuemark must need no key."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and (orders.is_on_vcrpy or not is_api_key(name))
    }
    path = [str(Path(__file__).with_name("offline")), os.environ.get("PYTHONPATH")]
    return kept | {
        **({ON_VCRPY: "1"} if orders.is_on_vcrpy else {}),
        notes.FOLDER: str(folder),
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "CUEMARK_OFFLINE_PROXY": f"http://127.0.0.1:{closed_port}",
        "CUEMARK_OFFLINE_PROJECT": os.getcwd(),
        "CUEMARK_OFFLINE_SINCE": str(time.time()),
    }


def _wait(process: subprocess.Popen[bytes], folder: Path, show: Callable[[int, int], None]) -> None:
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_S)
        with suppress(FileNotFoundError):
            if totals := (folder / notes.PROGRESS).read_text().split():
                show(len(totals), int(totals[0]))


def run(arguments: Sequence[str], orders: Orders, show: Callable[[int, int], None]) -> tuple[Notes, str]:
    """The run's notes, and the end of what pytest printed. `show` is told how many tests of all are done."""
    with tempfile.TemporaryDirectory(prefix="cuemark-") as scratch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # it never listens, and nobody else can
        folder, log = Path(scratch), Path(scratch, "log")
        (folder / notes.ORDERS).write_bytes(pickle.dumps(orders))
        command = [sys.executable, "-m", "pytest", "-p", "cuemark.cli.migrate.plugin", *arguments]
        command += ["--tb=line"]  # a traceback parses its test file, and only the message is shown
        command += ["-rN"]  # the short summary cuts lines, and half a key is not recognised as a secret
        command += ["--maxfail=0", "--continue-on-collection-errors", "-o", f"cache_dir={folder / 'cache'}"]
        environment = _environment(orders, folder, closed.getsockname()[1])
        with log.open("wb") as output:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            try:
                _wait(process, folder, show)
            finally:
                process.kill()
                process.wait()
        ending = "\n".join(log.read_text(errors="replace").strip().splitlines()[-15:])
        ending = Redactor(environ=os.environ).text(ending)  # the run on vcrpy has the user's keys
        found: list[Notes] = [pickle.loads(path.read_bytes()) for path in folder.glob(f"*{notes.SUFFIX}")]
    if not found:
        raise CassetteError(f"pytest did not run the suite:\n{ending}")
    for other in found[1:]:
        found[0].merge(other)
    return found[0], ending
