"""Assertions about the prompt cache, over the requests that the app sent in this run."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NoReturn

from cuemark.llm.calls import Call
from cuemark.llm.conversation.prompts import shared
from cuemark.llm.totals import HitRate, Totals
from cuemark.prompt_cache.expected import Excused, Excuses, ExpectedBreak
from cuemark.prompt_cache.findings import CacheRow, Cause, Finding
from cuemark.prompt_cache.judging import Audit
from cuemark.prompt_cache.steps import Step
from cuemark.prompt_cache.waste.savings import may_be_unread
from cuemark.prompt_cache.waste.tally import AppSaving, InputBill, Waste, savings_of
from cuemark.prompt_cache.waste.wording import heading, total
from cuemark.wire.text import one_line

__tracebackhide__ = True

_SHOWN = 3
_SHARED_BYTES = 8  # any two texts may begin with the same word
_OF_AN_APP = ("unread-write", "long-lifetime")
_IF_DELIBERATE = "If that is deliberate: prompt_cache.expect_break(reason)"


class PromptCache:
    """The prompt cache as `calls` used it. The list may keep growing, and is read when asked about.

    `scrub` takes secrets out of the text that findings quote. `allow_breaks` names the kinds of finding that
    are accepted.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        *,
        scrub: Callable[[str], str] = str,
        allow_breaks: str | Iterable[str] = (),
    ) -> None:
        self._calls = calls
        self._audit = Audit(calls, scrub)
        self._excuses = Excuses(calls, allow_breaks)
        self._lock = threading.Lock()
        self._weighed: tuple[Step | None, list[Finding]] = None, []  # as they stood after that step

    def __repr__(self) -> str:
        return f"<PromptCache of {len(self._calls)} calls>"

    @property
    def rows(self) -> list[CacheRow]:
        """The conversation, mark and token counts of each call that carried a prompt."""
        writes = (one for one in self.findings if one.kind == "unread-write")  # no one step can know of it
        unread = Counter[tuple[int, int]]()
        for one in writes:
            unread[one.call, one.conversation] += one.tokens_lost
        return [step.row(unread[step.turn.index, step.conversation]) for step in self._steps()]

    @property
    def findings(self) -> list[Finding]:
        """Every finding, whoever caused it, in the order of the calls."""
        return self._excused().findings

    @property
    def breaks(self) -> list[Finding]:
        """The findings in which a request does not extend the one before it, less the expected ones."""
        return [finding for finding in self.findings if finding.is_break and finding.expected is None]

    @property
    def causes(self) -> list[Cause]:
        """The findings by cause, the dearest first, less the expected ones."""
        return savings_in(self)[0]

    @property
    def wasted_tokens(self) -> int:
        """The tokens that the app sent again and could have had read from the cache, or wrote in vain."""
        return sum(row.wasted_tokens for row in self.rows)

    def marks(self, provider: str | None = None) -> list[int]:
        """The mark of its conversation after each call."""
        return [step.mark for step in self._steps() if provider in (None, step.turn.generation.provider)]

    def expect_break(self, reason: str, *, call: int | None = None) -> ExpectedBreak:
        """Excuse one deliberate break: that of `call`, else the next one, else the last one so far."""
        return self._excuses.expect(reason, call)

    def assert_holds(self) -> None:
        """Fail on any cache problem: a break, a wrong cache marker, or writes that are wasted."""
        self._check("The prompt cache does not hold.", lambda _: True)
        self._with_sequels()

    def assert_progression(self, expected: Sequence[int] | None = None) -> None:
        """Fail if the mark never rises, or is not `expected`, or the app made a call read less than it."""
        steps = self._with_usage()
        marks = self.marks()
        if expected is not None and marks != list(expected):
            _fail(f"The marks are {marks}, not {list(expected)}.", self.findings)
        if expected is None and not any(marks):
            _fail(
                f"The mark never rose: no call read from the prompt cache.{_why_uncached(steps)}",
                self.findings,
            )
        reads = {step.turn.index: step for step in steps if not step.turn.generation.batch}
        self._check(
            "The app's own changes made calls read less from the cache than earlier ones did.",
            lambda finding: finding.call in reads and _fell_short(reads[finding.call], finding),
        )

    def assert_suffix_only(self) -> None:
        """Fail if anything before the mark was changed, dropped or reordered."""
        self._check("The app changed what the provider had cached.", lambda finding: finding.before_mark)
        steps = self._with_sequels()
        faced_a_mark = any(step.previous and step.previous.mark for step in steps)
        if not faced_a_mark and (self.breaks or not any(step.mark for step in steps)):
            why = _why_uncached(self._with_usage())
            _fail(
                f"Nothing to judge: the mark was 0 at every call, so nothing lay before it.{why}",
                self.findings,
            )

    def assert_prefix_stable(self) -> None:
        """Fail unless each request extends the one before it in its conversation."""
        verify_suite_setting(self)
        self._with_sequels()

    def assert_hit_rate(self, at_least: float) -> None:
        """Fail if under `at_least` (0 to 1) of all input tokens were read from the cache."""
        if not 0 <= at_least <= 1:
            raise ValueError(f"at_least is a share from 0 to 1, not {at_least!r}.")
        rate = hit_rate_of(self)
        if rate.share is None:
            self._with_usage()
            _fail("Nothing to judge: no response gave its input tokens.")
        if rate.share < at_least:
            found = f"{rate.share:.1%} ({rate.read_tokens:,} of {rate.rated_tokens:,} input tokens)"
            _fail(f"The prompt cache's hit rate is {found}, under {at_least:.1%}.", self.findings)

    def _steps(self) -> list[Step]:
        with self._lock:
            return self._audit.steps()

    def _with_prompts(self) -> list[Step]:
        return self._steps() or _fail("Nothing to judge: no call sent a prompt to an LLM.")

    def _with_usage(self) -> list[Step]:
        return [
            step for step in self._with_prompts() if step.turn.answer.usage.cache_read is not None
        ] or _fail(
            "Nothing to judge: no response said how many tokens were read from the cache. A Chat Completions "
            "stream says so only with stream_options={'include_usage': True}.",
            self.findings,
        )

    def _with_sequels(self) -> list[Step]:
        steps = self._with_prompts()
        has_read = any(step.usage.cache_read for step in steps[1:])
        if not has_read and not any(step.previous or step.resent >= _SHARED_BYTES for step in steps):
            _fail(f"Nothing to judge: {_why_unrelated(steps)}.")
        return steps

    def _excused(self) -> Excused:
        with self._lock:
            steps = self._audit.steps()
            if (latest := steps[-1] if steps else None) is not self._weighed[0]:
                self._weighed = latest, _weighed(self._audit.findings(), steps)
            return self._excuses.apply(self._weighed[1], steps)

    def _check(self, headline: str, counts: Callable[[Finding], bool]) -> None:
        findings, unmet, _ = self._excused()
        if faults := [f for f in findings if is_fault(f) and counts(f)]:
            kinds = {fault.kind for fault in faults}
            causes = [cause for cause in self.causes if cause.kind in kinds]
            _fail(f"{headline} {total(causes, bill_of(self))}".strip(), faults, _IF_DELIBERATE, causes)
        if unmet and self._steps():
            _fail(f"A break was expected ({unmet[0].reason}), but the prefix held.")


