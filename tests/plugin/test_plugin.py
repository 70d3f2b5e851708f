"""The plugin, through whole pytest runs."""

import json
import shutil
from functools import partial
from pathlib import Path
from textwrap import dedent

import pytest
from forked import forget_bytecode
from scripted import completion, json_reply

RECORD = "--cassette-record=missing"


@pytest.fixture
def project(pytester, server, monkeypatch):
    """A project whose `ask` calls a server that answers with the prompt and a serial number."""
    server.respond = lambda request: json_reply(
        completion(f"{request.json['messages'][0]['content']} #{len(server.requests)}")
    )
    pytester.syspathinsert()
    pytester.makeini("[pytest]")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(
        app=f"""
        import json, urllib.request

        def ask(text):
            body = json.dumps({{"model": "m", "messages": [{{"role": "user", "content": text}}]}}).encode()
            with urllib.request.urlopen("{server.chat_url}", body) as response:
                return json.load(response)["choices"][0]["message"]["content"]
        """
    )

    def write(source, name="test_app"):
        path = pytester.makepyfile(
            **{name: "import os, pytest, cuemark\nfrom app import ask\n" + dedent(source)}
        )
        forget_bytecode(path)
        return path

    pytester.write = write
    pytester.go = partial(pytester.runpytest_subprocess, "-p", "cuemark", "-p", "xdist")
    pytester.cassettes = lambda: sorted(
        path.relative_to(pytester.path / "cassettes").as_posix()
        for path in pytester.path.glob("cassettes/**/*.*")
    )
    return pytester


def one_test(*lines, marker="@pytest.mark.cassette"):
    return f"{marker}\ndef test_it():\n" + "".join(f"    {line}\n" for line in lines)


def prompts(path):
    return [
        call["request"]["json"]["messages"][0]["content"] for call in json.loads(path.read_text())["calls"]
    ]


def test_a_marked_test_records_once_and_then_replays(project, server):
    project.write(one_test("assert ask('Hi') == 'Hi #1'"))
    result = project.go(RECORD)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["0 replayed, 1 recorded, 0 missed, 0 unused"])
    assert project.cassettes() == ["test_app/test_it.json"]
    server.stop()
    for arguments in ((), ("-n2",)):
        result = project.go(*arguments)
        result.assert_outcomes(passed=1)
        result.stdout.fnmatch_lines(["1 replayed, 0 recorded, 0 missed, 0 unused"])


def test_unmarked_tests_are_untouched_and_a_fixture_marks_a_test(project, server):
    project.write("""
        def test_marked_by_fixture(cassette):
            ask('a')
            assert cassette.calls[0].text == 'a #1' and cassette.stats.misses == 1
        def test_unmarked():
            assert ask('b') == 'b #2'
            assert 'OPENAI_API_KEY' not in os.environ
        class TestOwnLedger:
            @pytest.fixture
            def ledger(self): return 'accounts'
            def test_not_ours(self, ledger): ask('c')
    """)
    project.go(RECORD).assert_outcomes(passed=3)
    assert project.cassettes() == ["test_app/test_marked_by_fixture.json"]


def test_a_run_without_cassettes_imports_nothing_heavy(project):
    project.makepyfile("""
        import sys
        def test_it():
            ours = {name for name in sys.modules if name.startswith('cuemark')}
            light = ('', '.plugin', '.plugin.detection', '.plugin.projects', '.errors')
            light += ('.matching', '.matching.config', '.matching.config.pyproject')
            light += ('.storage', '.storage.lock_folder')
            assert ours == {'cuemark' + name for name in light}
            heavy = {'httpx', 'httpx2', 'urllib3', 'vcr', 'freezegun', 'hypothesis', 'orjson'}
            assert not heavy & set(sys.modules)
    """)
    result = project.go()
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= cuemark =*")


@pytest.mark.parametrize("caught", ["Exception", "BaseException"])
def test_a_miss_fails_the_test_even_if_the_app_swallows_it(project, server, caught):
    project.write(one_test("ask('Summarise in 3 lines')"))
    project.go(RECORD)
    project.write(one_test("try: ask('Summarise in 5 lines')", f"except {caught}: pass"))
    result = project.go()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "*_ test_it _*",
            "CassetteMiss: No recording matches POST /v1/chat/completions in cassettes/test_app/test_it.*",
            "The nearest differs at messages[[]0].content:",
            "  - Summarise in 3 lines",
            "  + Summarise in 5 lines",
            "Recording again takes up to 1 call(s) and 7 tokens, at no known price.",
            "To keep the recorded answer, with no API key: "
            "pytest test_app.py::test_it --cassette-record=accept",
            "To ask the provider: pytest test_app.py::test_it --cassette-record=missing",
            "Called from:",
            "  test_app.py:*: in test_it: *",
            "  app.py:*: in ask: *",
            "*= cuemark =*",
        ],
        consecutive=True,
    )
    assert len(server.requests) == 1


