"""Keeping what `missing` drops as unused, so that a request that comes back costs nothing.

An answer is forgotten once the cassette has it again or has a newer one. All are forgotten when the test
is recorded afresh: with `all`, or after its cassette was deleted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from cuemark.llm import credential_variables, llm_calls
from cuemark.llm.answers.failures import failure_of
from cuemark.llm.calls import Call
from cuemark.matching.recordings import Recordings
from cuemark.session.record.answered import AnsweredCall
from cuemark.storage import dropped
from cuemark.wire.messages import Recording


def _is_in_file(recording: Recording, recordings: Recordings) -> bool:
    """Version control may have brought it back."""
    held = recordings.file.answers(recording.key) if recordings.file else []
    same = recording.recorded_at, recording.response.body
    return any((one.recorded_at, one.response.body) == same for one in held)


class Dropped:
    def __init__(self, recordings: Recordings) -> None:
        self._recordings, self._path = recordings, dropped.path_beside(recordings.unsaved.path)
        self._held = dropped.read(self._path)
        self._is_afresh = recordings.options.record == "all" or not (
            recordings.file and recordings.file.exists
        )
        for answer in [] if self._is_afresh else self._held:
            if not _is_in_file(answer.recording, recordings):
                recordings.unsaved.offer(answer)

    def _lines(self, unused: Sequence[Recording]) -> Iterator[bytes]:
        """Good answers that depend on their request alone, without what is now known to be secret."""
        recordings = self._recordings
        for old in unused:
            if not (keyed := recordings.keyed(old)) or (recordings.file and recordings.file.expires(old)):
                continue
            is_bound = old.response.turn or (
                old.request and credential_variables.LOGIN in old.request.headers
            )
            if is_bound or old.context.accepted or old.context.format == 1 or failure_of(Call.of(old)):
                continue
            redactor = recordings.keying.secrets.redactor()
            is_llm = llm_calls.has_model_content(keyed.request, keyed.endpoint)
            source = redactor.rescrubbed(keyed.request) if keyed.volatile_values else None
            response = redactor.response(old.response, llm=is_llm)
            yield dropped.line(replace(old, key=keyed.key, source=source, response=response, excuses=()))

    def change(self, uses: Sequence[AnsweredCall], gone: Sequence[Recording]) -> Callable[[], None] | None:
        """What to do once the cassette is saved without `gone`. It can be pickled."""
        replaced = {use.replaces for use in uses}
        new = [] if self._is_afresh else list(self._lines([old for old in gone if old not in replaced]))
        served = {use.journalled.id for use in uses if use.journalled}
        asked = {use.call.key for use in uses if use.recorder}
        spent = {
            one.id
            for one in self._held
            if self._is_afresh
            or one.id in served
            or one.recording.key in asked
            or _is_in_file(one.recording, self._recordings)
        }
        return partial(dropped.update, self._path, new, spent) if new or spent else None
