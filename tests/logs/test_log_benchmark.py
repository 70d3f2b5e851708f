"""Faulty apps and their fixed twins, run through the toy provider of benchmarks/logs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "logs"
KINDS = [
    *("clock", "random-id", "tool-order", "sliding-window", "rewrite", "system", "missing-marker"),
    *("unread-write", "cold-start", "expired", "long-lifetime"),
]


@pytest.fixture(scope="module")
def verdict():
    done = subprocess.run([sys.executable, BENCHMARK, "--users=6", "--json"], capture_output=True, text=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cause_is_named_and_priced_within_a_tenth_of_what_its_fix_saves(verdict, kind):
    (row,) = (row for row in verdict["planted"] if kind in row["kinds"])
    assert min(row["apps"].values()) > 0
    assert row["found_usd"] == pytest.approx(row["true_usd"], rel=0.1)


@pytest.mark.parametrize("log", ["mixed", "sound", "twins"])
def test_sound_apps_raise_nothing(verdict, log):
    assert verdict["false_alarms"][log] == []
