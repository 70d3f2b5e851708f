"""Whole suites, moved from pytest-recording to cuemark and back."""

import os
import re
import shutil
import subprocess
import sys
from hashlib import md5
from pathlib import Path

import needs
import pytest
from foreign_files import interaction, write
from scripted import completion

import cuemark

ROOT = Path(__file__).parents[2]


def test_the_example_migrates_and_returns_by_the_commands_in_the_docs(tmp_path):
    needs.program("perl")
    shutil.copytree(
        ROOT / "examples" / "migration", tmp_path / "tests", ignore=shutil.ignore_patterns("__pycache__")
    )
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CUEMARK_TEST_PROVIDER": "http://127.0.0.1:9",  # nothing answers there
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # the others take seconds to load
        "PYTEST_ADDOPTS": "-p cuemark -p recording",
    }
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "migration.md").read_text(), re.S)
    outputs, suffixes = [], []
    for block in blocks:
        done = subprocess.run(
            ["sh", "-ec", block], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert (done.returncode, "5 passed" in done.stdout) == (0, True), done.stdout + done.stderr
        outputs.append("7 replayed, 0 recorded, 0 missed, 0 unused" in done.stdout)
        suffixes.append({path.suffix for path in tmp_path.glob("**/cassettes/**/*.*")})
    assert outputs == [True, True, False]
    assert suffixes == [{".json", ".yaml"}, {".json"}, {".json", ".yaml"}]


def answering(path, text):
    write(path, interaction(answer=completion(text)))


def texts(root):
    return {
        path.relative_to(root).as_posix(): [call.text for call in cuemark.load(path).calls]
        for path in root.rglob("*.json")
    }


SUITE = """
import pytest
pytestmark = pytest.mark.vcr

class TestOuter:
    class TestInner:
        def test_nested(self): pass

@pytest.mark.default_cassette("common.yaml")
def test_one(): pass

@pytest.mark.default_cassette("common")
@pytest.mark.vcr("extra.yaml")
def test_two(): pass

@pytest.mark.parametrize("text", [1], ids=["x" * 300])
def test_long(text): pass

def test_flat(): pass
def test_elsewhere(): pass
"""


def test_each_layout_and_way_of_naming_reaches_its_test(command, tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_app.py").write_text(SUITE)
    long = f"test_long[{'x' * 300}]"
    for name, text in {
        "cassettes/test_app/TestInner.test_nested": "nested",
        "cassettes/test_app/common": "common",
        "cassettes/test_app/extra": "extra",
        f"cassettes/test_app/{long[:215]}...{md5(long.encode()).hexdigest()}": "long",
        "cassettes/test_flat": "flat",
        "fixtures/http/test_elsewhere": "elsewhere",
        "fixtures/http/login": "unclaimed",
    }.items():
        answering(tmp_path / "tests" / f"{name}.yaml", text)
    ran = command("import", "tests")
    found = texts(tmp_path / "cassettes")
    [long_name] = [name for name in found if "test_long" in name]
    assert found == {
        "tests/test_app/TestOuter.TestInner.test_nested.json": ["nested"],
        "tests/test_app/test_one.json": ["common"],
        "tests/test_app/test_two.json": ["common", "extra"],
        "tests/test_app/test_flat.json": ["flat"],
        "tests/test_app/test_elsewhere.json": ["elsewhere"],
        long_name: ["long"],
        "fixtures/http/login.json": ["unclaimed"],
    }
    assert long_name.startswith("tests/test_app/test_long[xxx")
    assert (ran.status, ran.out.count("No collected test")) == (0, 1)


def test_a_module_that_cannot_be_imported_is_reported_and_its_files_are_named_by_path(command, tmp_path):
    answering(tmp_path / "tests/cassettes/test_app/test_a.yaml", "a")
    (tmp_path / "tests/test_app.py").write_text("import not_installed")
    ran = command("import", "tests")
    assert (ran.status, "not_installed" in ran.err) == (2, True)
    assert texts(tmp_path / "cassettes") == {"tests/test_app/test_a.json": ["a"]}


@pytest.mark.parametrize("outside", [True, False], ids=["outside the project", "--no-collect"])
def test_test_modules_are_not_always_imported(command, tmp_path, monkeypatch, outside):
    answering(tmp_path / "theirs/cassettes/test_app/test_a.yaml", "a")
    (tmp_path / "theirs/test_app.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "ours").mkdir()
    monkeypatch.chdir(tmp_path / "ours" if outside else tmp_path)
    assert command("import", tmp_path / "theirs", *([] if outside else ["--no-collect"])).status == 0
    assert not (tmp_path / "ran").exists()


def test_export_gives_each_test_its_own_calls_from_a_shared_cassette(command, tmp_path):
    (tmp_path / "test_app.py").write_text(
        "import pytest\npytestmark = pytest.mark.cassette('team')\ndef test_a(): pass\ndef test_b(): pass"
    )
    for name in "ab":
        answering(tmp_path / "old.yaml", name)
        [call] = cuemark.load("old.yaml").calls
        file = cuemark.CassetteFile("cassettes/team.json", test=f"test_app.py::test_{name}")
        file.save([cuemark.Recording(call.response, call.request, call.key)])
    assert command("export", "cassettes").status == 0
    exported = {path.name: cuemark.load(path).calls for path in tmp_path.glob("cassettes/test_app/*")}
    assert {name: [call.text for call in calls] for name, calls in exported.items()} == {
        "test_a.yaml": ["a"],
        "test_b.yaml": ["b"],
    }