def test_a_miss_in_a_thread_or_a_teardown_fails_the_test(project):
    project.write("""
        import threading
        @pytest.fixture
        def farewell():
            yield
            ask('bye')
        @pytest.mark.cassette
        def test_thread():
            thread = threading.Thread(target=ask, args=['a']); thread.start(); thread.join()
        @pytest.mark.cassette
        def test_teardown(farewell): pass
    """)
    project.go().assert_outcomes(failed=1, passed=1, errors=1)


def test_a_renamed_test_is_pointed_to_its_old_cassette(project):
    project.write(one_test("ask('a')"))
    project.go(RECORD)
    project.write(one_test("ask('a')").replace("test_it", "test_renamed"))
    project.go().stdout.fnmatch_lines(
        [
            "cassettes/test_app/test_it.json holds this call*",
            "To keep the recorded answer, with no API key: *=accept",
        ]
    )


def test_missing_keeps_what_is_used_and_drops_the_rest(project, server):
    project.write(one_test("ask('a'); ask('b'); ask('c')"))
    project.go(RECORD)
    project.write(one_test("ask('a'); ask('c')"))
    project.go().stdout.fnmatch_lines(["*1 unused", "1 unused in cassettes/test_app/test_it.json"])
    project.write(one_test("assert [ask('a'), ask('x'), ask('c')] == ['a #1', 'x #4', 'c #3']"))
    project.go(RECORD).assert_outcomes(passed=1)
    assert prompts(project.path / "cassettes/test_app/test_it.json") == ["a", "x", "c"]


@pytest.mark.parametrize("ending", ["assert False", "pytest.skip()", "raise KeyboardInterrupt"])
def test_a_test_that_does_not_pass_saves_nothing_but_its_responses_are_reused(project, server, ending):
    project.write(one_test("ask('old')"))
    project.go(RECORD)
    path = project.path / "cassettes/test_app/test_it.json"
    before = path.read_bytes()
    project.write(one_test("ask('new')", ending))
    project.go(RECORD).stdout.fnmatch_lines(
        ["1 sent live to the provider, but not saved", "Not saved: *1 good response(s) are kept*"]
    )
    assert path.read_bytes() == before
    assert project.cassettes() == ["test_app/test_it.json"]

    project.write(one_test("assert ask('new') == 'new #2'"))
    project.go().assert_outcomes(failed=1)
    project.go(RECORD).stdout.fnmatch_lines(["1 replayed from a run that was not saved*", "* 1 passed *"])
    assert (prompts(path), len(server.requests)) == (["new"], 2)


def test_a_failing_unittest_case_saves_nothing(project):
    project.write("""
        import unittest
        @pytest.mark.cassette
        class TestIt(unittest.TestCase):
            def setUp(self): ask('before')
            def test_bad(self): self.assertEqual(ask('a'), '')
            def test_good(self): ask('a')
    """)
    project.go(RECORD).assert_outcomes(passed=1, failed=1)
    assert project.cassettes() == ["test_app/TestIt.test_good.json"]


def test_fixtures_of_wider_scope_have_cassettes_of_their_own(project, server):
    project.makeconftest("""
        import pytest
        from app import ask
        @pytest.fixture(scope='session')
        def world(): return ask('world')
        @pytest.fixture(autouse=True)
        def each(request):
            if request.node.get_closest_marker('cassette'): ask('each')
    """)
    project.write("""
        @pytest.fixture(scope='module', params=['x', 'y'])
        def index(request, world):
            yield ask(request.param)
            ask('close')
        def test_unmarked(index): assert index[0] in 'xy'
        @pytest.mark.cassette
        def test_one(index): ask('one')
        @pytest.mark.cassette
        def test_two(index): ask('two')
    """)
    project.go(RECORD).assert_outcomes(passed=6)
    assert [name for name in project.cassettes() if "fixture" in name] == [
        "fixture.world.json",
        "test_app/fixture.index[x].json",
        "test_app/fixture.index[y].json",
    ]
    assert prompts(project.path / "cassettes/test_app/fixture.index[x].json") == ["x", "close"]
    assert prompts(project.path / "cassettes/test_app/test_two[y].json") == ["each", "two"]
    server.stop()
    project.go("-k", "two").assert_outcomes(passed=2, deselected=4)
    project.go("-n2").assert_outcomes(passed=6)


