"""The calls of a test or a file, whoever answered them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cuemark.errors import CassetteError, CassetteMiss
from cuemark.llm import llm_calls
from cuemark.llm.calls import Call
from cuemark.matching.config.options import Options
from cuemark.matching.config.run import current
from cuemark.matching.keying import Keying
from cuemark.matching.lock import CassetteLock
from cuemark.storage.base import Stats
from cuemark.wire.text import one_line

if TYPE_CHECKING:
    from cuemark.prompt_cache.assertions import PromptCache
    from cuemark.session.replay.embeddings import Embedder
    from cuemark.session.replay.faults import Fault
    from cuemark.session.replay.script import Reply


class MissedCall(NamedTuple):
    """The call is not on the miss itself, which travels between processes and must carry no credentials."""

    call: Call
    place: int  # how many calls came before it
    miss: CassetteMiss


class CallLog:
    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options = path, options
        self.calls: list[Call] = []
        self.blocks: list[list[Call]] = []  # the calls of each `use_cassette` block inside it
        self.misses: list[CassetteMiss] = []
        self.missed_calls: list[MissedCall] = []  # of the misses that a call caused
        self._misses_read = 0  # of `missed_calls`, for their secrets
        self.observers: list[Callable[[Call], None]] = []  # told of each call once its answer is known
        self._keying = Keying(options, self.calls, current().handed_out)
        self.lock = CassetteLock()
        self._prompt_cache: PromptCache | None = None

    @property
    def stats(self) -> Stats:
        return Stats(size=len(self.calls))

    def inject(self, fault: Fault) -> None:
        raise CassetteError("This cassette is not in use, so no call will meet the fault.")

    def reply(self, reply: Reply) -> None:
        raise CassetteError("This cassette is not in use, so no call will get the reply.")

    def embed(self, embedder: Embedder) -> None:
        raise CassetteError("This cassette is not in use, so no call will get the embeddings.")

    def aside(self) -> AbstractContextManager[None]:
        raise CassetteError("This cassette is not in use, so it has no calls to set aside.")

    def scrubber(self) -> Callable[[str], str]:
        """A function that takes out of a text the secrets of the calls so far."""
        with self.lock:
            redactor = self._keying.secrets.redactor_for_messages()
            for call, _, _ in self.missed_calls[self._misses_read :]:
                self._misses_read += 1
                redactor.learn_request(
                    call.request, llm=llm_calls.has_model_content(call.request, call.endpoint)
                )
            return redactor.text

    def learn_variables(self, variables: frozenset[tuple[str, str]]) -> None:
        """Those of a child process that hold credentials."""
        with self.lock:
            self._keying.secrets.of_children |= variables

    def scrub(self, message: str) -> str:
        """Every miss, note and line of a log passes here before anyone can see it."""
        try:
            return self.scrubber()(message)
        except Exception:  # the message may be about this very error, of a `redact` function or of a body
            return self._keying.secrets.known.hidden(message)

    def withdraw(self, call: Call) -> None:
        """`call` has turned out not to be one of this cassette's."""
        del self.calls[index := self.calls.index(call)]
        self._keying.secrets.rewind(index)

    def observe(self, call: Call) -> None:
        for observer in self.observers:
            observer(call)

    @property
    def prompt_cache(self) -> PromptCache:
        from cuemark.prompt_cache.assertions import PromptCache

        if self._prompt_cache is None:
            self._prompt_cache = PromptCache(
                self.calls, scrub=self.scrub, allow_breaks=self.options.allow_breaks
            )
        return self._prompt_cache

    def _expected_breaks(self) -> dict[Call, str]:
        """Every call with the reason that `expect_break` gave for it, if any. Empty if none has one."""
        if self._prompt_cache is None:
            return {}
        from cuemark.prompt_cache.assertions import expected_in

        given = expected_in(self._prompt_cache)
        reasons = {at: one_line(self.scrub(reason)) for at, reason in given.items()}
        return {call: reasons.get(at, "") for at, call in enumerate(self.calls)} if reasons else {}
