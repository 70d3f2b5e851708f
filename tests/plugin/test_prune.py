"""`pytest --cassette-prune`."""

import json
from pathlib import Path

import pytest
from foreign_files import write

import cuemark

SUITE = """
import pytest
import cuemark

pytestmark = pytest.mark.cassette
MODELS = ["a", pytest.param("b", marks=pytest.mark.skip)]

@pytest.fixture(scope="module")
def corpus(): pass

def test_passes(corpus): pass
def test_fails(): assert False

@pytest.mark.skip
def test_skipped(): pass

@pytest.mark.parametrize("model", MODELS)
def test_cases(model): pass

def setUpModule(): pass

class TestGroup:
    def teardown_class(cls): pass
    def test_method(self): pass

@pytest.mark.cassette("team")
def test_shared(): pass

def test_explicit():
    with cuemark.use_cassette("cassettes/tests/test_app/by-" + "hand.json"): pass

def test_switched_off(): pass
test_switched_off.__test__ = False
"""
NO_CASES_HERE = """
import pytest

@pytest.mark.cassette
@pytest.mark.parametrize("device", [])
def test_computed(device): pass
"""
APP = "tests/test_app"
OWNED = [
    *(
        f"{APP}/{name}"
        for name in ("test_passes", "test_fails", "test_skipped", "test_cases[a]", "test_cases[b]")
    ),
    *(f"{APP}/{name}" for name in ("TestGroup.test_method", "fixture.corpus")),
    *(f"{APP}/fixture.{name}" for name in ("setup_module", "TestGroup.setup_class")),
    f"{APP}/test_explicit",
    "tests/test_optional/test_any",
    "team",
]
DOUBTFUL = [f"{APP}/test_switched_off", "tests/test_devices/test_computed[gpu]", "from-the-proxy"]
FIXTURE = f"{APP}/fixture.retired"
ORPHANS = [
    *(f"{APP}/{name}" for name in ("test_old", "test_cases[c]", "TestGroup.test_old")),
    FIXTURE,
    "tests/test_deleted/test_any",
]


@pytest.fixture
def project(pytester, monkeypatch):
    class Project:
        folder = pytester.path / "cassettes"

        def add(self, name, tests=(), key="0" * 64):
            call = {"key": key, "tests": list(tests), "response": {"status": 200}}
            path = self.folder / f"{name}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"cuemark": 1, "calls": [call]}))

        def files(self):
            return {
                path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if path.is_file()
            }

        def prune(self, *arguments, flag="--cassette-prune"):
            """The names of the cassettes that a run removes."""
            before = self.files()
            self.result = pytester.runpytest_subprocess(*arguments, flag)
            return sorted(name.removesuffix(".json") for name in before - self.files())

    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others take seconds to load
    pytester.makeini("[pytest]\naddopts = -p cuemark -p xdist")
    pytester.makepyfile(
        **{APP: SUITE, "tests/test_optional": "import pytest\npytest.importorskip('not_installed')"}
    )
    pytester.makepyfile(**{"tests/test_devices": NO_CASES_HERE})
    made = Project()
    for name in OWNED + DOUBTFUL + ORPHANS:
        made.add(name)
    made.add(f"{APP}/by-hand", [f"{APP}.py::test_explicit"])
    write(made.folder / APP / "test_theirs.yaml")
    (made.folder / APP / "test_theirs.json").write_text('{"interactions": [], "version": 1}')
    (made.folder / APP / "test_conflicted.json").write_text('{"cuemark": 1, "calls": [\n<<<<<<< ours\n')
    return made


PARTIAL_RUNS = [["-k", "passes"], ["-k", "nothing"], ["--collect-only"], ["--no-cassettes"]]


@pytest.mark.parametrize("arguments", [[], ["-n", "2"], ["tests"], *PARTIAL_RUNS], ids=" ".join)
def test_only_cassettes_whose_owner_is_gone_are_removed(project, arguments):
    unsure = {FIXTURE} if arguments in PARTIAL_RUNS else set()
    assert project.prune(*arguments) == sorted(set(ORPHANS) - unsure)
    assert not (project.folder / "tests" / "test_deleted").exists()


