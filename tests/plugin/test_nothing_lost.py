"""What whole pytest runs save, keep for later and leave alone."""

import pytest
from scripted import Reply, json_reply

MISSING, ALL = "--cassette-record=missing", "--cassette-record=all"
XDIST = ("-p", "xdist", "-n2")


THREE_CALLS = """
    @pytest.mark.cassette
    def test_it():
        ask(ask('a')), ask('a')
        end('END')
"""


@pytest.mark.parametrize("end", ["kill", "ctrl-c"])
def test_no_answer_is_paid_for_twice_however_often_the_run_is_stopped(project, server, end):
    project.write(THREE_CALLS)
    for _ in range(3):
        assert project.run(MISSING, END=end).code not in (0, 1)
    assert project.cassettes() == {}
    project.passes(MISSING)
    project.passes()
    assert len(server.requests) == 3
    assert list(project.cache.glob("journal/*")) == []


def test_an_answer_that_failed_a_test_is_served_once_more(project, server):
    project.write(THREE_CALLS)
    paid = []
    for _ in range(4):
        project.run(MISSING, END="fail")
        paid.append(len(server.requests))
    assert paid == [3, 3, 6, 6]


def test_a_bad_answer_to_a_shared_fixture_is_served_once_more(project, server):
    project.write("""
        @pytest.fixture(scope='module')
        def plan(): return ask('plan')
        def test_it(plan, cassette): assert plan != 'plan #1'
    """)
    assert [project.run(MISSING).code for _ in range(3)] == [1, 1, 0]


@pytest.mark.parametrize("mode", [MISSING, ALL])
@pytest.mark.parametrize("own_call", ["pass", "ask(os.environ['OWN'])"])
def test_a_recording_stays_when_the_apps_cache_answered_in_its_place(project, mode, own_call):
    project.write(f"""
        import functools
        glossary = functools.cache(ask)
        def test_a(cassette): glossary('terms')
        def test_b(cassette): glossary('terms'); {own_call}
    """)
    project.passes(MISSING, "-k", "test_b", OWN="outdated")
    project.passes(mode, OWN="new")
    project.passes("-k", "test_b", OWN="new")
    assert "outdated" not in project.cassettes()["test_app/test_b.json"]


@pytest.mark.parametrize("mode", [MISSING, ALL])
def test_a_test_that_made_no_call_keeps_its_cassette(project, mode):
    project.write("def test_it(cassette): os.environ.get('CACHED') or ask('a')")
    project.passes(MISSING)
    before = project.cassettes()
    assert "1 unused" in project.passes(mode, CACHED="1")
    assert project.cassettes() == before


XFAILS = {
    "marker": "@pytest.mark.xfail(strict=True)\ndef test_it(cassette): ask(os.environ['ASK']); assert False",
    "call": "def test_it(cassette):\n  try: ask(os.environ['ASK'])\n  finally: pytest.xfail()",
    "unittest": """
        import unittest
        @pytest.mark.cassette
        class TestIt(unittest.TestCase):
            @unittest.expectedFailure
            def test_it(self): ask(os.environ['ASK']); self.fail()
    """,
}


@pytest.mark.parametrize("kind", XFAILS)
def test_an_expected_failure_is_recorded_and_a_miss_is_not_one(project, server, kind):
    project.write(XFAILS[kind])
    server.reply(json_reply({}, 503))
    assert "failed with status 503" in project.passes(MISSING, ASK="a")
    project.passes(MISSING, ASK="a")
    assert "1 xfailed" in project.passes(ASK="a")
    ran = project.run(ASK="b")
    assert ran.code == 1 and "No recording matches" in ran.output
    assert len(server.requests) == 2


@pytest.mark.parametrize("mode", [MISSING, ALL])
@pytest.mark.parametrize("first", ["a", "changed"])
def test_a_test_that_xfails_halfway_drops_nothing(project, mode, first):
    project.write("""
        @pytest.mark.cassette(drop_unused=True)
        def test_it():
            answer = ask(os.environ['FIRST'])
            end('END')
            ask(answer)
    """)
    project.passes(MISSING, FIRST="a")
    output = project.passes(mode, FIRST=first, END="xfail")
    assert ("xfailed without making" in output) == (mode == ALL)
    assert "2 replayed" in project.passes(FIRST="a")


