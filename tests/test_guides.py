"""A newcomer follows the guides in an empty folder, and sees what they print."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import needs
import printed
import pytest

WITH_A_KEY = ["env", "OPENAI_API_KEY=dummy"]
RECORD = "OPENAI_API_KEY=dummy pytest --cassette-record=missing"


@pytest.fixture(autouse=True)
def _an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others take seconds to load
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p cuemark")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def paste_the_first_file(page, name):
    Path(name).write_text(printed.blocks(page, "python")[0], "utf-8")


def edit(name, before, after):
    text = Path(name).read_text("utf-8")
    assert before in text
    Path(name).write_text(text.replace(before, after), "utf-8")


def shell(script, code=0):
    ran = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
    assert ran.returncode == code, ran.stdout + ran.stderr
    return ran.stdout


def recipe(heading, language):
    return printed.blocks(printed.section("docs/recipes.md", heading), language)


def copy_recipe(name, to="."):
    Path(to).mkdir(exist_ok=True)
    for file in ("assistant.py", name):
        shutil.copy(printed.ROOT / "examples/recipes" / file, to)


@pytest.fixture
def llm(local_provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{local_provider}/v1")


def test_the_readme_scripts_records_and_checks_a_log(local_provider):
    printed.follow_the_readme(local_provider)


def test_a_first_test_is_recorded_and_its_miss_is_fixed_with_no_key(llm):
    page = printed.page("docs/first-test.md")
    paste_the_first_file(page, "test_capital.py")
    record, show, replay = printed.blocks(page, "console")
    printed.check(record, WITH_A_KEY)
    printed.check(show)
    printed.check(replay)

    edit("test_capital.py", "What is", "Which city is")
    miss, accept = printed.blocks(printed.page("docs/fix-a-miss.md"), "console")
    printed.check(miss)
    printed.check(accept)


def test_the_cause_of_a_cache_break_is_shown():
    page = printed.page("docs/prompt-cache.md")
    paste_the_first_file(page, "test_support.py")
    shutil.copytree(printed.ROOT / "cassettes/examples/prompt_cache", "cassettes/examples/prompt_cache")
    in_a_test, in_a_cassette = printed.blocks(page, "console")
    printed.check(in_a_test)
    printed.check(in_a_cassette)


def test_a_log_becomes_a_test_that_fails_until_the_app_is_fixed():
    shutil.copytree(printed.ROOT / "examples/from_a_log", ".", dirs_exist_ok=True)
    page = printed.page("docs/logs.md")
    *up_to_the_failure, passing = printed.blocks(page, "console")
    for console in up_to_the_failure:
        printed.check(console)

    [fix] = printed.blocks(page, "diff")
    before, after = ("".join(line[1:] for line in fix.splitlines(True) if line[0] != no) for no in "+-")
    edit("shop_agent.py", before, after)
    printed.check(passing)


def test_an_eval_is_recorded_and_a_model_upgrade_is_paid_for_once(llm):
    copy_recipe("test_eval.py")
    [record] = recipe("An eval", "console")
    printed.check(record, WITH_A_KEY)
    edit("assistant.py", "gpt-4.1-mini", "gpt-5")
    compare, keep = recipe("A model upgrade", "console")
    printed.check(compare, WITH_A_KEY)
    shell("pytest", code=1)
    printed.check(keep, [*WITH_A_KEY, "OPENAI_BASE_URL=http://127.0.0.1:9/v1"])  # nothing answers there
    assert "4 replayed" in shell("pytest")


def test_a_merge_conflict_is_resolved_with_no_key(llm, monkeypatch):
    needs.program("git")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
    commit = f"{RECORD}; git add *.py cassettes; git commit -m Record"
    copy_recipe("test_eval.py")
    shell(f"git init -b main; {commit}; git switch -c theirs")
    edit("assistant.py", "gpt-4.1-mini", "gpt-5")
    shell(f"{commit}; git switch main")
    edit("test_eval.py", "What is", "Which city is")
    shell(commit)
    assert "CONFLICT" in shell("git merge theirs", code=1)

    [resolve] = recipe("A merge conflict", "sh")
    shell(resolve)
    assert "2 passed" in shell("git commit -m Merge; pytest")


def test_a_package_of_a_monorepo_has_its_own_cassettes_and_options(llm):
    copy_recipe("test_eval.py", "shop")
    edit("shop/test_eval.py", "What is", "{uuid.uuid4()} What is")
    edit("shop/test_eval.py", "import pytest", "import pytest, uuid")
    edit("shop/test_eval.py", "assert city in answer", "assert answer")
    [settings] = recipe("A monorepo", "toml")
    Path("shop/pyproject.toml").write_text(settings, "utf-8")
    Path("pytest.ini").touch()
    shell(RECORD)
    assert len(list(Path("shop/cassettes").rglob("*.json"))) == 2
    assert "4 replayed" in shell("pytest") and "4 replayed" in shell("cd shop; pytest")


def test_a_property_test_replays(llm):
    copy_recipe("test_property.py")
    assert "3 recorded" in shell(RECORD)
    assert "3 replayed" in shell("pytest")


def test_a_unittest_class_is_recorded_and_replays(llm):
    copy_recipe("test_with_unittest.py")
    shell("python -m unittest", code=1)
    [record] = recipe("Other runners", "console")
    printed.check(record, WITH_A_KEY)
    shell("python -m unittest")
