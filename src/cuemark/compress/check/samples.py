"""Made-up tool outputs and conversations, and Hypothesis strategies that draw them.

Each is a function of a few small numbers.
"""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from hypothesis import strategies as st

from cuemark.compress.prefix_hashes import HashedMessage
from cuemark.llm.apis.common.base import Api, Sample
from cuemark.llm.apis.registry import APIS, sampled_names
from cuemark.llm.conversation.messages import Message, ToolResult
from cuemark.llm.conversation.tokens import BYTES_PER_TOKEN
from cuemark.llm.conversation.values import ToolCall

RawMessage = dict[str, Any]

SAMPLED = {api.name: (api, api.sample) for api in reversed(APIS) if api.sample}

_WORDS = (  # noqa: SIM905
    "account batch cache client config deploy entry field group index invoice job ledger module order "
    "queue record region report request schema server session shard table token update user worker café"
).split()

# Lengths on either side of the usual thresholds. Hypothesis shrinks towards the first.
_OUTPUT_CHARS = (40, 600, 2500, 6000, 12_000)
_BRIEF_CHARS = (9000, 200, 5000, 18_000)


def _words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(_WORDS, k=count))


def _log(rng: random.Random, n: int) -> str:
    level = "ERROR could not reach" if n % 37 == 20 else "INFO"
    return (
        f"2026-03-01T09:{n // 60 % 60:02}:{n % 60:02}Z {level} {_words(rng, 5)} in {rng.randrange(900)} ms\n"
    )


def _record(rng: random.Random, n: int) -> str:
    record = {
        "id": n,
        "name": _words(rng, 2),
        "tags": _words(rng, 2).split(),
        "total": rng.randrange(9999) / 100,
    }
    return ("" if n == 0 else ", ") + json.dumps(record, ensure_ascii=False)


def _diff(rng: random.Random, n: int) -> str:
    name, line = rng.choice(_WORDS), f"    {rng.choice(_WORDS)} = load({rng.randrange(99)})\n"
    files = f"diff --git a/{name}.py b/{name}.py\n--- a/{name}.py\n+++ b/{name}.py\n" if n % 4 == 0 else ""
    context = f"     # {_words(rng, 5)}\n"
    hunk = f"@@ -{n * 20 + 1},3 +{n * 20 + 1},3 @@\n"
    return f"{files}{hunk}{context}-{line}+{line.replace('load', 'read')}{context}"


def _code(rng: random.Random, n: int) -> str:
    name, argument = rng.sample(_WORDS, 2)
    body = f'    """{_words(rng, 6)}."""\n    found = [x for x in {argument} if x.{name}]\n'
    return f"def {name}_{n}({argument}):\n{body}    return found[:{n}]\n\n\n"


def _prose(rng: random.Random, n: int) -> str:
    return f"The {_words(rng, rng.randrange(6, 14))}." + ("\n\n" if n % 8 == 7 else " ")


WRITERS: dict[str, Callable[[random.Random, int], str]] = {
    "log": _log,
    "json": _record,
    "diff": _diff,
    "code": _code,
    "prose": _prose,
}


@lru_cache(maxsize=1024)
def text(kind: str, chars: int, seed: int = 0) -> str:
    """At least `chars` characters of one of the kinds in `WRITERS`."""
    parts: list[str] = []
    rng, size = random.Random(seed), 0
    while size < max(1, chars):
        parts.append(WRITERS[kind](rng, len(parts)))
        size += len(parts[-1])
    return f"[{''.join(parts)}]" if kind == "json" else "".join(parts)


def sampled(name: str) -> tuple[Api, Sample]:
    if name not in SAMPLED:
        raise ValueError(f"api must be one of {sampled_names()}, not {name!r}.")
    return SAMPLED[name]


def _turn(number: int, outputs: Sequence[tuple[str, int]]) -> list[Message]:
    if not outputs:
        return [
            Message("assistant", text("prose", 60, number)),
            Message("user", f"Go on with step {number}."),
        ]
    calls, results = [], []
    for at, (kind, chars) in enumerate(outputs):
        id = f"call_{number}_{at}"
        calls.append(ToolCall("read", {"path": f"{kind}/{number}", "limit": chars}, id))
        results.append(ToolResult("read", text(kind, chars, 4 * number + at), id))
    return [Message("assistant", tool_calls=calls), Message("tool", tool_results=results)]


def conversation(api: str, brief_chars: int, turns: Sequence[Sequence[tuple[str, int]]]) -> list[RawMessage]:
    """An agent's history. A turn lists the kind and length of its tool outputs; with none, it is talk."""
    writer, sample = sampled(api)
    brief, task = text("prose", brief_chars), "Find out why the nightly job is slow."
    if sample.has_system_role:
        messages = [Message("system", brief), Message("user", task)]
    else:
        messages = [Message("user", f"{brief}\n\n{task}")]
    for number, outputs in enumerate(turns, 1):
        messages += _turn(number, outputs)
    return [item for message in messages for item in writer.write_message(message)]


def tool_outputs(*, min_chars: int = 1, max_chars: int = 12_000) -> st.SearchStrategy[str]:
    """Logs, JSON, diffs, source code and prose. The last line or record may pass `max_chars`."""
    kinds = st.sampled_from(tuple(WRITERS))
    return st.builds(text, kinds, st.integers(min_chars, max_chars), st.integers(0, 999))


def conversations(
    api: str = "openai-chat", *, min_turns: int = 1, max_turns: int = 30
) -> st.SearchStrategy[list[dict[str, Any]]]:
    """An agent's messages in the shape of `api`: a brief, then turns of parallel tool calls or of talk."""
    sampled(api)
    if not 0 <= min_turns <= max_turns:
        raise ValueError(f"Turns must satisfy 0 <= min_turns <= max_turns, not {min_turns} and {max_turns}.")
    # One draw a turn keeps shrinking quick.
    single = [[(kind, chars)] for chars in _OUTPUT_CHARS for kind in WRITERS]
    parallel = [[*one, *other] for one, other in zip(single[5::3], single[::-3], strict=False)]
    turn = st.sampled_from([[], *single, *parallel, [], [], []])
    turns = st.integers(min_turns, max_turns).flatmap(lambda n: st.lists(turn, min_size=n, max_size=n))
    return st.builds(conversation, st.just(api), st.sampled_from(_BRIEF_CHARS), turns)


def turns(messages: Sequence[Any]) -> list[list[Any]]:
    """The messages that each request of a conversation adds to the one before."""
    found: list[list[Any]] = [[]]
    answering = False
    for message in messages:
        by_model = HashedMessage.of(message).by_model
        if by_model and not answering and found[-1]:
            found.append([])
        found[-1].append(message)
        answering = by_model
    return found


def count_tokens(messages: Sequence[Any]) -> int:
    """The simulated provider's count: for each message, a token for every four characters of its JSON."""
    return sum(-(-len(json.dumps(message)) // BYTES_PER_TOKEN) for message in messages)
