"""Runs each file that tests native code or child processes in a network namespace of its own."""

import subprocess
import sys

import needs
import pytest


@pytest.mark.parametrize("file", needs.ONLY_LOOPBACK, ids=lambda file: file.stem)
def test_it_passes(file, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path}/t", file]
    ran = subprocess.run([*needs.without_a_network(), *command], capture_output=True, text=True)
    if ran.returncode == pytest.ExitCode.NO_TESTS_COLLECTED and sys.version_info >= (3, 15):
        pytest.skip(ran.stdout)
    assert ran.returncode == 0, ran.stdout + ran.stderr
