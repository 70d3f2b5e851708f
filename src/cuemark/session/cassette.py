"""What a test sees of its cassette."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from cuemark.errors import CassetteMiss
from cuemark.llm.calls import Call
from cuemark.matching.config.options import Options
from cuemark.session.call_log import CallLog
from cuemark.storage.base import Stats

if TYPE_CHECKING:
    from cuemark.llm.apis.common.base import Finish
    from cuemark.llm.conversation.values import ToolCall, Usage
    from cuemark.prompt_cache.assertions import PromptCache
    from cuemark.session.replay.faults import Fault


class Cassette:
    """An open cassette, from the `cassette` fixture or `use_cassette`, or a file that `load` has read.

    `calls` has each `Call` that this run sent, in order; for a loaded file, those that it holds. `misses`
    has each `CassetteMiss` that will fail the test. `path` is the file, and `options` are those in force.
    """

    def __init__(self, log: CallLog) -> None:
        self._log = log
        self.path: Path = log.path
        self.options: Options = log.options
        self.calls: list[Call] = log.calls
        self.misses: list[CassetteMiss] = log.misses

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cassette) and other._log is self._log

    def __hash__(self) -> int:
        return id(self._log)

    def __repr__(self) -> str:
        return f"<Cassette {self.path}, {len(self.calls)} calls>"

    @property
    def stats(self) -> Stats:
        """This run's hits and misses, with the size of the store."""
        return self._log.stats

    @property
    def prompt_cache(self) -> PromptCache:
        """Assertions on the prompt cache, over `calls`."""
        return self._log.prompt_cache

    def inject(self, fault: Fault) -> None:
        """Make a coming call fail in the way that `fault`, from `cuemark.faults`, describes."""
        self._log.inject(fault)

    def assert_budget(
        self,
        *,
        calls: int | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        usd: float | None = None,
        first_token_ms: float | None = None,
    ) -> None:
        """Raise `AssertionError` if the LLM calls so far are over a limit, or if their amount is unknown.

        Each limit is on the sum over the calls, except `first_token_ms`, which is on each call.
        """
        __tracebackhide__ = True
        from cuemark.session import budget

        limits = {
            "calls": calls,
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "usd": usd,
            "first_token_ms": first_token_ms,
        }
        if problems := budget.problems([*self.calls, *chain(*self._log.blocks)], limits):
            raise AssertionError(self._log.scrub(problems))

    def reply(
        self,
        text: object = "",
        *,
        tool_calls: Iterable[ToolCall] = (),
        reasoning: str | None = None,
        refusal: str | None = None,
        finish: Finish | None = None,
        usage: Usage | None = None,
        when: Callable[[Call], object] | None = None,
        times: int | None = 1,
    ) -> None:
        """Script the answer to the next LLM call, in the shape of whichever API it goes to.

        `text` is a string; or a dict, a list, a dataclass or a pydantic model, which comes as the structured
        output that the request asks for; or a function from the `Call` to one of those.

        `when` limits the reply to the calls that it accepts, and `times` is how many it answers; None is all
        of them. `finish` and `usage` are worked out unless given. A scripted call is neither sent nor stored,
        and a reply that is left over fails the test.
        """
        __tracebackhide__ = True
        from cuemark.session.replay.script import Reply

        self._log.reply(
            Reply(
                text=text,
                tool_calls=tool_calls,
                reasoning=reasoning,
                refusal=refusal,
                finish=finish,
                usage=usage,
                when=when,
                times=times,
            )
        )

    def reply_from(
        self,
        path: str | os.PathLike[str],
        *,
        conversation: str | int | Sequence[str | int] | None = None,
        until: int | None = None,
    ) -> None:
        """Script the answers of a log or a cassette, in order, as `reply` would. Their usage is simulated.

        `conversation` is as for `cuemark.load`. `until` is the last call to take, by the number that
        `cuemark check` gives it in that file. Calls that failed or have no answer are passed over.
        """
        __tracebackhide__ = True
        from cuemark.session.files.replies import replies_in

        for reply in replies_in(Path(path), conversation, until):
            self._log.reply(reply)

    def embed(self, function: Callable[[str], Iterable[float]] | None = None) -> None:
        """Answer every embedding call from here on. Those calls are neither sent nor stored.

        `function` gives the vector of a text. Without one, texts that share words are nearer.
        """
        __tracebackhide__ = True
        from cuemark.session.replay.embeddings import Embedder

        self._log.embed(Embedder(function))

    def aside(self) -> AbstractContextManager[None]:
        """A block whose calls, such as a judge's, stay out of budgets and prompt-cache checks."""
        return self._log.aside()


def log_of(cassette: Cassette) -> CallLog:
    return cassette._log