@pytest.mark.parametrize(
    "call", ["ask('a')", "\n            try: ask('a')\n            except BaseException: pass"]
)
def test_a_miss_in_a_shared_fixture_fails_all_its_tests(project, call):
    project.write(f"""
        pytestmark = pytest.mark.cassette
        @pytest.fixture(scope='module')
        def index(): {call}
        def test_one(index): pass
        def test_two(index): pass
    """)
    result = project.go()
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["*CassetteMiss in 2 tests*", "No recording matches*fixture.index.json*"])


def test_xunit_and_unittest_setup_is_covered(project, server):
    project.write("""
        import unittest
        pytestmark = pytest.mark.cassette
        def setup_module(): ask('module')
        class TestPlain:
            def setup_class(cls): ask('class')
            def teardown_class(cls): ask('class over')
            def setup_method(self): ask('method')
            def test_one(self): pass
            def test_two(self): pass
        class TestCase(unittest.TestCase):
            @classmethod
            def setUpClass(cls): ask('case')
            def test_three(self): pass
    """)
    project.go(RECORD).assert_outcomes(passed=3)
    assert "test_app/fixture.TestPlain.setup_class.json" in project.cassettes()
    server.stop()
    project.go().assert_outcomes(passed=3)
    project.go("-k", "one").assert_outcomes(passed=1, deselected=2)


def test_each_variant_of_a_shared_fixture_has_its_own_cassette(project, server):
    project.makeconftest("""
        import pytest
        from app import ask
        @pytest.fixture(scope='module', params=['a', 'b'])
        def model(request): return request.param
        @pytest.fixture(scope='module')
        def summary(model): return ask(model)
        @pytest.fixture(scope='module')
        def late(): return ask('late')
    """)
    project.write("""
        @pytest.fixture(scope='module')
        def summary(summary): return ask(summary)
        def test_it(summary, model, cassette, request): request.getfixturevalue('late')
    """)
    for _ in range(2):
        project.go(RECORD).assert_outcomes(passed=2)
        server.stop()
    project.go().stdout.fnmatch_lines(["5 replayed, 0 recorded, 0 missed, 0 unused"])


def test_a_shared_fixture_stays_in_step_with_its_tests(project):
    project.write("""
        @pytest.fixture(scope='module')
        def plan(): return ask('plan')
        @pytest.mark.cassette
        @pytest.mark.parametrize('step', range(4))
        def test_it(plan, step):
            ask(f'{step} of {plan}')
            assert not os.path.exists('broken')
    """)
    everything = "--cassette-record=all"
    for arguments in (
        [RECORD, "-n2"],
        [everything, "-n2"],
        [everything, "-k0"],
        [everything, "test_app.py::test_it[1]"],
    ):
        assert project.go(*arguments).ret == 0
        project.go().stdout.fnmatch_lines(["5 replayed, 0 recorded, 0 missed, 0 unused"])
    (broken := project.path / "broken").touch()
    project.go(everything).assert_outcomes(failed=4)
    broken.unlink()
    project.go().assert_outcomes(passed=4)
    project.go(everything, "test_app.py").stdout.fnmatch_lines(["0 replayed, 5 recorded*"])


def test_a_miss_fails_one_test_and_spares_the_web_app_that_others_share(project):
    project.write("""
        from starlette.applications import Starlette
        from starlette.responses import PlainTextResponse
        from starlette.routing import Route
        from starlette.testclient import TestClient

        @pytest.fixture(scope="session")
        def web():
            routes = [Route("/ask", lambda _: ask("a")), Route("/", lambda _: PlainTextResponse("up"))]
            with TestClient(Starlette(routes=routes)) as client:
                yield client

        def test_that_misses(web, cassette): web.get("/ask")
        def test_later(web): assert web.get("/").text == "up"
    """)
    result = project.go(timeout=60)
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(["CassetteMiss: No recording matches*"])


