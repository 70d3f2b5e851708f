"""A newcomer follows the guides in an empty folder, and sees what they print."""

import os
import shutil
import sys
from pathlib import Path

import needs
import printed
import pytest


@pytest.fixture(autouse=True)
def _an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others take seconds to load
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p cuemark")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def paste_the_first_file(page, name):
    Path(name).write_text(printed.blocks(page, "python")[0], "utf-8")


def test_a_first_test_is_recorded_and_its_miss_is_fixed_with_no_key(monkeypatch):
    server = os.environ.get("CUEMARK_TEST_PROVIDER") or needs.missing(
        "an LLM server in CUEMARK_TEST_PROVIDER"
    )
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server}/v1")
    page = printed.page("docs/first-test.md")
    paste_the_first_file(page, "test_capital.py")
    record, show, replay = printed.blocks(page, "console")
    printed.check(record, prefix=["env", "OPENAI_API_KEY=dummy"])
    printed.check(show)
    printed.check(replay)

    file = Path("test_capital.py")
    file.write_text(file.read_text().replace("What is", "Which city is"))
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
    app = Path("shop_agent.py")
    app.write_text(app.read_text("utf-8").replace(before, after), "utf-8")
    printed.check(passing)
