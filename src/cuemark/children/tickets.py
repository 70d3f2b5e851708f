"""What a Python child needs to join its parent's cassette."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from cuemark.errors import CassetteError, CassetteMiss


@dataclass(frozen=True, repr=False)
class Ticket:
    port: int  # of the parent's link
    password: str
    token: str

    def below(self, sender: str) -> Ticket:
        """For a part of this work."""
        return replace(self, token=self.token + sender)

    def use(self) -> None:
        import_module("cuemark.child").join(self)  # which installs the hooks, and so is above them


@dataclass(frozen=True)
class Job:
    """A function for a process pool, whose worker may have been started in another cassette or in none."""

    ticket: Ticket
    function: Callable[..., Any]

    def numbered(self, number: int) -> Job:
        return replace(self, ticket=self.ticket.below(f".{number}"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.ticket.use()
        try:
            return self.function(*args, **kwargs)
        except CassetteMiss as miss:  # it would end the worker, and the pool would wait for ever
            raise CassetteError(str(miss)) from None


@dataclass(frozen=True)
class OnArrival:
    """Goes with a `Process` to the new interpreter."""

    ticket: Ticket

    def __reduce__(self) -> tuple[Any, ...]:
        return Ticket.use, (self.ticket,)
