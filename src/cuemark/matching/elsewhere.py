"""Matching a call whose folders were read in another way when it was recorded.

A project in `/app` cannot tell its own folder from a prompt that speaks of `/app`. And in the keys of
cuemark 0.2, the path below a folder on Windows kept its backslashes.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import chain, islice

from cuemark.masking import folders, separators
from cuemark.matching.keying import Keyed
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


def _key(query: Query, known: folders.Folders) -> str:
    recordings, sent = query.recordings, query.keyed
    request = replace(
        sent.request, headers={n: v for n, v in sent.request.headers.items() if n != folders.HEADER}
    )
    return recordings.keying.keyed(
        request, sent.endpoint, sent.tenant, recordings.options.volatile, known
    ).key


def _is_of_windows(keyed: Keyed) -> bool:
    return any(map(separators.is_of_windows, keyed.folders.values()))


def _under_old_key(query: Query) -> Found | None:
    """An answer under its key of 0.2. A recording run saves it anew, so that repeats keep their order."""
    recordings, sent = query.recordings, query.keyed
    store = recordings.store_for(sent.key)
    if not sent.folders or store.get(sent.key):
        return None
    old_keys = [_key(query, folders.of_this_run(recordings.keying.root).old())]
    old_keys += [  # Linux cannot work out the key that Windows made
        one.recording.key
        for one in recordings.candidates(store)
        if one.keyed.key == sent.key and _is_of_windows(one.keyed) and one.recording.context.format != 1
    ]
    answers = chain.from_iterable(map(recordings.answers, dict.fromkeys(old_keys)))
    found = query.take(next(islice(answers, query.occurrence - 1, None), None), sent.key, sent)
    return found and replace(found, recording=replace(found.recording, key=sent.key), origin="unsaved")


def with_other_folders(query: Query) -> Found | None:
    """Reads the request as the machines that recorded would have."""
    recordings, sent = query.recordings, query.keyed
    root = recordings.keying.root
    choices = [[root, other] for other in _recorded_roots(query) if other != root]
    if folders.ROOT in sent.folders and not recordings.is_in_file(sent.key):
        choices.append([])
    for roots in choices:
        key = _key(query, folders.of_this_run(*roots))
        if key != sent.key and (found := query.take(query.due(key), key, sent)):
            return found
    return _under_old_key(query)
