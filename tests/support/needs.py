"""Tests that need something from outside skip without it, except in CI, where they must run."""

import errno
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

_NATIVE = (
    "children/test_*.py",
    "native/test_*.py",
    "clients/test_grpc.py",
    "clients/test_xai.py",
    "logs/test_real_tracers.py",
)
ONLY_LOOPBACK = sorted(path for pattern in _NATIVE for path in Path(__file__).parents[1].glob(pattern))


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def before_python_3_15(name):
    """A module that has no release for later Pythons."""
    return pytest.importorskip(name) if sys.version_info >= (3, 15) else import_module(name)


def embedding_model(error):
    before_python_3_15("onnxruntime")
    missing(f"the embedding model. {error}")


def posix(what):
    """Marks a test of something that Windows does not have."""
    return pytest.mark.skipif(os.name != "posix", reason=f"needs {what}, which Windows lacks")


def trio():
    """It starts on Windows, but not under Wine 8."""
    module = import_module("trio")
    try:
        module.run(module.sleep, 0)
    except OSError as error:
        if getattr(error, "winerror", None) != errno.WSAEOPNOTSUPP:
            raise
        pytest.skip("trio needs SIO_BSP_HANDLE_SELECT, which Wine lacks")


def program(name):
    if os.name == "nt":  # CI has nothing but Python there
        return shutil.which(name) or pytest.skip(f"needs {name} for Windows")
    return shutil.which(name) or missing(f"{name} on PATH")


def without_a_network():
    """The start of a command line. Loopback is the only network that the command has."""
    start = [program("unshare"), "-rn", "sh", "-c", f'{program("ip")} link set lo up && "$@"', "-"]
    if subprocess.run([*start, "true"], capture_output=True).returncode:
        missing("the right to make a network namespace")
    return start
