"""Tests that need something from outside skip without it, except in CI, where they must run."""

import os
import shutil
import sys

import pytest


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def embedding_model(error):
    if sys.version_info >= (3, 15):
        pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python")
    missing(f"the embedding model. {error}")


def program(name):
    return shutil.which(name) or missing(f"{name} on PATH")