def is_fault(finding: Finding) -> bool:
    """Whether it is the app's doing, and was not expected."""
    return finding.app_fault and finding.expected is None


def _weighed(findings: list[Finding], steps: list[Step]) -> list[Finding]:
    """`findings`, with those that only an app's calls together can show, and less those that they refute."""
    if not (steps and steps[0].is_logged) and not any(map(may_be_unread, steps[:-1])):
        return findings
    waste = Waste()
    savings = [one for one in waste.add(savings_of(steps, in_dollars=False)) if one.saving.finding]
    standing = {one.saving.finding for one in savings if waste.stands(one)}
    refuted = {one.saving.finding for one in savings if one.saving.fix.kind == "missing-marker"} - standing
    added = [one for one in standing if one and one.kind in _OF_AN_APP]
    return sorted([*(one for one in findings if one not in refuted), *added], key=attrgetter("call", "kind"))


def savings_in(cache: PromptCache) -> tuple[list[Cause], list[AppSaving]]:
    """The causes, and the savings that they add up. Expected findings have no part in either."""
    findings = cache.findings
    kinds = {finding.kind for finding in findings if finding.expected is None}
    excused = {(finding.call, finding.kind) for finding in findings if finding.expected is not None}
    waste = Waste()
    savings = waste.add(
        one
        for one in (savings_of(cache._steps()) if kinds else ())
        if one.saving.fix.kind in kinds and (one.step.turn.index, one.saving.fix.kind) not in excused
    )
    return waste.causes, list(filter(waste.stands, savings))


