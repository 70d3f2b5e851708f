"""Shuffles the tests by SEED, and holds each test's result to the one that it had when recording."""

import os
import random

import pytest


def pytest_collection_modifyitems(items):
    random.Random(os.environ["SEED"]).shuffle(items)


@pytest.fixture
def same_as_recorded(request, cassette):
    path = request.config.rootpath / f"{request.node.name}.txt"

    def check(result):
        assert all(f"{city} is" in result for city in ("Oslo", "Lima", "Rome"))
        assert len(cassette.calls) == 8  # the plan, two for each of three tools, and the summary
        if cassette.options.record != "none":
            path.write_text(result)
        assert result == path.read_text()

    return check
