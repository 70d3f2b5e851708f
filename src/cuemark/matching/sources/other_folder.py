"""Matching a call that was recorded in another folder, whose path its prompt has as plain text.

A project in `/app` cannot tell its own folder from a prompt that speaks of `/app`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from cuemark.llm.keys import folders
from cuemark.matching.query import Lead, Query
from cuemark.matching.recordings import Candidate


def _note(candidate: Candidate) -> str | None:
    return candidate.keyed.request.headers.get(folders.HEADER)


def _recorded_roots(query: Query) -> list[str]:
    recordings, key = query.recordings, query.keyed.key
    if not recordings.is_in_file(key):
        return []
    notes = recordings.labels(recordings.store_for(key), _note)
    return sorted({root for note in notes if (root := folders.noted(note).get(folders.ROOT))})


def _key(query: Query, known: folders.Folders) -> str:
    sent = query.keyed
    headers = {name: value for name, value in sent.request.headers.items() if name != folders.HEADER}
    return query.recordings.keying.key_with(sent, replace(sent.request, headers=headers), known)


def with_other_folders(query: Query) -> Iterator[Lead]:
    """Reads the request as the machines that recorded would have."""
    recordings, sent = query.recordings, query.keyed
    root = recordings.keying.root
    choices = [[root, other] for other in _recorded_roots(query) if other != root]
    if folders.ROOT in sent.folders and not recordings.is_in_file(sent.key):
        choices.append([])
    for roots in choices:
        key = _key(query, folders.of_this_run(*roots))
        if key != sent.key:
            yield Lead(key, sent)