def test_all_replaces_the_answers_of_an_xfail_test_that_made_all_its_calls(project):
    project.write(XFAILS["marker"])
    project.passes(MISSING, ASK="a")
    project.passes(ALL, ASK="a")
    [text] = project.cassettes().values()
    assert "a #2" in text and "a #1" not in text


SEARCH = """
    import urllib.request
    @pytest.mark.cassette(include_hosts='127.0.0.1')
    def test_it():
        urllib.request.urlopen(os.environ['URL']).read()
        end('END')
"""
OUTAGES = {
    "page": Reply(body=b"<html>Down</html>", headers={"content-type": "text/html"}),
    "error": json_reply({"ok": False, "error": "Down"}),
}


@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.parametrize("end", ["pass", "fail", "ctrl-c", "kill"])
def test_an_outage_under_status_200_does_not_reach_the_cassette_through_the_journal(
    project, server, outage, end
):
    project.write(SEARCH)
    server.reply(json_reply({"found": "old"}), OUTAGES[outage], json_reply({"found": "new"}))
    project.passes(MISSING, URL=f"{server.url}/old")
    before, url = project.cassettes(), f"{server.url}/new"
    project.run(MISSING, URL=url, END=end)
    if end == "kill":  # it had no time to judge the answer
        assert "Not saved" in project.passes(MISSING, URL=url)
    assert project.cassettes() == before
    project.passes(MISSING, URL=url)
    [text] = project.cassettes().values()
    assert "Down" not in text and len(server.requests) == 3


def test_a_page_that_replaces_a_page_is_served_from_the_journal(project, server):
    project.write(SEARCH)
    server.respond = lambda request: OUTAGES["page"]
    project.passes(MISSING, URL=f"{server.url}/old")
    project.run(MISSING, URL=f"{server.url}/new", END="fail")
    project.passes(MISSING, URL=f"{server.url}/new")
    project.passes(URL=f"{server.url}/new")
    assert len(server.requests) == 2


QUOTING = """
    @pytest.fixture(scope='session')
    def world(): return ask(os.environ.get('WORLD', 'world'))
    @pytest.fixture(scope='module')
    def plan(world): return ask('plan for ' + world)
    def test_a(plan, cassette): ask('a ' + plan); end('A')
    def test_b(plan, cassette): end('B'); ask('b ' + plan)
    def test_late(request, cassette): end('LATE'); ask('late ' + request.getfixturevalue('world'))
    def test_unmarked(world): end('UNMARKED')
"""


@pytest.mark.parametrize(
    ("arguments", "ends"),
    [
        *(((), {"B": end}) for end in ("fail", "skip", "xfail", "ctrl-c", "kill")),
        (("-x",), {"A": "fail"}),
        ((), {"LATE": "fail"}),
        ((), {"UNMARKED": "fail"}),
        (XDIST, {"B": "fail"}),
    ],
    ids=str,
)
def test_a_shared_fixture_is_not_replaced_without_all_its_tests(project, arguments, ends):
    project.write(QUOTING)
    project.passes(MISSING)
    before = project.cassettes()
    project.run(ALL, *arguments, **ends)
    assert project.cassettes() == before


@pytest.mark.parametrize("arguments", [(), XDIST], ids=str)
def test_a_shared_fixture_is_replaced_with_all_its_tests(project, server, arguments):
    project.write(QUOTING)
    project.passes(MISSING)
    assert "5 recorded, 0 missed, 0 unused" in project.passes(ALL, *arguments)
    assert not any("world #1" in text for text in project.cassettes().values())
    assert "5 replayed, 0 recorded, 0 missed, 0 unused" in project.passes()
    assert (len(server.requests), list(project.cache.glob("journal/*"))) == (10, [])


