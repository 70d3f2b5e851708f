"""Why a run that passed is not saved: it would put a failure where a good answer was.

The cause may be a wrong key or an outage. A failure is recorded where there is no
cassette yet, or in the place of the same failure.

Nor is a run saved in which `all` would replace only a part of what an xfailed test has recorded.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from cuemark.llm.answers.failures import Failure, failure_of
from cuemark.llm.calls import Call
from cuemark.matching.recordings import Recordings
from cuemark.session.record.answered import AnsweredCall, Verdict
from cuemark.wire import text
from cuemark.wire.messages import Recording


def _failure_in(recording: Recording, call: Call) -> Failure | None:
    """A store may hold no request. Then that of `call` is used."""
    own = (
        Call.of(recording)
        if recording.request
        else Call(None, call.endpoint, call.request, recording.response)
    )
    return failure_of(own)


def _unfixed(uses: Sequence[AnsweredCall], recordings: Recordings) -> list[tuple[Call, Failure]]:
    """For each request, the new failure that the app did not make up for by asking again."""
    by_key: dict[str, list[AnsweredCall]] = {}
    for use in uses:
        by_key.setdefault(use.call.key or "", []).append(use)
    found = []
    for key, attempts in by_key.items():
        failures = [
            (use.call, failure)
            for use in attempts
            if (use.recorder or use.journalled) and (failure := failure_of(use.call))
        ]
        if failures and (
            failures[-1][0] is attempts[-1].call
            or _good_answers(failures[-1][0], key, recordings) > len(attempts) - len(failures)
        ):
            found.append(failures[-1])
    return found


def _held(key: str, recordings: Recordings) -> list[Recording]:
    recordings.rekey()
    held = list(recordings.answers(key))
    if recordings.is_in_file(key):  # another test may have had another login
        own = set(recordings.own())
        return [recording for recording in held if recording in own]
    return held


def _good_answers(call: Call, key: str, recordings: Recordings) -> int:
    return sum(not _failure_in(old, call) for old in _held(key, recordings))


def unwanted_failures(
    uses: Sequence[AnsweredCall], dropped: Sequence[Recording], recordings: Recordings, verdict: Verdict
) -> Iterator[tuple[Call, Failure]]:
    """The failures, live or from the journal, that must not be saved while `dropped` is given up."""
    if not (unfixed := _unfixed(uses, recordings)):
        return
    has_cassette = bool(recordings.own())
    before = [(old, failure_of(Call.of(old))) for old in dropped]
    losing = {old.provider for old, failure in before if not failure}
    # A test of a failure keeps it when its request changes.
    expected = Counter(failure for failure, _ in {(failure, old.key) for old, failure in before if failure})
    for call, failure in unfixed:
        key = call.key or ""
        held = [_failure_in(old, call) for old in _held(key, recordings)]
        in_file = recordings.is_in_file(key)
        if failure in held or (not held and expected[failure] > 0):
            expected[failure] -= 1
            continue
        is_unwanted = failure.is_outage and (has_cassette or not in_file or verdict == "xfailed")
        if is_unwanted or None in held or call.provider in losing:
            yield call, failure


def _count_unreached(uses: Sequence[AnsweredCall], recordings: Recordings) -> int:
    """How many of the test's recorded calls it did not make in this run."""
    held = Counter((recordings.keyed(old) or old).key for old in recordings.own())
    return (held - Counter(use.keyed.key if use.keyed else use.call.key or "" for use in uses)).total()


def objection(
    uses: Sequence[AnsweredCall],
    unwanted: Sequence[tuple[Call, Failure]],
    recordings: Recordings,
    verdict: Verdict,
) -> str:
    """Empty if saving `uses` loses nothing."""
    if verdict not in ("passed", "xfailed"):
        return "the test did not pass"
    for use in uses:
        if use.recorder and use.recorder.abandoned:
            return f"{text.one_line(use.call.endpoint.path)}: {use.recorder.abandoned}"
    for call, failure in unwanted:
        can_force = verdict == "passed" and recordings.is_in_file(call.key or "")
        advice = ". To record that failure on purpose, delete the cassette first" if can_force else ""
        return f"a call to {text.one_line(call.provider)} {failure.what}{advice}"
    # The calls that it did not reach may quote the answers that `all` would replace.
    if (
        verdict == "xfailed"
        and recordings.options.record == "all"
        and (count := _count_unreached(uses, recordings))
    ):
        advice = "If it no longer needs them, delete its cassette and record again"
        return f"the test xfailed without making {count} of its recorded call(s). {advice}"
    return ""
