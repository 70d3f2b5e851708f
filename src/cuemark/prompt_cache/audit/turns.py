"""A call, and the earlier calls that it is judged against."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from cuemark.prompt_cache.blocks import Block
from cuemark.prompt_cache.prompts import Prompt
from cuemark.providers.calls import Call


@dataclass(eq=False, repr=False)
class Turn:
    """`position` counts only the calls that carry a prompt, and `index` counts all."""

    position: int
    index: int
    call: Call
    sent: Prompt
    prompt: Prompt  # `sent`, with what the server holds put in
    parent: Turn | None = None  # the call whose prompt this one should have extended
    is_separate: bool = False  # `parent` is of another conversation, and only their beginnings are alike
    is_tentative: bool = False  # `parent` stops counting if the two calls prove to be independent
    twin: Turn | None = None  # an earlier call with this head, whose stored prefix this one can read
    answer: frozenset[str] = frozenset()  # the clues to what the model said, once the response has ended
    children: list[Turn] = field(default_factory=list)
    is_continued: bool = False  # a later call has added to this history
    goes_on: bool = False  # and did so under the same head

    @cached_property
    def head(self) -> tuple[Block, ...]:
        """The settings, tools and system prompt."""
        return tuple(self.prompt.blocks[: self.prompt.head])

    @property
    def is_open(self) -> bool:
        """Whether the conversation still waits to be continued from here."""
        was_retried = bool(self.children) and not self.call.response.is_ok
        return not was_retried and not self.is_continued

    @property
    def previous(self) -> Turn | None:
        """The parent, unless later calls have shown that this call is independent of it."""
        if self.parent and self.is_tentative and (self.goes_on if self.is_separate else self.parent.goes_on):
            return None
        return self.parent