def test_a_shared_fixture_is_not_replaced_while_one_of_its_tests_is_not_run(project):
    project.write(QUOTING)
    project.passes(MISSING)
    before = project.cassettes()
    project.write(QUOTING.replace("def test_b", "@pytest.mark.xfail(run=False)\n    def test_b"))
    project.passes(ALL)
    assert project.cassettes() == before


@pytest.mark.parametrize("arguments", [(), XDIST], ids=str)
@pytest.mark.parametrize("flaky", ["fixture", "test"])
def test_a_shared_fixture_is_replaced_with_a_test_that_passes_on_a_rerun(project, arguments, flaky):
    pytest.importorskip("pytest_rerunfailures")
    project.write("""
        seen = []
        def fails_once(place):
            seen.append(place)
            assert os.environ.get('FLAKY') != place or seen.count(place) > 1
        @pytest.fixture(scope='module')
        def plan():
            answer = ask('plan')
            fails_once('fixture')
            return answer
        def test_it(plan, cassette): ask(plan); fails_once('test')
    """)
    project.passes(MISSING)
    output = project.passes(ALL, "-p", "rerunfailures", "--reruns=1", *arguments, FLAKY=flaky)
    assert "1 rerun" in output and "Not saved" not in output
    assert not any("plan #1" in text for text in project.cassettes().values())
    assert "2 replayed, 0 recorded, 0 missed, 0 unused" in project.passes()


@pytest.mark.parametrize("mode", [MISSING, ALL])
def test_a_test_that_passes_on_a_rerun_is_not_reported_as_unsaved(project, mode):
    pytest.importorskip("pytest_rerunfailures")
    project.write("seen = []\ndef test_it(cassette): seen.append(ask('a')); assert len(seen) > 1")
    output = project.passes(mode, "-p", "rerunfailures", "--reruns=1")
    assert "1 rerun" in output and "Not saved" not in output
    assert list(project.cassettes()) == ["test_app/test_it.json"]


@pytest.mark.parametrize("flag", ["--setup-plan", "--setup-only"])
@pytest.mark.parametrize("arguments", [(), (ALL,), ("--cassette-prune",)], ids=str)
def test_a_run_that_calls_no_test_passes_and_changes_nothing(project, flag, arguments):
    project.write(QUOTING + "    @pytest.mark.cassette\n    def test_marked(): ask('marked')")
    project.passes(MISSING)
    before = project.cassettes()
    project.passes(flag, *arguments)
    assert project.cassettes() == before


@pytest.mark.parametrize("left_out", ["test_b", "test_late"])
def test_a_selection_leaves_the_other_tests_of_a_fixture_green(project, left_out):
    project.write(QUOTING)
    project.passes(MISSING)
    project.passes(ALL, "-k", f"not {left_out}")
    project.passes()


def test_tests_that_quote_a_fixtures_outage_are_not_saved(project, server):
    project.write(QUOTING)
    project.passes(MISSING)
    before = project.cassettes()
    server.reply(json_reply({}, 503))
    assert "a shared fixture that it uses was not saved" in project.passes(MISSING, WORLD="changed")
    assert project.cassettes() == before


def test_a_new_fixture_is_saved_with_the_tests_that_passed(project, server):
    project.write(QUOTING)
    project.run(MISSING, A="fail")
    project.passes("--deselect=test_app.py::test_a")
    project.passes(MISSING)
    assert len(server.requests) == 5


def test_a_fixture_that_is_asked_for_late_is_recorded_and_replays_for_any_test(project, server):
    project.write("""
        @pytest.fixture(scope='session')
        def plan(): return ask('plan')
        @pytest.fixture(scope='session')
        def unrelated(): return ask('unrelated')
        def test_unmarked(plan): assert plan == 'plan #1'
        def test_late(request, cassette): ask(request.getfixturevalue('plan'))
        def test_other(unrelated): pass
    """)
    project.passes(MISSING)
    assert sorted(project.cassettes()) == ["test_app/fixture.plan.json", "test_app/test_late.json"]
    assert list(project.cache.glob("journal/*")) == []
    project.passes("-k", "not other")
    project.passes("test_app.py::test_unmarked")
    assert len(server.requests) == 3


