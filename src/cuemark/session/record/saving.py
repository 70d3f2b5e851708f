"""What a recording run leaves in its cassette, and in the journal.

- A good answer goes to the journal as it arrives, and leaves it once the cassette has it.
- A run that failed, or whose saving would lose something (see `save_checks`), does not change the cassette.
- A recording is dropped only if the test has shown that it does without it. A test that made no call has
  not, nor has one that xfailed, or that may have taken the answer from the app's own cache. Only `all` drops
  the recording of a request that a script answered.
- `compare` objects to every save, and a test that fails under it does not count against its answers.
- A failure that the cassette must not get leaves the journal too, so that the next run asks again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from cuemark import real_clock
from cuemark.errors import CassetteError
from cuemark.llm import llm_calls
from cuemark.llm.answers.failures import Failure, failure_of
from cuemark.llm.calls import Call
from cuemark.matching.config import run
from cuemark.matching.recordings import Recordings
from cuemark.session.record import unchanged
from cuemark.session.record.answered import AnsweredCall, Outcome, Verdict, without_retried_attempts
from cuemark.session.record.dropping import Dropped
from cuemark.session.record.expected_breaks import excuses_for
from cuemark.session.record.save_checks import objection, unwanted_failures
from cuemark.storage import journal
from cuemark.storage.base import Kept, kind_of, slot
from cuemark.storage.caches import storable
from cuemark.storage.file_view import FileView
from cuemark.wire.messages import Excuse, Recording


@dataclass(kw_only=True)
class Save:
    """A change to a cassette that has not been made yet. It must not be if there is an `objection`."""

    path: Path
    outcome: Outcome
    objection: str
    is_overwriting: bool  # it takes the place of answers that would still replay
    live: int
    dropped: int
    write: Callable[[], None] | None  # None in a process that cannot reach the store
    journal: Path
    spent: set[str]  # what the journal need not hold afterwards
    journalled: int = 0
    is_accepting: bool = False
    is_comparing: bool = False
    write_changes: Callable[[], None] | None = None  # as `write`, but unchanged calls stay; see `unchanged`
    keep_dropped: Callable[[], None] | None = None
    new_ids: set[str] = field(default_factory=set)
    new_words: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)  # for the summary, once it is saved

    def commit(self) -> None:
        shared = run.current()
        if self.write and self.write_changes and not self.new_ids & shared.new_words:
            self.write_changes()
            write_once = cache(self.write)
            for word in self.new_ids:
                shared.unsaved_ids.setdefault(word, []).append(write_once)
        elif self.write:
            self.write()
        for word in self.new_words:
            for write in shared.unsaved_ids.pop(word, ()):
                write()
        self.outcome.notes += self.notes
        self.outcome.recorded = self.live
        self.outcome.reused_and_saved = self.outcome.reused
        self.outcome.unused -= self.dropped
        if self.keep_dropped:
            self.keep_dropped()
        if self.spent:
            journal.rewrite(self.journal, self.spent)

    def give_up(self, reason: str) -> None:
        self.outcome.unsaved = self.live
        if (self.live or self.outcome.reused or self.is_accepting) and not self.is_comparing:
            kept = f" {self.journalled} good response(s) are kept for the next `missing` run."
            self.outcome.not_saved = f"{reason}.{kept if self.journalled else ''}"


def _commit_to_file(
    path: Path, test: str, merges: bool, kept: Sequence[Kept], dropped: Sequence[Recording]
) -> None:
    FileView(path, test=test, resolves=True, merges=merges).commit(kept, dropped)


def _is_worth_keeping(use: AnsweredCall) -> bool:
    """An ordinary page is kept whatever it says, since the prompts that follow may quote it."""
    call = use.call
    if (use.recorder and use.recorder.abandoned) or not 0 < call.status < 400:
        return False
    if llm_calls.has_model_content(call.request, call.endpoint):
        return failure_of(call) is None
    return call.ending in ("complete", "closed")


class Saver:
    """A recorder's lock is taken before the cassette's, never after."""

    def __init__(self, recordings: Recordings, outcome: Outcome, *, is_block: bool) -> None:
        self._recordings, self._outcome = recordings, outcome
        self._lock = recordings.lock
        self._is_block = is_block
        self._is_comparing = recordings.options.record == "compare"
        self._journal = self._recordings.unsaved  # read now, and not later on an event loop
        self._kept_aside = Dropped(self._recordings)
        self._senders = run.current().senders
        self._uses: list[AnsweredCall] = []
        self.scripted: list[Call] = []
        # For each token that was granted, which is not stored, the refusal that it outdates.
        self.granted: list[Recording | None] = []
        self._dropped: list[Recording] = []
        self._unwanted: set[str | None] = set()  # the keys of failures that must not be saved
        self.verdict: Verdict = "stopped"
        self._stays: dict[Recording, Recording] = {}
        self._excuses: Mapping[Recording, Excuse] = {}

    def arrived(self, use: AnsweredCall) -> None:
        # What fails here, such as the user's `redact` function, fails again on saving and is reported there.
        with suppress(Exception):
            if use.keyed and _is_worth_keeping(use):
                with self._lock:
                    if use.is_forgotten:
                        return
                    [recording] = self._recordings.keying.recordings([(use.call, use.keyed)])
                    self._journal.supersede(use.keyed.key)
                    # A conversation repeats itself in each request, and the call that gets the answer has it.
                    is_needed = use.keyed.volatile_values or recording.response.turn
                    source = recording.source if is_needed else None
                    use.journalled = self._journal.add(replace(recording, source=source, key=use.keyed.key))
                self._write_journal()

    def _write_journal(self) -> None:
        with self._lock.released():
            self._journal.write()

    def forget(self, use: AnsweredCall) -> None:
        use.is_forgotten = True
        if use.journalled:
            self._journal.remove(use.journalled)
            self._write_journal()

    def share(self, uses: Sequence[AnsweredCall]) -> None:
        """Let the rest of the run know of the answers so far."""
        with self._lock.released():
            self._journal.flush()
        for use in uses:
            self._senders.setdefault(use.call.key or "", set()).add(
                (self._recordings.path, self._recordings.test)
            )

    def prepare(
        self,
        calls: Sequence[Call],
        uses: Sequence[AnsweredCall],
        verdict: Verdict,
        expected: Mapping[Call, str],
    ) -> Save:
        """All recorders have ended."""
        recordings, outcome = self._recordings, self._outcome
        self.share(uses)
        self._uses = uses = without_retried_attempts(uses)
        live = [(use, use.keyed) for use in uses if use.recorder and use.keyed]
        made = recordings.keying.recordings([(use.call, keyed) for use, keyed in live]) if live else []
        for (use, _), recording in zip(live, made, strict=True):
            use.recording = recording
        self._scrub_again([use for use in uses if not use.recorder])
        reused = [use.recording for use in uses if use.origin == "unsaved" and use.recording]
        outcome.reused = sum(not recordings.is_of_this_run(recording) for recording in reused)

        self.verdict, self._excuses = verdict, excuses_for(calls, uses, expected, recordings)
        is_passed = verdict in ("passed", "xfailed")
        self._dropped = dropped = self._to_drop(verdict) if is_passed else []
        unwanted = (
            list(unwanted_failures(uses, dropped, recordings, verdict))
            if is_passed
            else self._unwanted_later()
        )
        self._unwanted = {call.key for call, _ in unwanted}
        spent = {use.journalled.id for use in uses if use.journalled}
        compared = self._compared() if is_passed else unchanged.Comparison()
        self._stays = stays = compared.stays
        run.current().new_words |= compared.new_words
        return Save(
            path=recordings.path,
            outcome=outcome,
            objection="it only compares"
            if self._is_comparing
            else objection(uses, unwanted, recordings, verdict),
            is_comparing=self._is_comparing,
            is_overwriting=self._is_overwriting(),
            live=len(live),
            is_accepting=any(use.origin == "accepted" for use in uses),
            dropped=len(dropped),
            write=partial(recordings.save, *self._change({})),
            write_changes=partial(recordings.save, *self._change(stays)) if stays else None,
            keep_dropped=self._kept_aside.change(uses, dropped),
            new_ids=compared.new_ids,
            new_words=compared.new_words,
            notes=self._conflict_notes(),
            journal=self._journal.path,
            spent=self._journal.ids if spent and not self._is_block else spent,
        )

    def _compared(self) -> unchanged.Comparison:
        is_all = self._recordings.options.record == "all"
        if not is_all and not run.current().unsaved_ids:
            return unchanged.Comparison()
        new = [use.recording for use in self._uses if use.is_new and use.recording]
        return unchanged.compare(new, self._dropped if is_all else [], self._recordings)

    def _conflict_notes(self) -> list[str]:
        recordings = self._recordings
        disputed = recordings.file and recordings.file.disputed
        if not disputed or not (others := sorted(disputed - {recordings.test})):
            return []
        return [
            f"{recordings.path.name} had merge conflicts in other tests' calls, which are now gone. "
            f"Record these tests too, unless this run did: {', '.join(others)}"
        ]

    def _unwanted_later(self) -> list[tuple[Call, Failure]]:
        """The failures in the journal that a run which passes with them could not save."""
        if not any(use.journalled and failure_of(use.call) for use in self._uses):
            return []
        with suppress(CassetteError):  # a store is down, and the next run will judge them
            return list(unwanted_failures(self._uses, self._to_drop("passed"), self._recordings, "passed"))
        return []

    def _scrub_again(self, replayed: Sequence[AnsweredCall]) -> None:
        """The calls after an answer from the journal may show that a value in it is secret."""
        keying = self._recordings.keying
        for use in replayed:
            use.journalled = self._journal.served_as(use.recording)
            if use.journalled and (old := use.recording) and (keyed := keying.stored(old)):
                [new] = keying.recordings(
                    [(replace(use.call, response=old.response), replace(keyed, key=old.key))]
                )
                use.recording = new

    def save(self, save: Save) -> None:
        if save.objection:
            self.postpone(save)
            return save.give_up(save.objection)
        try:
            save.commit()
        except CassetteError:
            self.postpone(save)
            raise

    def discard(self) -> None:
        """For a cassette that nothing turned out to need."""
        if self._journal.flush() and self._journal.ids:
            journal.rewrite(self._journal.path, self._journal.ids)

    def portable(self, save: Save) -> Save:
        """`save` in a form that can be pickled, for another process to commit."""
        recordings = self._recordings
        if any(store is not recordings.file for store in recordings.stores):
            reason = "an xdist worker cannot pass on a change to a `store`, so record it without -n"
            return replace(save, write=None, write_changes=None, objection=save.objection or reason)

        def writer(stays: Mapping[Recording, Recording]) -> Callable[[], None]:
            kept, dropped = self._change(stays)
            plain = {one: storable(one.key, one) for one in (*(one.recording for one in kept), *dropped)}
            kept = [one._replace(recording=plain[one.recording]) for one in kept]
            merges, gone = recordings.options.record == "accept", [plain[one] for one in dropped]
            return partial(_commit_to_file, recordings.path, recordings.test, merges, kept, gone)

        return replace(save, write=writer({}), write_changes=writer(self._stays) if self._stays else None)

    def postpone(self, save: Save) -> None:
        """Bring the journal up to date, for a save that is not made now and may never be.

        Later calls may have shown that a value in an answer is secret.
        """
        verdict = self.verdict
        changed, gone = {}, set()
        for use in self._uses:
            if not (answer := use.journalled) or not use.recording:
                continue
            # The next run looks for it before it knows those secrets, so the key stays.
            source = answer.recording.source and use.recording.source
            answer = replace(
                answer, recording=replace(use.recording, source=source, key=answer.recording.key)
            )
            if verdict == "failed" and not self._is_comparing:
                answer = self._journal.failed(answer, real_clock.wall())
            changed[answer.id] = answer
            # A test that did not get to its end may have left a stream that it meant to read on.
            is_cut_short = verdict in ("failed", "stopped") and use.call.ending != "complete"
            is_unwanted = use.call.key in self._unwanted and failure_of(use.call)
            if self._journal.is_spent(answer) or is_cut_short or is_unwanted:
                gone.add(answer.id)
                use.journalled = None
        if changed:
            journal.rewrite(self._journal.path, gone, changed)
        if self._journal.error and self._is_comparing:
            self._outcome.notes.append(f"The live answers could not be kept: {self._journal.error.strerror}.")
        if not self._journal.error:
            save.journalled = sum(bool(use.recorder and use.journalled) for use in self._uses)

    def _to_drop(self, verdict: Verdict) -> list[Recording]:
        recordings, options = self._recordings, self._recordings.options
        if not (self._uses or self.granted):
            return []
        used = {use.recording for use in self._uses}
        if self.scripted and options.record != "all" and (own := recordings.own()):
            covered = {recordings.keying.sent(call).key for call in self.scripted}
            used.update(old for old in own if old.key in covered)
        sent = {use.call.key for use in self._uses}
        outdated = {use.replaces for use in self._uses}.union(self.granted)
        if afresh := [old for old in outdated if old and old.context.accepted and not options.is_offline]:
            from cuemark.matching.sources.accepting import later_turns

            outdated.update(later_turns(afresh, recordings.own()))
        drops_unused = not self._is_block if options.drop_unused is None else options.drop_unused
        may_drop = not options.is_offline or bool(recordings.file and recordings.file.sides)
        drops = options.record == "all" or (drops_unused and verdict == "passed" and may_drop)

        def may_be_cached(old: Recording) -> bool:
            keys = {old.key, (recordings.keyed(old) or old).key}
            senders = {sender for key in keys for sender in self._senders.get(key, ())}
            return (
                not self._is_block
                and not keys & sent
                and bool(senders - {(recordings.path, recordings.test)})
            )

        return [
            old
            for old in recordings.own()
            if old not in used
            and (old in outdated or (drops and not recordings.is_of_this_run(old) and not may_be_cached(old)))
        ]

    def _is_overwriting(self) -> bool:
        recordings = self._recordings
        keys = {use.call.key or "" for use in self._uses if use.is_new}
        if recordings.options.record != "all" or not keys:
            return False
        return bool((file := recordings.file) and (file.own() or file.disputed is not None)) or any(
            not recordings.is_in_file(key) and recordings.store_for(key).peek([key]) for key in keys
        )

    def _change(self, stays: Mapping[Recording, Recording]) -> tuple[list[Kept], list[Recording]]:
        """What to hold and what to give up, if these stored calls stay in place of new ones."""
        kept = [one._replace(recording=stays.get(one.recording, one.recording)) for one in self.kept()]
        staying = set(stays.values())
        return kept, [old for old in self._dropped if old not in staying]

    def kept(self) -> list[Kept]:
        """Each recording with its slot. In a store that others share, a similar request gets none."""
        counts, kept = Counter[str](), []
        for use in self._uses:
            if (recording := use.recording) and (
                use.origin != "similar" or kind_of(self._recordings.store_for(recording.key).cache) == "file"
            ):
                counts[recording.key] += 1
                name = slot(recording.key, counts[recording.key])
                kept.append(
                    Kept(slot=name, recording=recording, is_new=use.is_new, excuse=self._excuses[recording])
                )
        return kept