def bill_of(cache: PromptCache) -> InputBill:
    bill = InputBill()
    for step in cache._steps():
        bill.add(step.turn.answer)
    return bill


def hit_rate_of(cache: PromptCache) -> HitRate:
    lost = {finding.call: finding.tokens_lost for finding in cache.breaks}
    prompts = {index: _most_readable(step, lost.get(index)) for index, step in steps_of(cache).items()}
    items = {step.turn.index: None for step in cache._steps() if step.turn.generation.batch}
    return Totals(cache._calls).hit_rate({**prompts, **items})


def verify_suite_setting(cache: PromptCache) -> None:
    """`assert_prefix_stable`, but silent when there is nothing to judge."""
    cache._check("The prompt's prefix is not stable.", lambda finding: finding.is_break)


def steps_of(cache: PromptCache) -> dict[int, Step]:
    """The calls that carried a prompt, by index. A function, so that it stays out of the user's view."""
    return {step.turn.index: step for step in cache._steps() if not step.turn.generation.batch}


def steps_by_place(cache: PromptCache) -> dict[tuple[int, int], Step]:
    """By a finding's call and conversation, since the items of a batch have one call."""
    return {(step.turn.index, step.conversation): step for step in cache._steps()}


def expected_in(cache: PromptCache) -> dict[int, str]:
    """The reasons given to `expect_break`, by the call that each excuses."""
    return cache._excused().reasons if cache._excuses.expected else {}


def _why_unrelated(steps: list[Step]) -> str:
    if len(steps) == 1:
        return "only one call sent a prompt"
    old, new = (step.turn for step in steps[-2:])
    path = one_line(new.prompt.path(shared(old.prompt.blocks, new.prompt.blocks)))
    return (
        f"none of the {len(steps)} prompts can read what an earlier one stored. "
        f"Calls {old.index} and {new.index} differ from {path} on"
    )


def _most_readable(step: Step, lost: int | None) -> int | None:
    """A replay has the recorded usage, which a request that now breaks the prefix could not have had."""
    if not lost or step.is_measured or not step.previous or not step.findings[0].before_mark:
        return None
    return max(0, step.previous.tokens(-1) - lost)


def _fell_short(step: Step, finding: Finding) -> bool:
    if finding.before_mark and not finding.estimated:  # whatever the recorded usage says
        return True
    mark = step.previous.confirmed if step.previous else 0
    most = _most_readable(step, finding.tokens_lost if finding.is_break else None)
    return (step.turn.answer.usage.cache_read or 0) < mark or (most is not None and most < mark)


def _why_uncached(steps: list[Step]) -> str:
    longest = max(steps, key=lambda step: step.turn.answer.usage.input_tokens or 0)
    rules, tokens = longest.turn.prompt.rules, longest.usage.input_tokens or 0
    if rules.markers_only and not any(step.turn.prompt.writes for step in steps):
        return " No request has a cache marker, and this model caches nothing without one."
    if tokens < rules.minimum_tokens:
        return (
            f" The longest prompt has {tokens:,} tokens, and the model's minimum is {rules.minimum_tokens:,}."
        )
    if (resent := max(step.estimate.tokens(step.resent) for step in steps)) < rules.minimum_tokens:
        return f" The calls share about {resent:,} tokens, and the minimum is {rules.minimum_tokens:,}."
    return ""


def _fail(
    headline: str, findings: Iterable[Finding] = (), advice: str = "", causes: Sequence[Cause] = ()
) -> NoReturn:
    """Each of `causes` is told by the first of `findings` that has its kind."""
    listed = sorted(findings, key=attrgetter("app_fault"), reverse=True)
    firsts = {finding.kind: finding for finding in reversed(listed)}
    told = [f"{heading(cause)}\n{firsts[cause.kind]}\nFix: {cause.fix}" for cause in causes]
    shown = (told or list(map(str, listed[:_SHOWN])))[:_SHOWN]
    more = (
        f"And {len(listed) - len(shown)} more in prompt_cache.findings." if len(listed) > len(shown) else ""
    )
    raise AssertionError("\n\n".join(filter(None, [headline, *shown, more, advice])))
