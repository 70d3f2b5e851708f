"""Tests that need something from outside skip without it, except in CI, where they must run."""

import os
import shutil
import sys
from importlib import import_module

import pytest


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def before_python_3_15(name):
    """A module that has no release for later Pythons."""
    return pytest.importorskip(name) if sys.version_info >= (3, 15) else import_module(name)


def embedding_model(error):
    before_python_3_15("onnxruntime")
    missing(f"the embedding model. {error}")


def program(name):
    return shutil.which(name) or missing(f"{name} on PATH")
