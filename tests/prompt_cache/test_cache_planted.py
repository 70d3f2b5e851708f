"""Breaks and harmless edits, planted in real conversations by benchmarks/breaks."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "breaks"


@pytest.fixture(scope="module")
def results(corpus):
    command = [sys.executable, BENCHMARK, corpus, "--json", "--samples=6"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_many_kinds_fit_the_corpus(results):
    kinds = results["kinds"].values()
    assert sum(kind["breaks"] > 0 for kind in kinds) >= 24
    assert sum(kind["harmless"] > 0 for kind in kinds) >= 12


def test_95_percent_of_the_breaks_are_caught(results):
    assert results["total"]["caught"] >= 0.95 * results["total"]["breaks"]


def test_95_percent_of_those_get_the_right_cause(results):
    assert results["total"]["right_cause"] >= 0.95 * results["total"]["caught"]


def test_under_half_a_percent_of_the_harmless_edits_raise_an_alarm(results):
    assert results["total"]["alarms"] < 0.005 * results["total"]["harmless"]
