"""Options, and where they come from. Every pytest run loads this module, so it imports nothing of ours."""

from collections.abc import Callable

# For each pytest run under way, a function that gives its `Run`. pytest can run inside pytest.
runs: list[Callable[[], object]] = []
