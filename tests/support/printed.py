"""Reads the code and the console output that the docs print, and compares that output with a real run."""

import os
import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
# A duration, a time of day, and the place where two times first differ. That moves the end of the excerpt,
# and the tokens wasted by a few. On Windows, pytest's rules are one character shorter.
CHANGING = re.compile(
    r"={5,}|\d+\.\d+s|\d{4}-\d\d-\d\d [\d:.]*\d|character \d+|(?<=\. )[\w ,]*…$|(?<=about \d,\d)\d\d"
    r"|\d,\d{3}(?= tokens\)\.| tokens in \d)|\d+%(?= of the \$)",
    re.M,
)


def page(name):
    return (ROOT / name).read_text("utf-8")


def section(name, heading):
    return page(name).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def assert_shows(shown, output):
    """In `shown`, `...` stands for any text."""

    def steady(text):
        return CHANGING.sub("?", "\n".join(line.rstrip() for line in text.strip().splitlines()))

    pattern = ".*".join(map(re.escape, steady(shown).split("...")))
    assert re.fullmatch(pattern, steady(output), re.S), f"The page shows:\n{shown}\nThe output is:\n{output}"


def check(console, prefix=()):
    """Runs each command of the block in the current folder. The lines under one are its output."""
    for part in re.split(r"^\$ ", console, flags=re.M)[1:]:
        command, _, shown = part.partition("\n")
        ran = subprocess.run(
            [*prefix, *shlex.split(command)],
            env=os.environ | {"COLUMNS": "80", "PYTHONIOENCODING": "utf-8"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        print(f"$ {command}\n{ran.stdout}")
        assert_shows(shown, ran.stdout)


def paste(heading):
    """Saves the file of one of the README's examples. Returns that example's console blocks."""
    text = section("README.md", heading)
    [code] = blocks(text, "python")
    Path(re.search(r"Save this as `(.+?)`", text)[1]).write_text(code, "utf-8")
    return blocks(text, "console")


def follow_the_readme(server, offline=()):
    """Without an LLM `server` nothing is recorded. `offline` is the prefix of every other command."""
    [scripted] = paste("Script an answer")
    check(scripted, offline)
    if server:
        record, replay = paste("Record an answer")
        check(record, ["env", f"OPENAI_BASE_URL={server}/v1", "OPENAI_API_KEY=dummy"])
        check(replay, [*offline, "env", f"OPENAI_BASE_URL={server}/v1"])
    else:
        print("Skipped recording: needs an LLM server in CUEMARK_TEST_PROVIDER")
    [checked] = paste("Check a log")
    check(checked, offline)
