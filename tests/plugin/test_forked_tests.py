"""Tests that each run in a fork, as under pytest-forked, which does not work on pytest 9.2."""

import os

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

MISSING, ALL = "--cassette-record=missing", "--cassette-record=all"
FORKING = """
    import multiprocessing
    from _pytest.runner import runtestprotocol

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(item, nextitem):
        if item.name in os.environ.get('UNFORKED', ''):
            return None
        context, hook = multiprocessing.get_context('fork'), item.ihook
        ours, theirs = context.Pipe()
        def run():
            reports = runtestprotocol(item, log=False)
            theirs.send([hook.pytest_report_to_serializable(config=item.config, report=r) for r in reports])
        child = context.Process(target=run)
        child.start()
        theirs.close()
        for data in ours.recv():
            report = hook.pytest_report_from_serializable(config=item.config, data=data)
            hook.pytest_runtest_logreport(report=report)
        child.join()
        item.session._setupstate.teardown_exact(nextitem)
        return True
"""
SUITE = """
    @pytest.fixture(scope='module')
    def plan(): return ask('plan')
    def test_a(plan, cassette): ask('a ' + plan)
    def test_b(plan, cassette): ask('b ' + plan)
"""


@pytest.fixture(autouse=True)
def suite(project):
    # On a failure that plugin waits for the run's watchdog thread, which a fork does not have.
    project.write("[pytest]\naddopts = -p no:faulthandler", "pytest.ini")
    project.write(FORKING, "conftest.py")
    project.write(SUITE)


@pytest.mark.parametrize(
    ("arguments", "unforked"),
    [((MISSING,), ""), ((ALL,), ""), ((MISSING,), "test_a"), ((MISSING, "-p", "xdist", "-n1"), "")],
)
def test_a_shared_fixture_and_its_tests_are_saved_and_counted(project, server, arguments, unforked):
    assert " 3 recorded, 0 missed" in project.passes(*arguments, UNFORKED=unforked)
    assert "4 replayed, 0 recorded, 0 missed, 0 unused" in project.passes()
    assert len(server.requests) == 3


def test_replacing_a_fixture_that_several_forks_set_up_is_refused_before_any_call(project, server):
    project.passes(MISSING)
    before = project.cassettes()
    ran = project.run(ALL)
    assert "Record without --forked" in ran.output
    assert (ran.code, project.cassettes(), len(server.requests)) == (1, before, 3)


def test_a_fixture_with_one_test_is_recorded_again(project):
    project.write(SUITE.replace("def test_b", "def unused"))
    project.passes(MISSING)
    before = project.cassettes()
    assert "2 recorded" in project.passes(ALL)
    assert before.items().isdisjoint(project.cassettes().items())
    project.passes()


def test_the_report_has_the_forked_tests(project):
    project.passes(MISSING, "--cassette-report=report.html")
    assert "test_app.py::test_b" in (project.path / "report.html").read_text("utf-8")
