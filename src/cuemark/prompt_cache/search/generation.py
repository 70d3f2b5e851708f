"""Hypothesis strategies for conversations, and the means to walk through one."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from cuemark.prompt_cache.project.prefix_hashes import Link
from cuemark.prompt_cache.search import samples
from cuemark.prompt_cache.token_estimate import BYTES_PER_TOKEN

# Lengths on either side of the usual thresholds. Hypothesis shrinks towards the first.
_OUTPUT_CHARS = (40, 600, 2500, 6000, 12_000)
_BRIEF_CHARS = (9000, 200, 5000, 18_000)
_KINDS = st.sampled_from(tuple(samples.WRITERS))


def tool_outputs(*, min_chars: int = 1, max_chars: int = 12_000) -> st.SearchStrategy[str]:
    """Logs, JSON, diffs, source code and prose. The last line or record may pass `max_chars`."""
    return st.builds(samples.text, _KINDS, st.integers(min_chars, max_chars), st.integers(0, 999))


def conversations(
    api: str = "openai-chat", *, min_turns: int = 1, max_turns: int = 30
) -> st.SearchStrategy[list[dict[str, Any]]]:
    """An agent's messages in the shape of `api`: a brief, then turns of parallel tool calls or of talk."""
    samples.shape_of(api)
    if not 0 <= min_turns <= max_turns:
        raise ValueError(f"Turns must satisfy 0 <= min_turns <= max_turns, not {min_turns} and {max_turns}.")
    # One draw a turn keeps shrinking quick.
    single = [[(kind, chars)] for chars in _OUTPUT_CHARS for kind in samples.WRITERS]
    parallel = [[*one, *other] for one, other in zip(single[5::3], single[::-3], strict=False)]
    turn = st.sampled_from([[], *single, *parallel, [], [], []])
    turns = st.integers(min_turns, max_turns).flatmap(lambda n: st.lists(turn, min_size=n, max_size=n))
    return st.builds(samples.conversation, st.just(api), st.sampled_from(_BRIEF_CHARS), turns)


def turns(messages: Sequence[Any]) -> list[list[Any]]:
    """The messages that each request of a conversation adds to the one before."""
    found: list[list[Any]] = [[]]
    answering = False
    for message in messages:
        by_model = Link.of(message).by_model
        if by_model and not answering and found[-1]:
            found.append([])
        found[-1].append(message)
        answering = by_model
    return found


def count_tokens(messages: Sequence[Any]) -> int:
    """The simulated provider's count: for each message, a token for every four characters of its JSON."""
    return sum(-(-len(json.dumps(message)) // BYTES_PER_TOKEN) for message in messages)
