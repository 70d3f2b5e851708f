"""What a Python child needs to join its parent's cassette."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from cuemark.errors import CassetteError, CassetteMiss

missed: list[CassetteMiss] = []  # the last miss of this child, if it has had one


@dataclass(frozen=True, repr=False)
class Ticket:
    port: int  # of the parent's link
    password: str
    token: str = ""  # with none, it is for a job that comes from outside any cassette
    proxy: str = ""  # for its C and Rust code
    report: str = ""  # the file in which to say that it could not join
    # These two are for a child that gets no environment from us.
    roots: str = ""
    keys: Mapping[str, str] | None = None  # the providers' keys, as it is to see them

    def below(self, sender: str) -> Ticket:
        """For a part of this work."""
        return replace(self, token=self.token and self.token + sender)

    def use(self) -> None:
        import_module("cuemark.clients.children.join").join(
            self
        )  # which installs the hooks, and so is above them

    def use_in_a_fork(self) -> None:
        import_module("cuemark.clients.children.join").join_as_a_fork(self)


@dataclass(frozen=True)
class Job:
    """A function for a process pool, whose worker may have been started in another cassette or in none."""

    ticket: Ticket
    function: Callable[..., Any]

    def numbered(self, number: int) -> Job:
        return replace(self, ticket=self.ticket.below(f".{number}"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        missed.clear()
        try:
            self.ticket.use()
            return self.function(*args, **kwargs)
        except (Exception, CassetteMiss):
            if missed:  # an SDK's error for a 400 cannot be unpickled, and a `Pool` then waits for ever
                raise CassetteError(str(missed[0])) from None
            raise


@dataclass(frozen=True)
class OnArrival:
    """Goes with a `Process` to the new interpreter."""

    ticket: Ticket

    def __reduce__(self) -> tuple[Any, ...]:
        return Ticket.use, (self.ticket,)