def test_listing_removes_nothing_and_gives_each_reason(project):
    assert project.prune(flag="--cassette-prune=list") == []
    lines = [
        f"Unowned cassettes/{APP}/test_old.json: its test is gone.",
        "Unowned cassettes/tests/test_deleted/test_any.json: tests/test_deleted.py is gone.",
        f"Kept cassettes/{APP}/test_conflicted.json: it cannot be read.",
        "Kept cassettes/tests/test_devices/test_computed[gpu].json: its test's cases are computed, "
        "so another run may have this one.",
        "5 unowned, 4 kept in doubt",
    ]
    assert set(lines) <= set(project.result.outlines)


def test_only_the_files_given_to_pytest_are_judged(project):
    assert project.prune(f"{APP}.py::test_passes") == []
    assert project.prune(f"--ignore={APP}.py") == ["tests/test_deleted/test_any"]
    assert project.prune(f"{APP}.py") == sorted(ORPHANS[:-1])


@pytest.mark.parametrize(
    ("other", "arguments", "why"),
    [
        ("import not_installed", [], "errors in collection"),
        ("import not_installed", ["--continue-on-collection-errors", "-n", "2"], "errors in collection"),
        ("import os\ndef test_crash(): os._exit(1)", ["-n", "2"], "an xdist worker was lost"),
        ("def test_interrupt(): raise KeyboardInterrupt", [], "cut short"),
        ("", ["-x"], "cut short"),
        ("", ["--lf"], "--lf hides tests"),
    ],
)
def test_nothing_is_removed_when_the_picture_is_incomplete(project, pytester, other, arguments, why):
    pytester.makepyfile(**{"tests/test_other": other})
    assert project.prune(*arguments) == []
    project.result.stdout.fnmatch_lines([f"No cassette was pruned: *{why}*"])


def test_a_shared_cassette_goes_only_when_all_its_tests_are_done_with_it(project):
    project.add("gone", [f"{APP}.py::test_old", "tests/test_deleted.py::test_any"])
    project.add("left", [f"{APP}.py::TestGroup::test_method"])
    project.add("skipped", [f"{APP}.py::test_skipped", f"{APP}.py::test_old"])
    project.add("failed", [f"{APP}.py::test_fails"])
    assert project.prune("-k", "nothing") == sorted(set(ORPHANS) - {FIXTURE})
    assert project.prune(f"{APP}.py") == [FIXTURE]
    assert project.prune() == ["gone", "left"]


@pytest.mark.parametrize("mark", ["", "@pytest.mark.skip"], ids=["deselected", "skipped"])
def test_a_renamed_test_that_did_not_run_keeps_the_file_that_it_opens_by_hand(project, pytester, mark):
    pytester.makepyfile(**{APP: SUITE.replace("def test_explicit", f"{mark}\ndef test_by_hand")})
    assert f"{APP}/by-hand" not in project.prune(*([] if mark else ["-k", "not by_hand"]))
    project.result.stdout.fnmatch_lines([f"Kept */by-hand.json: it may be for {APP}.py::test_by_hand,*"])


def test_a_removed_file_can_be_restored_and_a_later_run_does_not_overwrite_it(project, monkeypatch, tmp_path):
    monkeypatch.setenv("CUEMARK_CACHE_DIR", str(tmp_path))
    copies = {}
    for key in ("1" * 64, "2" * 64):
        project.add(f"{APP}/test_old", key=key)
        content = (project.folder / APP / "test_old.json").read_bytes()
        assert f"{APP}/test_old" in project.prune("--collect-only")
        [line] = [line for line in project.result.outlines if line.startswith("To restore a file")]
        copies[Path(line.partition(" from ")[2], "cassettes", APP, "test_old.json")] = content
    assert [path.is_relative_to(tmp_path) for path in copies] == [True, True]
    assert {path: path.read_bytes() for path in copies} == copies


