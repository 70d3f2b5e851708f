"""Whole runs whose tests record into one large file."""

import json

import pytest

MISSING = "--cassette-record=missing"
SUITE = """
    @pytest.mark.parametrize('n', range(6))
    @pytest.mark.cassette('shared')
    def test_it(n):
        ask(f'{n} ' + ' '.join(str(n * word) for word in range(30_000)))
        if n == 4:
            end('END')
"""


def stored(project):
    return len(json.loads(project.cassettes()["shared.json"])["calls"])


def test_a_killed_run_keeps_each_test_that_passed_and_pays_for_nothing_twice(project, server):
    project.write(SUITE)
    assert project.run(MISSING, END="kill").code not in (0, 1)
    assert stored(project) == 4
    project.passes(MISSING)
    project.passes()
    assert (stored(project), len(server.requests), list(project.cache.glob("journal/*"))) == (6, 6, [])


@pytest.mark.parametrize("workers", [(), ("-p", "xdist", "-n2")], ids=["alone", "xdist"])
def test_all_is_written_by_the_end_of_the_run(project, server, workers):
    project.write(SUITE)
    project.passes(MISSING, *workers)
    assert (stored(project), len(server.requests), list(project.cache.glob("journal/*"))) == (6, 6, [])