def test_a_miss_spares_the_task_in_which_anyio_runs_a_whole_session(project):
    project.write("""
        import asyncio, httpx2
        pytestmark = pytest.mark.anyio

        @pytest.fixture(scope="session")
        def anyio_backend(): return "asyncio"

        @pytest.fixture(scope="session")
        async def client():
            async with httpx2.AsyncClient() as opened:
                yield opened

        async def test_that_misses(client, cassette): await client.get("http://127.1:9/")
        async def test_later(client): await asyncio.sleep(0)
    """)
    project.go("-p", "anyio.pytest_plugin").assert_outcomes(failed=1, passed=1)


def test_a_workers_second_miss_is_no_second_error(project):
    project.write("""
        from concurrent.futures import ThreadPoolExecutor

        @pytest.fixture
        def worker():
            with ThreadPoolExecutor(1) as pool:
                yield pool
                pool.submit(ask, "b")

        def test_it(worker, cassette): worker.submit(ask, "a").exception()
    """)
    project.go().assert_outcomes(failed=1)


def test_the_marker_beats_the_flag_the_fixture_and_the_file(project):
    project.makepyprojecttoml('[tool.cuemark]\nreplay = "virtual"\nff_divisor = 9\nttl = 1\ntenant = "file"')
    project.write("""
        @pytest.fixture(scope='module')
        def name(): return 'fixture'
        @pytest.fixture
        def cassette_config(name, tmp_path): return {'replay': 'burst', 'ttl': 2, 'tenant': name}
        @pytest.mark.cassette(tenant='class', ttl=3)
        class TestIt:
            @pytest.mark.cassette(replay='paced', ttl=4)
            def test_marker(self, cassette):
                o = cassette.options
                assert (o.replay, o.ttl, o.tenant, o.ff_divisor) == ('paced', 4, 'class', 9)
        def test_flag(cassette):
            o = cassette.options
            assert (o.replay, o.ttl, o.tenant) == ('fast-forward', 2, 'fixture')
    """)
    project.go("--cassette-replay=fast-forward").assert_outcomes(passed=2)


def test_an_unknown_name_or_value_suggests_the_nearest(project):
    project.write(one_test("pass", marker="@pytest.mark.cassette(repley='paced')"))
    project.go().stdout.fnmatch_lines(["*Unknown option 'repley'*Did you mean 'replay'?"])
    project.go("--cassette-record=mising").stderr.fnmatch_lines(["*Did you mean 'missing'?"])
    project.makepyprojecttoml('[tool.cuemark]\nreplay = "pased"')
    result = project.go()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*pyproject.toml*Did you mean 'paced'?"])


def test_no_cassettes_goes_live_and_writes_nothing(project, server):
    project.write("""
        def test_it(cassette):
            ask('a')
            assert not cassette.calls[0].replayed
            with cuemark.use_cassette('cassettes/own.json', record='all'): ask('b')
    """)
    project.go("--no-cassettes").assert_outcomes(passed=1)
    assert (project.cassettes(), len(server.requests)) == ([], 2)


def test_the_record_flag_reaches_use_cassette(project, server):
    project.write(one_test("with cuemark.use_cassette('cassettes/own.json'): ask('b')", marker=""))
    project.go().assert_outcomes(failed=1)
    project.go(RECORD).assert_outcomes(passed=1)
    server.stop()
    project.go().assert_outcomes(passed=1)


def test_awkward_ids_get_distinct_portable_names(project):
    project.write("""
        @pytest.mark.cassette
        @pytest.mark.parametrize('text', ['a/b', 'a:b', 'a?b', 'A', 'a', '../up', 'é', 'x' * 300, 'x' * 301])
        def test_it(text): ask(text)
        @pytest.mark.cassette
        def test_case(): ask('a')
        @pytest.mark.cassette
        def test_CASE(): ask('b')
    """)
    project.go(RECORD).assert_outcomes(passed=11)
    names = [name.removeprefix("test_app/") for name in project.cassettes()]
    assert len({name.lower() for name in names}) == 11
    assert all(len(name) < 120 and name.isascii() and not set(name) & set('/\\:?*"<>| ') for name in names)
    project.go("-k", "CASE").assert_outcomes(passed=2, deselected=9)


def test_eight_workers_share_a_cassette_and_each_test_keeps_its_own_conversation(project, server):
    project.write("""
        @pytest.mark.cassette('shared')
        @pytest.mark.parametrize('number', range(24))
        def test_it(number):
            opening = ask('the same opening')
            assert ask(f'{number} after {opening}').startswith(f'{number} after {opening}')
    """)
    project.go("--cassette-record=all", "-n8").assert_outcomes(passed=24)
    assert project.cassettes() == ["shared.json"]
    server.stop()
    project.go().stdout.fnmatch_lines(["48 replayed, 0 recorded, 0 missed, 0 unused"])