ITEMS = """
    class Item(pytest.Item):
        def runtest(self): ask(self.text)
    class File(pytest.File):
        def collect(self):
            for text in self.path.read_text().split():
                item = Item.from_parent(self, name='test_it')
                item.text = text
                item.add_marker('cassette')
                yield item
    def pytest_collect_file(parent, file_path):
        if file_path.suffix == '.cases': return File.from_parent(parent, path=file_path)
"""
IN_A_CLASS = """
    class Test{0}:
        @pytest.fixture(scope='session')
        @staticmethod
        def plan(): return ask('{0}')
        def test_it(self, plan, cassette): pass
"""
INDIRECT = """
    @pytest.fixture(scope='module')
    def plan(request): return ask(request.param['text'])
    @pytest.mark.parametrize('plan', [{'text': 'a'}], indirect=True)
    def test_a(plan, cassette): pass
    @pytest.mark.parametrize('plan', [{'text': 'b'}], indirect=True)
    def test_b(plan, cassette): pass
"""


@pytest.mark.parametrize(
    "files",
    [
        {"conftest.py": ITEMS, "test_app.cases": "a", "test_app.py": "def test_it(cassette): ask('b')"},
        {"conftest.py": ITEMS, "test_app.cases": "a b"},
        {"test_app.py": IN_A_CLASS.format("A") + IN_A_CLASS.format("B")},
        {"test_app.py": INDIRECT},
    ],
    ids=["another suffix", "one name twice", "fixtures of two classes", "parameters with no name"],
)
def test_namesakes_keep_their_own_recordings(project, server, files):
    for name, source in files.items():
        project.write(source, name)
    for _ in range(2):
        project.passes(MISSING)
    assert "2 replayed" in project.passes()
    assert len(server.requests) == 2


@pytest.mark.parametrize("marker", ["cassette", "cassette('shared')"])
def test_files_of_one_name_outside_the_root_keep_their_own_recordings(project, marker):
    project.write("", "root/pytest.ini")
    for name in "ab":
        project.write("", f"{name}/__init__.py")
        project.write(f"@pytest.mark.{marker}\ndef test_it(): ask('{name}')", f"{name}/test_app.py")
    for name in "ab":
        project.passes("-c", "root/pytest.ini", name, MISSING)
    project.passes("-c", "root/pytest.ini", "a", "b")


def test_a_cassette_under_the_name_that_version_1_gave_it_is_found(project, server):
    project.write("", "root/pytest.ini")
    project.write("def test_it(cassette): ask('a')")
    arguments = ("-c", "root/pytest.ini", "test_app.py")
    project.passes(*arguments, MISSING)
    [folder] = (project.path / "root/cassettes").iterdir()
    folder.rename(folder.with_name("test_app"))
    project.passes(*arguments)
    project.passes(*arguments, MISSING)
    assert (list(project.cassettes()), len(server.requests)) == (["test_app/test_it.json"], 1)


@pytest.mark.parametrize("recorded", [["test_app.py"], ["test_app.py::test_it", "test_app.py::test_IT"]])
def test_names_that_differ_in_case_get_their_files_however_they_are_selected(project, recorded):
    project.write("def test_it(cassette): ask('a')\ndef test_IT(cassette): ask('b')")
    for selection in recorded:
        project.passes(MISSING, selection)
    assert len(set(map(str.lower, project.cassettes()))) == 2
    project.passes()
    project.passes("test_app.py::test_IT")


def test_the_calls_of_an_interrupted_worker_count_once(project):
    project.write("def test_a(cassette): ask('a')\ndef test_b(): end('END')")
    assert "0 replayed, 1 recorded" in project.run(MISSING, "-p", "xdist", "-n1", END="ctrl-c").output
