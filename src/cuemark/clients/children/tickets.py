"""What a Python child needs to join its parent's cassette."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cuemark.errors import CassetteMiss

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