def test_workers_with_temporary_folders_of_their_own_wait_for_the_same_lock(project):
    project.makeconftest("""
        import os, tempfile
        from pathlib import Path
        from cuemark.storage import disk

        tempfile.tempdir = tempfile.mkdtemp(dir=os.getcwd())
        lock = disk.locked(Path('cassettes/shared.json'))
        Path(tempfile.tempdir, 'lock.txt').write_text(str(lock.lock_file), 'utf-8')
    """)
    project.write(one_test("ask('a')"))
    project.go(RECORD, "-n2").assert_outcomes(passed=1)
    locks = [file.read_text("utf-8") for file in project.path.glob("*/lock.txt")]
    assert (len(locks), len(set(locks))) == (3, 1)


def test_a_shared_call_stays_until_its_last_test_lets_go(project):
    source = (
        "@pytest.mark.cassette('shared')\ndef test_a(): {}\n@pytest.mark.cassette('shared')\ndef test_b(): {}"
    )
    path = project.path / "cassettes/shared.json"
    for first, second, held in (("x", "x", ["x"]), ("y", "x", ["y", "x"]), ("y", "y", ["y"])):
        project.write(source.format(f"ask({first!r})", f"ask({second!r})"))
        project.go(RECORD).assert_outcomes(passed=2)
        assert prompts(path) == held


def test_placeholders_last_for_the_test_or_by_option_for_the_run(project):
    project.makeconftest("import os; os.environ['AT_IMPORT'] = os.environ.get('OPENAI_API_KEY', '')")
    project.write("""
        def test_inside(cassette): assert os.environ['OPENAI_API_KEY']
        def test_at_import(): assert os.environ['AT_IMPORT']
    """)
    (project.path / "cassettes").mkdir()
    shutil.copy(Path(__file__).parents[1] / "golden/version-1-chat.json", project.path / "cassettes")
    project.go().assert_outcomes(passed=1, failed=1)
    project.makepyprojecttoml('[tool.cuemark]\nplaceholders = "run"')
    project.go().assert_outcomes(passed=2)
    project.go(RECORD).assert_outcomes(failed=2)


def test_a_damaged_cassette_is_an_error_with_its_line_and_is_not_overwritten(project):
    project.write(one_test("ask('a')"))
    project.go(RECORD)
    path = project.path / "cassettes/test_app/test_it.json"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text(damaged := "".join([*lines[:3], "stray text\n", *lines[3:]]))
    result = project.go("--cassette-record=all")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*test_it.json, line 4: it is cut short or is not JSON*"])
    assert path.read_text() == damaged


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_async_tests_and_fixtures_are_covered(project, server, backend):
    project.makeini("[pytest]\naddopts = -p asyncio -p anyio\nasyncio_default_fixture_loop_scope = module")
    project.write(f"""
        import asyncio, pytest_asyncio
        @pytest_asyncio.fixture(scope='module')
        async def shared():
            yield await asyncio.to_thread(ask, 'shared')
            ask('closing')
        @pytest.mark.asyncio(loop_scope='module')
        @pytest.mark.parametrize('text', 'ab')
        async def test_asyncio(shared, cassette, text):
            ask(text)
            assert len(cassette.calls) == 1
        @pytest.mark.anyio
        @pytest.mark.parametrize('anyio_backend', ['{backend}'])
        async def test_anyio(cassette, anyio_backend):
            ask('c')
            assert len(cassette.calls) == 1
    """)
    project.go(RECORD).assert_outcomes(passed=3)
    assert prompts(project.path / "cassettes/test_app/fixture.shared.json") == ["shared", "closing"]
    server.stop()
    project.go().assert_outcomes(passed=3)


def test_pytest_rewrites_the_suites_assertions_and_not_our_modules(pytester):
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.cassette
        def test_loaders():
            from cuemark.plugin import runner

            assert type(runner.__loader__).__name__ == "SourceFileLoader"
            assert type(__loader__).__name__ == "AssertionRewritingHook"
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_asking_for_the_platform_makes_no_certificate_authority(pytester):
    pytester.makepyfile(
        """
        import ctypes.util, platform, sys, pytest

        @pytest.mark.cassette
        def test_platform():
            assert platform.platform()
            assert ctypes.util.find_library("kernel32" if sys.platform == "win32" else "c")
            assert "trustme" not in sys.modules
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
