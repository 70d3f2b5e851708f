"""The pytest runs under way. pytest loads this module in every run, so it imports nothing."""

from collections.abc import Callable

# Each gives the `Run` of a pytest run. It is a stack, since pytest can run inside pytest.
started: list[Callable[[], object]] = []
