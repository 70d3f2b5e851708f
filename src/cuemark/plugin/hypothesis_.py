"""Making a Hypothesis test draw the same examples on every run, so that it sends what it recorded.

Its examples depend on a seed, on its database, and on the constants of whichever local modules are imported.
Nothing public changes a test's settings once it has some, or turns those constants off. Tested with 6.179.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from contextlib import suppress
from importlib import import_module
from typing import Any

import pytest


def _has_own_seed(test: Any, config: pytest.Config) -> bool:
    """Its settings cannot tell, as they also say `derandomize` in CI and only there."""
    if test._hypothesis_internal_use_seed is not None or config.getoption("hypothesis_seed", None):
        return True
    with suppress(OSError, SyntaxError):
        nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(test.hypothesis.inner_test))))
        return any(isinstance(node, ast.keyword) and node.arg == "derandomize" for node in nodes)
    return False


def fix_examples(item: pytest.Item, test: Any) -> None:
    """A test that has chosen its seed is left alone, and so keeps the examples that it has recorded."""
    from hypothesis import settings

    if _has_own_seed(test, item.config):
        return
    patch = pytest.MonkeyPatch()
    item.addfinalizer(patch.undo)
    # A live call takes longer than the usual deadline.
    fixed = settings(test._hypothesis_internal_use_settings, derandomize=True, database=None, deadline=None)
    for name in ("_hypothesis_internal_use_settings", "_hypothesis_internal_unwrapped_settings"):
        patch.setattr(test, name, fixed, raising=False)
    with suppress(AttributeError, ImportError):  # older versions collect no constants
        private = import_module("hypothesis.internal.conjecture.providers")
        patch.setattr(private, "CONSTANTS_CACHE", type(private.CONSTANTS_CACHE)(1024))
        patch.setattr(private, "_get_local_constants", private.Constants)
