"""Reading a cassette of any format."""

from __future__ import annotations

from cuemark.errors import CassetteError

SUFFIXES = (".json", ".yaml", ".yml", ".har", ".json.gz", ".yaml.gz", ".yml.gz", ".har.gz")


class NotACassette(CassetteError):
    """A file is sound, but holds something else."""
