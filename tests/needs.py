"""Tests that need something from outside skip without it, except in CI, where they must run."""

import os
import shutil

import pytest


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    return shutil.which(name) or missing(f"{name} on PATH")
