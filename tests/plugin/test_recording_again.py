"""What a recording run does with calls that have not changed, renamed tests and conflict marks."""

import json
import subprocess

import needs
import pytest
from forked import APP
from scripted import completion, json_reply

MISSING, ALL = "--cassette-record=missing", "--cassette-record=all"
PRUNE = "--cassette-prune"
XDIST = ("-p", "xdist", "-n2")


@pytest.fixture
def steady(project, server):
    """Its server says the same each time, under a new id. `ask` gives that id."""
    project.write(APP.replace('["choices"][0]["message"]["content"]', '["id"]'), "app.py")
    project.changed = {}

    def respond(request):
        serial, prompt = len(server.requests), request.json["messages"][0]["content"]
        answer = completion("Yes") | {"id": f"chatcmpl-x{serial}y", "created": 1_800_000_000 + serial}
        changed = project.changed.get(prompt.split()[0], {})
        return json_reply(answer | changed, headers={"x-request-id": f"req_{serial}"})

    server.respond = respond
    return project


def one_test(body, options=""):
    return f"import cuemark, time\n@pytest.mark.cassette({options})\ndef test_it():\n    {body}\n"


def stayed(project, *arguments):
    """Record again and replay. For each call of each file, whether it is as it was."""
    before = [call for text in project.cassettes().values() for call in json.loads(text)["calls"]]
    project.passes(ALL, *arguments)
    project.passes()
    files = sorted(project.cassettes().items())
    return [call in before for _, text in files for call in json.loads(text)["calls"]]


QUOTING = "ask('first'); ask('third ' + ask('second'))"


@pytest.mark.parametrize("options", ["", "clock='recorded'"])
def test_new_ids_and_times_change_no_byte(steady, server, options):
    steady.write(one_test(QUOTING, options))
    steady.passes(MISSING)
    before = steady.cassettes()
    steady.passes(ALL)
    assert (steady.cassettes(), len(server.requests)) == (before, 6)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [("first", [False, True, True]), ("second", [False, False, False]), ("third", [True, False, False])],
)
def test_new_usage_replaces_a_call_and_those_that_share_its_ids(steady, prompt, expected):
    steady.write(one_test(QUOTING))
    steady.passes(MISSING)
    steady.changed[prompt] = {"usage": {"prompt_tokens": 5, "prompt_tokens_details": {"cached_tokens": 4}}}
    assert stayed(steady) == expected


def test_a_reworded_prompt_leaves_the_calls_before_it(steady):
    steady.write(one_test("ask('first'); ask('be brief')"))
    steady.passes(MISSING)
    steady.write(one_test("ask('first'); ask('be polite')"))
    assert stayed(steady) == [True, False]


@pytest.mark.parametrize(("word", "stays"), [("Market", True), ("March", False), ("Tuesday", False)])
def test_only_the_name_of_a_day_or_a_month_may_come_from_an_answers_time(steady, word, stays):
    steady.write(one_test("ask('first'); ask('about it')"))
    steady.passes(MISSING)
    steady.write(one_test(f"ask('first'); ask('about {word}')"))
    assert stayed(steady) == [stays, False]


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("ask('then ' + ask('first').encode().hex())", ""),
        ("ask('first'); ask(f'at {time.time()}')", "clock='recorded'"),
        ("ask('first'); ask('second')", "ttl=3600"),
        ("with cuemark.use_cassette('cassettes/a.json'): got = ask('first')\n    ask(got)", ""),
        ("got = ask('first')\n    with cuemark.use_cassette('cassettes/a.json'): ask(got)", ""),
    ],
    ids=["encoded-id", "clock", "ttl", "id-from-a-block", "id-into-a-block"],
)
def test_calls_are_replaced_where_an_id_or_a_time_counts(steady, body, options):
    steady.write(one_test(body, options))
    steady.passes(MISSING)
    assert stayed(steady) == [False, False]


@pytest.mark.parametrize("mark", ['"accepted": true', '"format": 1'])
def test_a_marked_call_is_replaced(steady, mark):
    steady.write(one_test("ask('first')"))
    steady.passes(MISSING)
    path = steady.path / "cassettes/test_app/test_it.json"
    path.write_text(path.read_text().replace('"provider"', f'{mark}, "provider"'))
    assert stayed(steady) == [False]
    assert mark not in path.read_text()


@pytest.mark.parametrize(
    ("prompt", "workers", "expected"),
    [
        ("'other'", XDIST, [True] * 3),
        ("plan", (), [False, False, True]),
        ("plan[::-1]", XDIST, [False, False, True]),
    ],
)
def test_a_fixture_keeps_its_ids_unless_a_test_quotes_them(steady, prompt, workers, expected):
    steady.write(f"""
        @pytest.fixture(scope='session')
        def plan(): return ask('plan')
        def test_a(plan, cassette): ask({prompt})
        def test_b(plan, cassette): ask('plain')
    """)
    steady.passes(MISSING)
    assert stayed(steady, *workers) == expected


SUITE = """
    pytestmark = pytest.mark.cassette
    @pytest.fixture(scope='module')
    def plan(): return ask('plan')
    def test_one(plan): ask('same'); ask(plan)
    def test_two(): ask('same'); ask('two')
    class TestGroup:
        @pytest.mark.parametrize('size', ['s', 'l'])
        @pytest.mark.parametrize('mode', ['x', 'y'])
        def test_cases(self, size, mode): ask('case')
"""


