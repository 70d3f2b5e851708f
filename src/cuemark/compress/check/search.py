"""A search for the smallest conversation on which a compressor rewrites the cached prefix."""

from __future__ import annotations

import inspect
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample

from cuemark.compress.check import samples
from cuemark.compress.check.samples import RawMessage
from cuemark.compress.ledger import CacheMarkLedger
from cuemark.compress.prefix_hashes import as_data
from cuemark.llm.conversation.prompts import Prompt
from cuemark.llm.conversation.tokens import TokenEstimate
from cuemark.llm.conversation.values import Usage
from cuemark.llm.reading.blocks import message_blocks
from cuemark.llm.reading.prompts import PromptReader
from cuemark.prompt_cache.comparing import common_prefix_bytes, first_change
from cuemark.prompt_cache.findings import Finding
from cuemark.prompt_cache.rules.breaks import explain
from cuemark.prompt_cache.simulator import SimulatedCache
from cuemark.wire import jsonio
from cuemark.wire.jsonio import as_text
from cuemark.wire.text import one_line

__tracebackhide__ = True

HistoryKind = Literal["sent", "raw"]
_SHOWN_MESSAGES = 24


class CompressorBreak(AssertionError):
    """`compress(messages, mark_tokens)` changed the prefix of `previous`, the request sent before."""

    def __init__(
        self, message: str, *, finding: Finding, messages: list[RawMessage], previous: list[RawMessage]
    ) -> None:
        super().__init__(message)
        self.finding = finding
        self.messages = messages
        self.previous = previous
        self.mark_tokens = finding.mark_tokens


class SimulatedProvider:
    """Answers each list of messages with the usage that the rules of `api` and `model` predict."""

    def __init__(
        self,
        api: str = "openai-chat",
        *,
        model: str | None = None,
        count_tokens: Callable[[Sequence[Any]], int] = samples.count_tokens,
    ) -> None:
        self._api, self._sample = samples.sampled(api)
        self._model = model or self._sample.model
        self._count_tokens = count_tokens
        self._counted: dict[int, tuple[int, int]] = {}
        self._reader = PromptReader()
        self._cache = SimulatedCache()
        self._last: tuple[Prompt, TokenEstimate] | None = None

    def send(self, messages: Sequence[Any], *, now_s: float = 0) -> Usage:
        """A model that needs cache markers gets one on the last block, unless `messages` hold their own."""
        data = jsonio.parse(jsonio.dump(as_data(list(messages))))  # a copy, since the caller may edit its own
        prompt = self._reader.read(self._api.layout({self._sample.field: data}, "", self._model), self._model)
        if prompt is None:
            raise ValueError("The request holds no message with any content.")
        if not prompt.markers:
            prompt = replace(prompt, rules=prompt.rules._replace(auto_marker=True))
        counts, offset, tokens = [], 0, 0
        items = [item for run in prompt.runs if run.path == self._sample.field for item in run.items]
        for message, pieces in zip(data, items, strict=True):
            if id(pieces) not in self._counted:  # the reader keeps one list for each distinct message
                size = sum(piece.block.size for piece in pieces if piece.block)
                self._counted[id(pieces)] = size, self._count_tokens([message])
            size, count = self._counted[id(pieces)]
            offset, tokens = offset + size, tokens + count
            counts.append((offset, tokens))
        self._last = prompt, TokenEstimate(counts)
        return self._cache.send(*self._last, now_s)


@dataclass(frozen=True)
class _Case:
    conversation: list[RawMessage]
    warm: int  # how many requests go out whole before the compressor is switched on
    history: HistoryKind


@contextmanager
def _wired(compress: Callable[..., Any]) -> Iterator[tuple[Callable[..., Any], Callable[[Usage], object]]]:
    """`compress` for one conversation, and where its usage goes. A function like `project` gets a ledger."""
    if not _takes_ledger(compress):
        yield compress, lambda _: None
        return
    with CacheMarkLedger() as ledger:
        yield (
            lambda messages, _: compress(messages, ledger=ledger, provider_id="simulated"),
            lambda usage: ledger.apply_usage("simulated", usage),
        )


def _takes_ledger(compress: Callable[..., Any]) -> bool:
    return {"ledger", "provider_id"} <= inspect.signature(compress).parameters.keys()


@dataclass
class _Seen:
    """What must have happened at least once for a search to have judged anything."""

    mark: bool = False
    change: bool = False


def _run(
    case: _Case, compress: Callable[..., Any], provider: SimulatedProvider, seen: _Seen
) -> CompressorBreak | None:
    """The first break in one conversation."""
    history: list[RawMessage] = []
    previous: list[RawMessage] = []
    mark = 0
    with _wired(compress) as (call, report):
        for number, added in enumerate(samples.turns(case.conversation)):
            history = [*history, *added]
            sent = history if number < case.warm else call(jsonio.parse(jsonio.dump(history)), mark)
            if not isinstance(sent, list | tuple):
                raise TypeError(f"compress must return the messages to send, not {type(sent).__name__}.")
            sent = as_data(sent)
            seen.change = seen.change or sent != history
            before, usage = provider._last, provider.send(sent)
            if mark and before and provider._last and number >= case.warm:
                seen.mark = True
                if finding := _break(*before, provider._last[0], mark):
                    finding = replace(finding, call=number, previous=number - 1)
                    message = _describe(case, history, finding)
                    return CompressorBreak(message, finding=finding, messages=history, previous=previous)
            mark, previous = max(mark, usage.cache_read or 0), sent
            report(usage)
            if case.history == "sent":
                history = sent
    return None


