"""What calls used and cost. Every assertion, command and page takes these figures from here.

- Each attempt to run a model is a call, also one that failed. One that was refused, or that never
  reached the server, used nothing.
- An answer is paid for once, however often it is fetched.
- Each item of a batch is a call, at the price for batches.
- A cache count that an answer leaves out is 0. Gemini, for one, never writes a zero.
- A call that the test set aside is in no figure.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cuemark.llm.answers.failures import failure_of
from cuemark.llm.batches import items_of
from cuemark.llm.calls import PENDING, Call, fetched_id
from cuemark.llm.conversation.values import Stop, Usage
from cuemark.llm.generations import answer_of
from cuemark.llm.llm_calls import CallKind


@dataclass(eq=False)
class Charge:
    """One run of a model.

    `asked` is the index of the call that started it, or None if that is not among the calls. `call`, at
    `index`, has the counts. In background mode that is a later call, which fetched the answer. The items
    of a batch share the index of the call that fetched their results.
    """

    asked: int | None
    index: int
    call: Call
    item: str | None = None  # its name in a batch

    @property
    def is_unfetched(self) -> bool:
        """It is an item of a batch, and no call has fetched its result."""
        return self.item is not None and self.call.response is PENDING

    @property
    def is_free(self) -> bool:
        return self.call.status >= 300 or self.call.ending == "unreachable"

    @property
    def is_cut_short(self) -> bool:
        """It is paid for, but its counts may not be the last."""
        return self.item is None and (self.call.ending != "complete" or failure_of(self.call) is not None)

    @property
    def is_pending(self) -> bool:
        """The provider is still at work, and no call has fetched the answer."""
        return answer_of(self.call).stop is Stop.PENDING

    @property
    def usage(self) -> Usage:
        return Usage() if self.is_free else self.call.usage

    @cached_property
    def usd(self) -> float | None:
        return None if self.is_free else self.call.cost

    @property
    def lacks_a_price(self) -> bool:
        """Whether a real and whole answer is missing from the sum of dollars."""
        return self.usd is None and not (self.is_free or self.call.scripted or self.is_cut_short)


def is_counted(call: Call) -> bool:
    """Whether budgets, totals and the prompt cache's checks take it in."""
    return not call.aside


def with_aside(calls: Iterable[Call]) -> list[Call]:
    """For what is about every call, such as a transcript or the price of recording again."""
    return [call if is_counted(call) else replace(call, aside=False) for call in calls]


def charges_of(calls: Sequence[Call]) -> list[Charge]:
    charges: list[Charge] = []
    by_answer: dict[str | None, Charge] = {}
    has_fetches = any(map(fetched_id, calls))  # reading every answer's id is slow
    for index, call in enumerate(calls):
        kind = CallKind.of(call)
        if kind is CallKind.MODEL:
            charges.append(Charge(index, index, call))
            if has_fetches:
                by_answer[answer_of(call).id] = charges[-1]
        elif kind is CallKind.FETCH and call.response.is_ok:
            if (charge := by_answer.get(id := fetched_id(call))) is None:
                by_answer[id] = Charge(None, index, call)
                charges.append(by_answer[id])
            elif charge.is_pending or not charge.usage.input_tokens:
                charge.index, charge.call = index, call
    for index, name, call, is_asked in items_of(calls):
        charges.append(Charge(index if is_asked else None, index, call, name))
    return [one for one in charges if is_counted(calls[one.index if one.asked is None else one.asked])]


def dollars(amounts: Iterable[float | None]) -> float | None:
    """The sum of the amounts that are known, if any is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


@dataclass(frozen=True, slots=True)
class HitRate:
    """The share of the prompts' tokens that came from the cache. Embeddings have no prompt."""

    read_tokens: int = 0
    rated_tokens: int = 0
    has_counts: bool = False  # if no answer has a cache count, the provider may just not tell

    def __add__(self, other: HitRate) -> HitRate:
        return HitRate(
            self.read_tokens + other.read_tokens,
            self.rated_tokens + other.rated_tokens,
            self.has_counts or other.has_counts,
        )

    @property
    def share(self) -> float | None:
        return self.read_tokens / self.rated_tokens if self.has_counts and self.rated_tokens else None

    @property
    def percent(self) -> int | None:
        """Rounded down, so that `assert_hit_rate` passes with the figure that is shown."""
        return None if self.share is None else 100 * self.read_tokens // self.rated_tokens


class Totals:
    """The figures of some cassettes, each given as its calls. Prices are loaded only if asked for."""

    def __init__(self, *cassettes: Sequence[Call]) -> None:
        self.charges = [charge for calls in cassettes for charge in charges_of(calls)]
        self.calls = sum(is_counted(call) for calls in cassettes for call in calls)  # of any kind
        self.llm_calls = sum(charge.asked is not None for charge in self.charges)
        self.accepted_calls = sum(call.accepted for calls in cassettes for call in calls)
        usages = [charge.usage for charge in self.charges]
        self.input_tokens = sum(usage.input_tokens or 0 for usage in usages)
        self.output_tokens = sum(usage.output_tokens or 0 for usage in usages)
        self.cache_read = sum(usage.cache_read or 0 for usage in usages)
        self.cache_write = sum(usage.cache_write or 0 for usage in usages)

    @property
    def usd(self) -> float | None:
        """Of the calls that have a price, or None if none has."""
        return dollars(charge.usd for charge in self.charges)

    @property
    def unpriced_calls(self) -> int:
        return sum(charge.lacks_a_price for charge in self.charges)

    def hit_rate(self, prompts: Mapping[int, int | None]) -> HitRate:
        """`prompts` has each call that sent one, by index, with the most that it can have read, if known."""
        rate = HitRate()
        for charge in self.charges:
            if charge.asked is not None and charge.asked in prompts:
                usage, most = charge.usage, prompts[charge.asked]
                read = min(usage.cache_read or 0, most) if most is not None else usage.cache_read or 0
                rate += HitRate(read, usage.input_tokens or 0, usage.cache_read is not None)
        return rate
