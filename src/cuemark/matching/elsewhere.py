"""Matching a call whose text holds, by chance, the project's folder on one of the two machines.

A project in `/app` cannot tell its own folder from a prompt that speaks of `/app`.
"""

from __future__ import annotations

from dataclasses import replace

from cuemark.masking import folders
from cuemark.matching.recordings import Candidate
from cuemark.matching.sources import Found, Query


def _note(candidate: Candidate) -> str | None:
    return candidate.keyed.request.headers.get(folders.HEADER)


def _recorded_roots(query: Query) -> list[str]:
    recordings, key = query.recordings, query.keyed.key
    if not recordings.is_in_file(key):
        return []
    notes = recordings.labels(recordings.store_for(key), _note)
    return sorted({root for note in notes if (root := folders.noted(note).get(folders.ROOT))})


def with_other_folders(query: Query) -> Found | None:
    """Reads the request as the machines that recorded would have."""
    recordings, sent = query.recordings, query.keyed
    keying, root = recordings.keying, recordings.keying.root
    choices = [[root, other] for other in _recorded_roots(query) if other != root]
    if folders.ROOT in sent.folders and not recordings.is_in_file(sent.key):
        choices.append([])
    request = replace(
        sent.request, headers={n: v for n, v in sent.request.headers.items() if n != folders.HEADER}
    )
    for roots in choices:
        known = folders.of_this_run(*roots)
        key = keying.keyed(request, sent.endpoint, sent.tenant, recordings.options.volatile, known).key
        if key != sent.key and (found := query.take(query.due(key), key, sent)):
            return found
    return None
