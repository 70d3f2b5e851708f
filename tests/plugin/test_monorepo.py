"""A test has the same cassette and settings whichever packages pytest is given, and from wherever."""

import json
import shutil

import pytest

MISSING, PRUNE = "--cassette-record=missing", "--cassette-prune"
BOTH = ("--import-mode=importlib", "billing", "support")
CONFTEST = """
    @pytest.fixture(scope='session')
    def plan(): return ask('plan')
"""
SUITE = """
    import cuemark
    @pytest.fixture(scope='module')
    def step(plan): return ask('step ' + plan)
    def test_own(step, cassette): ask(f'{step} in {__file__}')
    @pytest.mark.cassette('team')
    def test_shared(): ask('shared')
    def test_block():
        with cuemark.use_cassette(os.path.dirname(__file__) + '/block.json'): ask('block')
"""
CONFIGS = {
    "pytest.ini": "",
    "pyproject.toml": "[tool.pytest.ini_options]",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}


def packages(project, config="pytest.ini", suite=SUITE):
    for name in ("billing", "support"):
        project.write(CONFIGS[config], f"{name}/{config}")
        project.write(CONFTEST, f"{name}/conftest.py")
        project.write(suite, f"{name}/test_app.py")


def files(project):
    return {
        path.relative_to(project.path).as_posix(): path.read_text() for path in project.path.rglob("*.json")
    }


@pytest.mark.parametrize(("config", "has_top"), [*((one, True) for one in CONFIGS), ("pytest.ini", False)])
def test_packages_recorded_together_replay_alone_and_stay_as_they_are(project, config, has_top):
    packages(project, config)
    if not has_top:
        (project.path / "pytest.ini").unlink()
    project.passes(*BOTH, MISSING)
    before = files(project)
    names = ("fixture.plan", "team", "test_app/fixture.step", "test_app/test_own")
    assert {f"support/cassettes/{name}.json" for name in names} < before.keys()
    for name, test in (("cassettes/team", "test_shared"), ("block", "test_block")):
        assert json.loads(before[f"support/{name}.json"])["calls"][0]["tests"] == [f"test_app.py::{test}"]
    assert "5 replayed, 0 recorded" in project.passes("support", MISSING, PRUNE)
    assert "10 replayed, 0 recorded" in project.passes(*BOTH, MISSING, PRUNE)
    assert files(project) == before


@pytest.mark.parametrize("root", [".", "billing"])
def test_cassettes_recorded_under_another_root_stay_and_replay(project, root):
    packages(project)
    if root != ".":  # pytest shows the fixtures of a conftest outside its root to every test
        project.write(CONFTEST.replace("plan", "idea"), "billing/conftest.py")
        project.write(SUITE.replace("plan", "idea"), "billing/test_app.py")
        (project.path / "pytest.ini").unlink()
    project.passes(*BOTH, MISSING, f"--rootdir={root}")
    before = files(project)
    assert not (project.path / "support/cassettes").exists()
    for arguments in (("support",), ("billing",), BOTH):
        assert " 0 recorded" in project.passes(*arguments, MISSING, PRUNE)
    assert files(project).keys() == before.keys()


def test_a_package_recorded_from_the_top_keeps_the_tops_tenant(project):
    packages(project, suite="def test_it(cassette): ask('a'); assert cassette.options.ttl == 9999")
    project.write("[tool.cuemark]\ntenant = 'top'\nttl = 9999", "pyproject.toml")
    project.passes(*BOTH, MISSING, "--rootdir=.")
    project.write("[tool.cuemark]\ntenant = 'own'", "billing/pyproject.toml")
    assert "1 replayed" in project.passes("billing")


def test_each_package_has_its_own_settings_and_hides_what_the_top_hides(project):
    packages(project, suite="def test_it(cassette): ask('swordfish ' + cassette.options.tenant)")
    project.write("[tool.cuemark]\nredact = {values = ['swordfish']}", "pyproject.toml")
    project.write("[tool.cuemark]\ntenant = 'payer'", "billing/pyproject.toml")
    project.write("", "support/pyproject.toml")
    project.passes(*BOTH, MISSING)
    assert [("payer" in text, "swordfish" in text) for _, text in sorted(files(project).items())] == [
        (True, False),
        (False, False),
    ]
    project.passes("billing")


def test_a_plugins_fixture_gives_each_package_its_own_answers(project):
    packages(project, suite="def test_it(plan, cassette): ask(plan)")
    for name in ("billing", "support"):
        shutil.move(project.path / name / "conftest.py", project.path / "plans.py")
        project.passes("-p", "plans", name, MISSING)
    assert "4 replayed" in project.passes("-p", "plans", *BOTH)


def test_the_guard_and_the_placeholders_follow_the_package(project, server):
    remote = server.chat_url.replace("127.0.0.1", "127.1")
    source = f"""
        HAS_KEY = 'CO_API_KEY' in os.environ
        def test_key(): assert HAS_KEY == ('billing' in __file__.split(os.sep))
        def test_call(monkeypatch): monkeypatch.setenv('CHAT_URL', {remote!r}); ask('a')
    """
    packages(project, suite=source)
    project.write("[tool.cuemark]\nplaceholders = 'run'", "billing/pyproject.toml")
    project.write("[tool.cuemark]\nunmarked = 'live'", "support/pyproject.toml")
    for arguments in (BOTH, BOTH[:1]):
        output = project.run(*arguments).output
        assert "FAILED billing/test_app.py::test_call" in output
        assert "1 failed, 3 passed" in output


@pytest.mark.parametrize(("table", "outcome"), [("", "failed"), ("unmarked = 'live'", "passed")])
def test_a_package_with_no_table_has_the_guard_of_the_top(project, server, table, outcome):
    remote = server.chat_url.replace("127.0.0.1", "127.1")
    source = f"def test_call(monkeypatch): monkeypatch.setenv('CHAT_URL', {remote!r}); ask('a')"
    packages(project, "pyproject.toml", suite=source)
    project.write(f"[tool.cuemark]\n{table}", "pyproject.toml")
    assert f"2 {outcome}" in project.run(*BOTH).output
    assert f"1 {outcome}" in project.run("support").output


def test_pruning_from_the_top_removes_each_packages_orphans(project):
    packages(project)
    project.passes(*BOTH, MISSING)
    before = files(project)
    packages(project, suite=SUITE.replace("def test_own", "def helper"))
    project.passes(*BOTH, PRUNE)
    gone = {f"{name}/cassettes/test_app/test_own.json" for name in ("billing", "support")}
    assert before.keys() - files(project).keys() == gone
