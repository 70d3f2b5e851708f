"""Adding savings up into causes. Every assertion, command and page takes its waste from here.

An app is the conversations that begin with one head. Those whose head no other has count as one app for
each model and list of tools.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cuemark.llm.conversation.messages import Answer
from cuemark.llm.conversation.prompts import shared
from cuemark.llm.conversation.values import Rates
from cuemark.llm.totals import dollars
from cuemark.prompt_cache.findings import Cause, Finding
from cuemark.prompt_cache.steps import Step
from cuemark.prompt_cache.waste.savings import CallSavings, Fix, Saving

# In uncached tokens. A verdict must not depend on whether a price is known.
_USUAL_RATES = Rates(input=1, read=0.1, write=1.25, hour_write=2)
_MARGIN = 0.1  # of all that a trade moves, by which it must come out ahead
# How many unread writes show a habit. A prompt that is seen once may just be that of a rare job.
_UNREAD_CALLS, _UNREAD_HEADS = 2, 5


class _App(NamedTuple):
    model: Hashable
    head: int | None  # a hash, which holds from one part of a log to the next


class AppSaving(NamedTuple):
    app: _App
    step: Step
    saving: Saving
    is_priced: bool


def _apps(steps: Sequence[Step]) -> dict[Step, _App]:
    """By the first call of each conversation."""
    openers = [step for step in steps if step.opener == step.turn.position]
    heads = Counter(step.turn.stored_head for step in openers)
    hashes = {head: hash(tuple(block.data for block in head)) for head, seen in heads.items() if seen > 1}
    return {
        step: _App(
            (step.turn.generation.scope, step.turn.prompt.model, *step.turn.prompt.tool_names),
            hashes.get(step.turn.stored_head),
        )
        for step in openers
    }


def savings_of(steps: Sequence[Step], *, start: int = 0, in_dollars: bool = True) -> Iterator[AppSaving]:
    """Of the steps from `start` on."""
    apps = _apps(steps)
    firsts: dict[_App, Step] = {}
    common: dict[_App, int] = {}
    for step, app in apps.items():
        same = shared(firsts.setdefault(app, step).turn.prompt.blocks, step.turn.prompt.blocks)
        common[app] = min(same, common.get(app, same))
    for step in steps[start:]:
        if step.losses or step.turn.prompt.rules.markers_only:
            app, rates = apps[steps[step.opener]], step.turn.answer.rates if in_dollars else None
            for saving in CallSavings(step, common[app], rates or _USUAL_RATES):
                yield AppSaving(app, step, saving, rates is not None)


@dataclass(slots=True)
class _FixTotal:
    """One fix in one app."""

    calls: int = 0
    tokens: int = 0
    amount: float = 0
    moved: float = 0
    is_priced: bool = True
    is_logged: bool = False
    spared: int = 0  # findings that are only evidence
    example: Finding | None = None
    example_rank: tuple[bool, float, int] = (False, 0, 0)


def _is_worth_it(app: _App, fix: Fix, account: _FixTotal) -> bool:
    if not fix.is_trade or (fix.kind == "missing-marker" and not account.is_logged):
        return True  # a test is too short to weigh a marker by
    needed = 0 if fix.kind != "unread-write" else _UNREAD_HEADS if app.head is None else _UNREAD_CALLS
    return account.amount > _MARGIN * account.moved and account.calls + account.spared >= needed


class Waste:
    """A log is added in parts, and none of its calls is kept."""

    def __init__(self) -> None:
        self._accounts: dict[tuple[_App, Fix], _FixTotal] = defaultdict(_FixTotal)

    def add(
        self, savings: Iterable[AppSaving], quote: Callable[[Step, Finding], Finding] = lambda _, found: found
    ) -> list[AppSaving]:
        """`quote` prepares a finding to be an example. Returns the savings as they were counted."""
        savings = list(savings)
        lasts = {one.app: one.step for one in savings}
        examples, counted = {}, []
        for one in savings:
            app, step, saving, is_priced = one
            account = self._accounts[app, saving.fix]
            if saving.fix.kind == "unread-write" and not step.is_logged and step is lasts[app]:
                account.spared += saving.finding is not None  # the test ended before it could be read
                saving = Saving(saving.fix, 0, min(0, saving.amount))
                one = one._replace(saving=saving)
            account.calls += bool(saving.tokens or saving.finding) and not saving.is_second_part
            account.tokens += saving.tokens
            account.amount += saving.amount
            account.moved += abs(saving.amount)
            account.is_priced &= is_priced
            account.is_logged |= step.is_logged
            # Out of its log, an unread write shows only beside another call of its app.
            has_pair = saving.fix.kind == "unread-write" and step.is_logged and step.twin is not None
            rank = has_pair, saving.amount, saving.tokens
            if saving.finding and (not account.example or rank > account.example_rank):
                account.example, account.example_rank = saving.finding, rank
                examples[app, saving.fix] = step, saving.finding
            counted.append(one)
        for key, (step, finding) in examples.items():
            self._accounts[key].example = quote(step, finding)
        return counted

    def stands(self, one: AppSaving) -> bool:
        account = self._accounts[one.app, one.saving.fix]
        return account.example is not None and _is_worth_it(one.app, one.saving.fix, account)

    @property
    def causes(self) -> list[Cause]:
        return merged(
            Cause(
                kind=fix.kind,
                calls=account.calls,
                wasted_tokens=account.tokens,
                usd=max(0, account.amount) if account.is_priced else None,
                example=account.example,
                fix=fix.text,
            )
            for (app, fix), account in self._accounts.items()
            if account.example and _is_worth_it(app, fix, account)
        )


def _dearness(cause: Cause) -> tuple[float, int, int]:
    return cause.usd or 0, cause.wasted_tokens, cause.calls


def merged(causes: Iterable[Cause]) -> list[Cause]:
    """One for each kind and fix, the dearest first."""
    groups: dict[tuple[str, str], list[Cause]] = defaultdict(list)
    for cause in causes:
        groups[cause.kind, cause.fix].append(cause)
    sums = (
        replace(
            max(group, key=_dearness),
            calls=sum(cause.calls for cause in group),
            wasted_tokens=sum(cause.wasted_tokens for cause in group),
            usd=dollars(cause.usd for cause in group),
        )
        for group in groups.values()
    )
    return sorted(sums, key=_dearness, reverse=True)


@dataclass(slots=True)
class InputBill:
    """What prompts have cost, of which waste is a share."""

    tokens: int = 0
    read_tokens: int = 0
    written_tokens: int = 0
    usd: float | None = None
    unpriced_calls: int = 0

    def __add__(self, other: InputBill) -> InputBill:
        return InputBill(
            self.tokens + other.tokens,
            self.read_tokens + other.read_tokens,
            self.written_tokens + other.written_tokens,
            dollars([self.usd, other.usd]),
            self.unpriced_calls + other.unpriced_calls,
        )

    def add(self, answer: Answer) -> None:
        usage = answer.usage
        if not answer.is_ok or not usage.input_tokens:
            return
        self.tokens += usage.input_tokens
        self.read_tokens += usage.cache_read or 0
        self.written_tokens += usage.cache_write or 0
        if (rates := answer.rates) is None:
            self.unpriced_calls += 1
        else:
            self.usd = (self.usd or 0) + rates.of(usage, answer.hour_writes if usage.cache_write else None)
