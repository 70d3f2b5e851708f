"""The real Claude Agent SDK and Codex SDK replay on another day and machine, with the marker alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import needs
import pytest

SUPPORT = Path(__file__).parents[1] / "support"
NO_TELEMETRY = {"DISABLE_TELEMETRY": "1", "DISABLE_ERROR_REPORTING": "1"}
# The date is never the same in these two zones.
ADAS = {"USER": "ada", "SHELL": "/bin/bash", "TZ": "Etc/GMT+12"}
BOBS = {"USER": "bob", "SHELL": "/bin/sh", "TZ": "Pacific/Kiritimati"}
OTHER_KERNEL = ("setarch", "--uname-2.6")


@pytest.fixture(scope="module")
def offline():
    return needs.without_a_network()


def run(start, machine, agent, *flags, **variables):
    places = {name: machine / name.lower() for name in ("HOME", "WORK", "CODEX_HOME", "CLAUDE_CONFIG_DIR")}
    for place in *places.values(), machine / "project":
        place.mkdir(parents=True, exist_ok=True)
    shutil.copy(SUPPORT / "coding_agents.py", machine / "project" / "test_agents.py")
    imports = os.pathsep.join([str(SUPPORT), os.environ["PYTHONPATH"]])
    ours = {"PATH": os.environ["PATH"], "PYTHONPATH": imports, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(
        [*start, sys.executable, "-m", "pytest", "-p", "cuemark", "--tb=short", "-k", agent, *flags],
        cwd=machine / "project",
        env={**ours, **places, **NO_TELEMETRY, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )


def commit_as_ada(folder):
    folder.mkdir(parents=True)
    script = "git init -q && git config user.name 'Ada Lovelace' && git config user.email ada@example.com"
    subprocess.run(f"{script} && git commit -qm 'Begin' --allow-empty", shell=True, cwd=folder, check=True)


@pytest.mark.parametrize(
    ("agent", "recording_with"),
    [
        ("claude", {"ANTHROPIC_API_KEY": "dummy-of-ada"}),
        ("claude", {"CLAUDE_CODE_OAUTH_TOKEN": "dummy-of-ada"}),
        ("codex", {"LOGIN": "1"}),
    ],
    ids=["claude-key", "claude-login", "codex-login"],
)
def test_an_agent_replays_elsewhere_tomorrow_with_no_credential(offline, tmp_path, agent, recording_with):
    adas, bobs = tmp_path / "ada", tmp_path / "deep" / "bob"
    commit_as_ada(adas / "work")
    recorded = run(offline, adas, agent, "--cassette-record=missing", **ADAS, **recording_with)
    assert recorded.returncode == 0, recorded.stdout
    [file] = (adas / "project").rglob("*.json")
    for private in "of-ada", "Lovelace", "device_id", "installation_id":
        assert private not in file.read_text()

    shutil.copytree(adas / "project" / "cassettes", bobs / "project" / "cassettes")
    replayed = run([*offline, *OTHER_KERNEL], bobs, agent, **BOBS)
    assert replayed.returncode == 0, replayed.stdout
    assert f"{6 if agent == 'claude' else 5} replayed" in replayed.stdout

    changed = run(offline, bobs, agent, **BOBS, NOTES="43")
    assert changed.returncode == 1
    assert "No recording matches" in changed.stdout
    assert "43" in changed.stdout.partition("The nearest")[2]
