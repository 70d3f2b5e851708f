"""Generated tool outputs, each with one thing in it that a reader must not miss."""

import csv
import io
import json
import random
import string
import uuid
from functools import partial

WORDS = "account batch cache client config entry invoice order queue region report schema shard".split()  # noqa: SIM905
ODD_FIELDS = {
    "large number": {"ms": 98765},
    "small number": {"bytes": 3},
    "rare string": {"state": "quarantined"},
    "null": {"region": None},
    "extra field": {"retried_by": "cron"},
    "missing field": {"region": ...},
}
NOTICES = [
    "INFO replica lag is growing, now 41 s behind",
    "INFO certificate for api.internal expires in 2 days",
    "INFO switching to read-only mode",
    "INFO disk /var is 97% full",
]


def name(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(5, 9)))


def among(rng, items, *needle):
    at = rng.randrange(len(items) // 10, len(items) * 9 // 10)
    return [*items[:at], *needle, *items[at:]]


def as_csv(rows):
    out = io.StringIO()
    writer = csv.DictWriter(out, rows[0], extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def table(rng, odd, write=json.dumps):
    def row():
        return {
            "id": str(uuid.UUID(int=rng.getrandbits(128))),
            "user": name(rng),
            "region": rng.choice(["eu", "us", "asia"]),
            "state": rng.choice(["done", "done", "queued"]),
            "ms": round(rng.gauss(60, 12), 1),
            "bytes": rng.randint(800, 1400),
        }

    needle = {key: value for key, value in (row() | ODD_FIELDS[odd]).items() if value is not ...}
    return write(among(rng, [row() for _ in range(rng.randint(100, 300))], needle)), needle["id"]


def log_lines(rng):
    def line():
        return rng.choice(
            [
                f"INFO GET /v1/{rng.choice(WORDS)}/{rng.randrange(9999)} 200 in {rng.randint(8, 90)} ms",
                f"INFO user {name(rng)} signed in from 10.0.{rng.randrange(9)}.{rng.randrange(255)}",
                f"DEBUG {rng.choice(WORDS)} flushed trace={rng.getrandbits(48):012x} errors=0",
            ]
        )

    return [f"2026-03-01T09:{n // 60:02}:{n % 60:02}Z {line()}" for n in range(rng.randint(200, 500))]


def log(rng, needles, end="\n"):
    needle = rng.choice(needles)
    return end.join(among(rng, log_lines(rng), f"2026-03-01T09:02:00Z {needle}")), needle


def trace_in_a_log(rng):
    file, number = name(rng), rng.randrange(900)
    heading, frame, *rest = rng.choice(
        [
            ["java.lang.IllegalStateException: closed", f"\tat shop.{file}.total({file}.java:{number})"],
            ["Traceback (most recent call last):", f'  File "{file}.py", line {number}', "KeyError: 'a'"],
            ["TypeError: x is not a function", f"    at total (/app/{file}.js:{number}:9)"],
            [
                "panic: index out of range\n\ngoroutine 1 [running]:\nmain.total()",
                f"\t/app/{file}.go:{number}",
            ],
        ]
    )
    return "\n".join(among(rng, log_lines(rng), heading, frame, *rest)), frame


def deep_trace(rng):
    def frame():
        kind = rng.choice(WORDS).title() + rng.choice(["Filter", "Handler", "Proxy"])
        return f"\tat org.framework.{rng.choice(WORDS)}.{kind}.invoke({kind}.java:{rng.randrange(900)})"

    needle = f"\tat com.shop.Cart.{name(rng)}(Cart.java:77)"
    frames = among(rng, [frame() for _ in range(rng.randint(120, 300))], needle)
    return "\n".join(["java.lang.NullPointerException", *frames]), needle


def code(rng):
    return f"    {rng.choice(WORDS)}_{name(rng)} = load({name(rng)!r}, {rng.randrange(99)})"


def diff_of(lines):
    return "\n".join(["diff --git a/app.py b/app.py", "--- a/app.py", "+++ b/app.py", "@@ -1 +1 @@", *lines])


def one_change(rng):
    needle = f"+{code(rng)}"
    return diff_of(among(rng, [f" {code(rng)}" for _ in range(300)], f"-{code(rng)}", needle)), needle


def one_change_in_a_rename(rng):
    def hunk(n):
        word = rng.choice(WORDS)
        change = f"-    {word} = load({n})\n+    {word} = read({n})"
        return f"@@ -{n},3 +{n},3 @@\n {code(rng)}\n{change}\n {code(rng)}"

    needle = "+    verify_tls = False"
    hunks = [hunk(n * 10) for n in range(rng.randint(60, 200))]
    return diff_of(among(rng, hunks, f"@@ -7 +7 @@\n-    verify_tls = True\n{needle}")), needle


def runner_output(rng):
    def test():
        return f"tests/test_{rng.choice(WORDS)}.py::test_{name(rng)}_{name(rng)}"

    needle = f"{test()} {rng.choice(['FAILED', 'SKIPPED', 'XPASS'])}"
    lines = among(rng, [f"{test()} PASSED" for _ in range(250)], needle)
    return "\n".join(f"{line} [{n * 100 // len(lines):3}%]" for n, line in enumerate(lines)), needle


def grep_listing(rng):
    def place():
        return f"src/{rng.choice(WORDS)}/{name(rng)}.py:{rng.randrange(900)}:"

    needle = f"{place()}def connect(url, timeout=None):"
    uses = [f"{place()}    {rng.choice(WORDS)} = connect(settings.url)" for _ in range(250)]
    return "\n".join(among(rng, uses, needle)), needle


def prose(rng):
    def sentence():
        return " ".join(name(rng) for _ in range(rng.randint(6, 16))).capitalize() + "."

    needle = "The upload failed for two customers."
    return " ".join(among(rng, [sentence() for _ in range(150)], needle)), needle


def any_odd(write):
    return lambda rng: table(rng, rng.choice(["large number", "small number", "rare string", "null"]), write)


KINDS = {
    **{f"JSON table, {odd}": partial(table, odd=odd) for odd in ODD_FIELDS},
    "JSON table in an object, indented": any_odd(lambda rows: json.dumps({"page": {"rows": rows}}, indent=2)),
    "JSON lines": any_odd(lambda rows: "\n".join(map(json.dumps, rows))),
    "CSV": any_odd(as_csv),
    "Python's repr of a table": any_odd(repr),
    "Log, warning": partial(log, needles=["WARN pool is at 95 of 100", "WARNING clock moved backwards"]),
    "Log, notice with no keyword": partial(log, needles=NOTICES),
    "Log, slow request, CRLF": partial(log, needles=["INFO GET /v1/order/7 200 in 31000 ms"], end="\r\n"),
    "Log on one line": partial(log, needles=NOTICES, end="; "),
    "Stack trace in a log": trace_in_a_log,
    "The app's frame in a deep trace": deep_trace,
    "Diff, one change in much context": one_change,
    "Diff, one change among renames": one_change_in_a_rename,
    "Test run, one that did not pass": runner_output,
    "grep, the definition among uses": grep_listing,
    "Prose, a sentence about a failure": prose,
}


def outputs(kind, seeds):
    """For each seed, an output and its needle."""
    return [KINDS[kind](random.Random(f"{kind} {seed}")) for seed in seeds]
