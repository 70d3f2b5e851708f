"""Whole suites, moved from pytest-recording to cuemark and back."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import printed
from foreign_files import interaction, write
from scripted import completion

import cuemark

ROOT = Path(__file__).parents[2]


def test_the_example_migrates_and_returns_by_the_commands_in_the_docs(tmp_path):
    shutil.copytree(
        ROOT / "examples" / "migration", tmp_path / "tests", ignore=shutil.ignore_patterns("__pycache__")
    )
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CUEMARK_TEST_PROVIDER": "http://127.0.0.1:9",  # nothing answers there
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # the others take seconds to load
        "PYTEST_ADDOPTS": "-p cuemark -p recording",
    }
    page = printed.page("docs/migration.md")
    move, go_back = printed.blocks(page, "sh")

    def shell(commands):
        done = subprocess.run(
            ["sh", "-ec", commands], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    moved = shell(move)
    assert "Of 5 tests that passed on vcrpy, 5 passed on cuemark." in moved
    printed.assert_shows(printed.blocks(page, "text")[0], moved)
    safe = moved.partition("Safe to delete: 5 old files.")[2].strip().splitlines()
    for name in safe:
        (tmp_path / name.strip()).unlink()
    assert not list(tmp_path.rglob("*.yaml"))
    shell(go_back)
    (tmp_path / "pyproject.toml").unlink()
    assert "5 passed" in shell("pytest")


def answering(path, text):
    write(path, interaction(answer=completion(text)))


def test_import_names_files_by_their_paths_and_runs_no_code(command, tmp_path):
    answering(tmp_path / "tests/cassettes/test_app/test_a.yaml", "a")
    answering(tmp_path / "tests/fixtures/login.yaml", "b")
    (tmp_path / "tests/test_app.py").write_text("open('ran', 'w')")
    assert (command("import", "tests").status, (tmp_path / "ran").exists()) == (0, False)
    names = ["cassettes/tests/test_app/test_a.json", "cassettes/fixtures/login.json"]
    assert [cuemark.load(name).calls[0].text for name in names] == ["a", "b"]


def test_export_gives_each_test_its_own_calls_from_a_shared_cassette(command, tmp_path):
    (tmp_path / "test_app.py").write_text(
        "import pytest\npytestmark = pytest.mark.cassette('my/team')\ndef test_a(): pass\ndef test_b(): pass"
    )
    for name in "ab":
        answering(tmp_path / "old.yaml", name)
        [call] = cuemark.load("old.yaml").calls
        file = cuemark.CassetteFile("cassettes/my/team.json", test=f"test_app.py::test_{name}")
        file.save([cuemark.Recording(call.response, call.request, call.key)])
    assert command("export", "cassettes").status == 0
    exported = {path.name: cuemark.load(path).calls for path in tmp_path.glob("cassettes/test_app/*")}
    assert {name: [call.text for call in calls] for name, calls in exported.items()} == {
        "test_a.yaml": ["a"],
        "test_b.yaml": ["b"],
    }


def test_export_writes_names_that_differ_in_case_where_the_file_system_has_both(command, tmp_path):
    (tmp_path / "test_app.py").write_text(
        "import pytest\n@pytest.mark.cassette('team')\n"
        "@pytest.mark.parametrize('text', 'aA')\ndef test_a(text): pass"
    )
    answering(tmp_path / "old.yaml", "a")
    [call] = cuemark.load("old.yaml").calls
    cuemark.CassetteFile("cassettes/team.json").save(
        [cuemark.Recording(call.response, call.request, call.key)]
    )
    status = command("export", "cassettes", "--force").status
    expected = (2, 1) if (tmp_path / "OLD.yaml").exists() else (0, 2)
    assert (status, len(list(tmp_path.glob("cassettes/test_app/*.yaml")))) == expected
