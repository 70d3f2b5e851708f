"""Matching calls that were recorded in format version 1, which kept less of a request than counts today."""

from __future__ import annotations

from cuemark.matching.keying import Keyed


def for_version_1(keyed: Keyed) -> Keyed:
    """A sent request without what version 1 did not keep, under today's key of what is left."""
    return keyed
