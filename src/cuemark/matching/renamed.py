"""Reading the cassette that a test had under its former name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from cuemark.matching.keying import Keying
from cuemark.storage.file import CassetteFile
from cuemark.wire.messages import Recording

# Gives the likeliest of the orphaned cassettes that the function accepts.
FormerFileSearch = Callable[[Callable[[CassetteFile], bool]], Path | None]


def holding(find: FormerFileSearch, keying: Keying, key: str, used: dict[str, int]) -> Path | None:
    """The orphan with an answer to `key`, and if there is a choice, with all the calls so far too."""

    def keys_of(recording: Recording) -> set[str]:
        return {recording.key, (keying.stored(recording) or recording).key}

    def holds(file: CassetteFile, wanted: Counter[str]) -> bool:
        return wanted <= Counter(
            key for keys in file.derived(("keys", keying.rules), keys_of) for key in keys
        )

    due = Counter({key: used.get(key, 0) + 1})
    return find(lambda file: holds(file, due | Counter(used))) or find(lambda file: holds(file, due))