@pytest.mark.parametrize(
    ("old", "new", "arguments"),
    [
        ("test_one", "test_first", ("test_app.py::test_first",)),
        ("def test_", "def test_new_", XDIST),
        ("TestGroup", "TestOthers", ()),
        ("['x', 'y']", "['x', 'y'], ids=['x1', 'y1']", ()),
    ],
)
def test_a_renamed_test_takes_over_its_own_cassette(project, server, old, new, arguments):
    project.write(SUITE)
    project.passes(MISSING)
    before, paid = project.cassettes(), len(server.requests)
    project.write(SUITE.replace(old, new))
    assert "Copied answers from cassettes/test_app/" in project.passes(MISSING, *arguments)
    assert before.items() < project.cassettes().items()
    project.passes(PRUNE)
    back = {"test_first": "test_one", "new_": "", "Others": "Group", "1": ""}
    after = project.cassettes()
    for now, then in back.items():
        after = {name.replace(now, then): text for name, text in after.items()}
    assert (after, len(project.cassettes()), len(server.requests)) == (before, len(before), paid)


@pytest.mark.parametrize("mode", [MISSING, "--cassette-record=accept"])
def test_a_renamed_file_takes_its_fixtures_cassettes_along(project, server, mode):
    project.write(
        SUITE + "    import time\n    @pytest.mark.cassette(clock='recorded')\n"
        "    def test_now(): ask(str(time.time()))"
    )
    project.passes(MISSING)
    before, paid = project.cassettes(), len(server.requests)
    (project.path / "test_app.py").rename(project.path / "test_moved.py")
    project.passes(mode, PRUNE)
    assert project.cassettes() == {
        name.replace("test_app", "test_moved"): text for name, text in before.items()
    }
    assert len(server.requests) == paid


@pytest.mark.parametrize("arguments", [(), ("-k", "new"), ("test_new.py",), ("test_app.py::test_new",)])
def test_a_file_that_a_test_still_owns_is_not_taken(project, arguments):
    owners = SUITE + "    if os.environ.get('RARE'):\n        def test_rare(): ask('case')\n"
    project.write(owners)
    project.passes(MISSING, RARE="1")
    before = project.cassettes()
    project.write(owners + "    def test_new(): ask('case')")
    project.write("def test_new(cassette): ask('case')", "test_new.py")
    assert " 0 recorded" not in project.passes(MISSING, *arguments)
    assert before.items() < project.cassettes().items()


def test_two_tests_may_copy_from_one_orphan(project):
    project.write(SUITE)
    project.passes(MISSING)
    project.write(SUITE.replace("test_two", "test_second") + "    def test_new(): ask('same')")
    assert " 0 recorded" in project.passes(MISSING, "-k", "test_new")
    assert " 0 recorded" in project.passes(MISSING, PRUNE)
    assert "test_app/test_two.json" not in project.cassettes()


def test_a_case_that_only_another_machine_has_keeps_its_cassette(project):
    project.write("""
        @pytest.mark.parametrize('device', [os.environ['DEVICE']])
        def test_it(cassette, device): ask('same')
    """)
    for device in ("gpu", "cpu"):
        project.passes(MISSING, DEVICE=device)
    assert "1 replayed" in project.passes(DEVICE="gpu")


def test_a_miss_names_the_orphan_and_not_another_tests_file(project):
    project.write(SUITE)
    project.passes(MISSING)
    before = project.cassettes()
    project.write(SUITE.replace("test_two", "test_one_more"))
    assert "cassettes/test_app/test_two.json holds this call" in project.run().output
    assert project.cassettes() == before


def merged(project, name, *selection):
    """Leave in a cassette what git makes of two branches that each recorded it again."""
    path = project.path / "cassettes" / name
    base, theirs = project.path / "base", project.path / "theirs"
    for copy in (base, theirs):
        copy.write_bytes(path.read_bytes())
        project.passes(ALL, *selection)
    assert subprocess.run([needs.program("git"), "merge-file", path, base, theirs]).returncode > 0
    return path


def test_all_replaces_a_file_with_conflict_marks(project):
    project.write(one_test("ask('a'); end('END')"))
    project.passes(MISSING)
    path = merged(project, "test_app/test_it.json")
    conflicted = path.read_text()
    for arguments in ((), (MISSING,)):
        output = project.run(*arguments).output
        assert "a merge conflict" in output
        assert "pytest test_app.py::test_it --cassette-record=accept" in output
    project.run(ALL, END="fail")
    assert path.read_text() == conflicted
    project.passes(ALL)
    project.passes()


def test_a_conflict_in_a_shared_cassette_costs_only_the_tests_in_it_and_names_them(project):
    project.write("""
        pytestmark = pytest.mark.cassette('team')
        def test_a(): ask('a')
        def test_b(): ask('b')
        def test_c(): ask('c')
    """)
    project.passes(MISSING)
    merged(project, "team.json", "-k", "not test_c")
    assert "unless this run did: test_app.py::test_b\n" in project.passes(ALL, "test_app.py::test_a")
    project.passes("-k", "not test_b")
    assert project.run("-k", "test_b").code == 1


@pytest.mark.parametrize("selected", ["test_it[1]", "test_it"], ids=["alone", "grouped"])
def test_accept_does_not_advise_recording_a_request_that_would_be_refused(project, selected):
    app = (project.path / "app.py").read_text().replace('"m"', '"gpt-4o"')
    project.write(app.replace('[{"role": "user", "content": text}]', "text"), "app.py")
    project.write("""
        @pytest.mark.cassette
        @pytest.mark.parametrize("number", [1, 2])
        def test_it(number):
            stray = [{"role": "tool", "tool_call_id": "a", "content": "Done"}]
            ask([{"role": "user", "content": f"Hi {number}"}, *(stray if "STRAY" in os.environ else [])])
    """)
    project.passes(MISSING)
    output = project.run("--cassette-record=accept", f"test_app.py::{selected}", STRAY="1").output
    assert ("with one cause" in output) == (selected == "test_it")
    assert "Fix the request" in output
    assert MISSING not in output and "Recording again" not in output
