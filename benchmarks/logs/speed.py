"""Times `cuemark check` on logs, beside cacheeconomics 0.2.1: python benchmarks/logs/speed.py [--scale]

The traffic is all Claude's, which cacheeconomics is made for. It reads no HAR, so there it is given the
same calls as request bodies. Times are CPU seconds with start-up: the median, then the least and the most.
"""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

from writing import claude_apps, endless, write

USERS = 8
ENVIRONMENT = os.environ | {"CACHEECONOMICS_HMAC_KEY": "a key for the benchmark alone, and no secret"}
PRICED = ["--target-id", "anthropic/direct", "--allow-unreconciled"]


def _write(path, format, megabytes, calls):
    return write(path, islice(endless(claude_apps(), 0, USERS), calls), format, megabytes)


def written(path, format, megabytes=float("inf"), calls=None):
    """In another process, since a child's peak memory is never below that of its parent."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(_write, path, format, megabytes, calls).result()


def measured(command):
    """Its CPU seconds and peak megabytes. Status 1 is cuemark's for findings, and Python's for a crash."""
    with tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=ENVIRONMENT)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    if child.returncode not in ((0, 1) if "cuemark" in command else (0,)) or "Traceback" in said:
        sys.exit(f"{shlex.join(map(str, command))} exited with {child.returncode}:\n{said[-2000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def report(title, command, runs):
    """Returns the median time."""
    times_s, peaks_mb = zip(*(measured(command) for _ in range(runs)), strict=True)
    time = f"{statistics.median(times_s):.2f} s ({min(times_s):.2f} to {max(times_s):.2f})"
    memory = f"{statistics.median(peaks_mb):.0f} MB ({min(peaks_mb):.0f} to {max(peaks_mb):.0f})"
    print(f"  {title:16}{time:30}{memory}", flush=True)
    return statistics.median(times_s)


def check(path):
    return [sys.executable, "-m", "cuemark", "check", path]


def beside_the_peer(folder, options):
    bodies, litellm = folder / "bodies.jsonl", folder / "litellm.jsonl"
    calls = written(bodies, "bodies", options.megabytes)
    on_bodies = ["analyze", bodies, "--from", "bodies"]
    logs = {
        "bodies": (bodies, on_bodies),
        "litellm": (litellm, ["analyze", litellm, "--from", "litellm"]),
        "har": (folder / "calls.har", on_bodies),
        "transcripts": (folder / "projects", ["claude-code", "--root", folder / "projects"]),
    }
    for format in options.format or logs:
        path, arguments = logs[format]
        count = calls
        if format == "transcripts":  # they hold each message once, so that size takes more calls
            count = written(path, format, options.megabytes)
        elif format != "bodies":
            written(path, format, calls=calls)
        print(f"{format}: {count:,} calls")
        theirs_s = report("cacheeconomics", [options.peer, *arguments, *PRICED], options.runs)
        if not options.peer_only:
            print(f"  ratio           {report('cuemark', check(path), options.runs) / theirs_s:.2f}")


def at_scale(folder, options):
    times_s = []
    for megabytes in (options.megabytes, options.megabytes * 10):
        print(f"{megabytes:,.0f} MB: {written(folder / 'plain.jsonl', 'plain', megabytes):,} calls")
        times_s.append(report("cuemark", check(folder / "plain.jsonl"), options.runs))
    print(f"Ten times the size takes {times_s[1] / times_s[0]:.1f} times as long.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", action="store_true", help="time cuemark on that size and ten times it")
    parser.add_argument("--format", action="append", choices=["bodies", "litellm", "har", "transcripts"])
    parser.add_argument("--peer", default="cacheeconomics", help="its program")
    parser.add_argument("--peer-only", action="store_true")
    parser.add_argument("--keep", metavar="FOLDER", type=Path, help="a new folder to leave the logs in")
    options = parser.parse_args()
    if not options.scale and not shutil.which(options.peer):
        parser.error(f"found no {options.peer}: install the extra `bench`, or give --peer")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists")

    with tempfile.TemporaryDirectory() as temporary:
        (folder := options.keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        (at_scale if options.scale else beside_the_peer)(folder, options)


if __name__ == "__main__":
    main()
