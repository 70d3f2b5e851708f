"""Matching calls that were imported from a file which did not keep all that a key is made of.

Some recorders filter request headers, and some store JSON with its names sorted, which loses the
order of a schema's properties. An imported request says so in one header. A call then matches it
if it is the same once it has lost the same things. Everything that the file did keep still counts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from cuemark.matching.keying import Keyed
from cuemark.providers import keys
from cuemark.wire import jsonio
from cuemark.wire.messages import Recording

UNKNOWN = "cuemark-unknown"
HEADERS = "other-headers"
ORDER = "property-order"


class Imported:
    def __init__(self, candidates: Iterable[tuple[Recording, Keyed]], key_headers: Collection[str]) -> None:
        self._key_headers = key_headers
        # By the headers that were kept, if not all were, and by whether names were sorted.
        self._keys: dict[tuple[frozenset[str] | None, bool], set[str]] = {}
        for recording, keyed in candidates:
            if recording.request and (unknown := recording.request.headers.get(UNKNOWN)):
                kept = frozenset(keyed.masked.headers) if HEADERS in unknown else None
                self._keys.setdefault((kept, ORDER in unknown), set()).add(keyed.key)

    def key_for(self, sent: Keyed) -> str | None:
        """The key of the imported call that `sent` matches, if there is one."""
        for (kept, is_sorted), held in self._keys.items():
            request, document = sent.masked, sent.masked.json
            if kept is not None:
                request = replace(request, headers={n: v for n, v in request.headers.items() if n in kept})
            if is_sorted:
                document = jsonio.parse(jsonio.dump(document, sort=True))
            key = keys.key_of(request, document, sent.endpoint, sent.tenant, self._key_headers)
            if key in held:
                return key
        return None