def test_a_file_stays_if_the_cache_folder_cannot_take_it(project, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUEMARK_CACHE_DIR", str(tmp_path / "file"))
    assert project.prune("--collect-only") == []
    project.result.stdout.fnmatch_lines(["Kept */test_old.json: it cannot be moved (*)."])


def test_a_session_fixtures_cassette_goes_only_if_its_folder_was_collected_without_it(project, pytester):
    conftest = "import pytest\n@pytest.fixture(scope='session')\ndef index(): pass"
    pytester.makepyfile(**{"slow/conftest": conftest, "slow/test_far": "def test_far(): pass"})
    gone = ["fixture.retired", "slow/fixture.retired"]
    for name in [*gone, "slow/fixture.index"]:
        project.add(name)
    assert project.prune("--ignore=slow") == sorted([*ORPHANS, gone[0]])
    assert project.prune() == gone[1:]


def test_a_cassette_that_a_moved_or_renamed_test_wants_is_kept(project, pytester):
    body = {"model": "m", "messages": []}
    project.add(f"{APP}/test_old", key=cuemark.key(body, provider="localhost"))
    source = f"""
import httpx2, pytest
pytestmark = pytest.mark.cassette
def test_new(): httpx2.post("http://127.0.0.1:9/v1/chat/completions", json={body})
@pytest.mark.skip
def test_any(): pass
"""
    pytester.makepyfile(**{"tests/test_moved": source})
    assert project.prune() == sorted(ORPHANS[1:-1])


def test_a_cassette_is_kept_while_its_test_has_no_marker(project, pytester):
    pytester.makepyfile(**{"tests/test_deleted": "def test_any(): pass"})
    assert project.prune() == sorted(ORPHANS[:-1])


@pytest.mark.parametrize("arguments", PARTIAL_RUNS[1:], ids=" ".join)
def test_a_renamed_test_case_or_file_keeps_its_cassette_though_it_did_not_run(project, pytester, arguments):
    renamed = SUITE.replace("test_passes", "test_succeeds").replace('["a",', '[pytest.param("a", id="one"),')
    moved = "import pytest\n@pytest.mark.cassette\ndef test_some(): pass"
    pytester.makepyfile(**{APP: renamed, "tests/test_renamed": moved})
    assert project.prune(*arguments) == []
    project.result.stdout.fnmatch_lines([f"Kept */test_passes.json: it may be for {APP}.py::test_*"])


def test_a_test_that_moved_out_of_the_folder_given_to_pytest_keeps_its_cassette(project, pytester):
    pytester.makepyfile(**{"slow/test_far": "def test_any(): pass\ndef test_old(): pass"})
    assert project.prune("tests") == [FIXTURE, f"{APP}/test_cases[c]"]
    pytester.makeini("[pytest]\naddopts = -p cuemark\ntestpaths = tests")  # `slow` leaves the suite
    assert f"{APP}/test_old" in project.prune()


def test_cases_that_a_hook_adds_under_a_flag_are_kept(project, pytester):
    pytester.makeconftest("""
def pytest_addoption(parser): parser.addoption("--every", action="store_true")
def pytest_generate_tests(metafunc):
    if metafunc.config.option.every and "corpus" in metafunc.fixturenames:
        metafunc.parametrize("corpus", ["large"])
""")
    project.add(f"{APP}/test_passes[large]")
    assert f"{APP}/test_passes[large]" not in project.prune()


def test_a_modules_own_hook_keeps_the_cases_of_that_module_alone(project, pytester):
    hooked = "def pytest_generate_tests(metafunc): pass\ndef test_one(): pass"
    pytester.makepyfile(**{"tests/test_hooked": hooked})
    project.add("tests/test_hooked/test_one[large]")
    assert project.prune() == sorted(ORPHANS)


def test_a_file_that_is_not_named_like_a_test_is_not_taken_for_a_tests_own(project):
    project.add("test_data/checkout")
    project.add(f"{APP}/login")
    assert project.prune() == sorted(ORPHANS)