def _with_fewer_turns(case: _Case) -> Iterator[_Case]:
    """Steps that Hypothesis misses, since they change the turns and the warm-up together."""
    turns = samples.turns(case.conversation)
    for warm in range(case.warm):
        yield replace(case, warm=warm)
    for at in reversed(range(1, len(turns))):
        rest = [message for turn in turns[:at] + turns[at + 1 :] for message in turn]
        for warm in {case.warm, max(0, case.warm - 1)}:
            yield replace(case, conversation=rest, warm=warm)


def _break(old: Prompt, estimate: TokenEstimate, new: Prompt, mark: int) -> Finding | None:
    at = first_change(old, new)
    if at is None or (kept := estimate.tokens(common_prefix_bytes(old, new, at))) >= mark:
        return None
    total = estimate.tokens(old.offsets[-1])
    return replace(
        explain(old, new, at, str),
        tokens_lost=total - kept,
        share_lost=1 - kept / total,
        mark_tokens=mark,
        before_mark=True,
    )


def _describe(case: _Case, messages: list[RawMessage], finding: Finding) -> str:
    lines = []
    for at, message in enumerate(messages):
        blocks = message_blocks(message)
        text = " ".join(block.text for block in blocks)
        role = blocks[0].role if blocks else ""
        lines.append(f"  [{at}] {role}, {len(as_text(message)):,} characters: {one_line(text, 60)}")
    if len(lines) > _SHOWN_MESSAGES:
        lines[_SHOWN_MESSAGES // 2 : -_SHOWN_MESSAGES // 2] = ["  …"]
    kept = "what it sent" if case.history == "sent" else "its raw history"
    start = f" Its first {case.warm} calls went out uncompressed." if case.warm else ""
    return "\n".join(
        [
            "The compressor changed what the provider had cached, before the mark.\n",
            f"{finding}\n",
            f"The smallest conversation found has {finding.call + 1} calls, and the app keeps {kept}.{start}",
            f"The last was compress(messages, {finding.mark_tokens}), with:",
            *lines,
        ]
    )


def check_compressor(
    compress: Callable[..., Any],
    *,
    api: str = "openai-chat",
    model: str | None = None,
    history: HistoryKind | None = None,
    count_tokens: Callable[[Sequence[Any]], int] = samples.count_tokens,
    conversations: st.SearchStrategy[list[RawMessage]] | None = None,
    max_turns: int = 30,
    max_examples: int = 40,
    seed: int = 0,
) -> None:
    """Fail if `compress(messages, mark_tokens)` ever changes what a simulated provider has cached.

    `history` says what the app passes on the next turn: what it `"sent"`, or its `"raw"` history. A
    function that takes `ledger` and `provider_id`, as `project` does, gets a ledger and both kinds.
    """
    if history not in (None, "sent", "raw"):
        raise ValueError(f"history must be 'sent' or 'raw', not {history!r}.")
    kinds: list[HistoryKind] = (
        [history] if history else ["sent", "raw"] if _takes_ledger(compress) else ["sent"]
    )
    if conversations is None:
        conversations = samples.conversations(api, min_turns=min(2, max_turns), max_turns=max_turns)
    cases = st.builds(_Case, conversations, st.sampled_from((0, 2, 3, 4, 6, 9)), st.sampled_from(kinds))
    breaks: list[CompressorBreak] = []
    seen = _Seen()

    def is_broken(case: _Case) -> bool:
        found = _run(case, compress, SimulatedProvider(api, model=model, count_tokens=count_tokens), seen)
        if found:
            breaks[:] = [found]  # the smallest example runs last
        return found is not None

    limits = settings(
        max_examples=max_examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
    )
    # Flaky means that a break did not recur. It is still reported.
    with suppress(NoSuchExample, Flaky), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Generating overly large repr")  # which is never shown
        case: _Case | None = find(cases, is_broken, settings=limits, random=random.Random(seed))
        while case:
            case = next(filter(is_broken, _with_fewer_turns(case)), None)
    if breaks:
        raise breaks[0]
    if not seen.mark:
        raise AssertionError(
            "Nothing to judge: the simulated provider never read from its cache. The conversations are too "
            "short, or the compressor keeps each prompt under the model's minimum or always changes it."
        )
    if not seen.change:
        raise AssertionError(
            "Nothing to judge: the compressor never changed a message. Lower its threshold for this test, "
            f"raise max_turns (now {max_turns}), or name the api whose messages it takes (now {api!r})."
        )
