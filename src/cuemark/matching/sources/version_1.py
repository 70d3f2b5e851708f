"""Matching calls that were recorded in format version 1, which kept less of a request than counts today.

A file's calls are found by today's key of what they kept. Another store can only be asked for a key,
so it is asked for the one that version 1 gave the request.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cuemark.llm.keys import keys, version_1
from cuemark.matching.keying import Keyed
from cuemark.matching.query import Lead, Query
from cuemark.matching.recordings import Candidate
from cuemark.secrets import markers
from cuemark.wire.messages import Recording, Request


def for_version_1(keyed: Keyed) -> Keyed:
    """A sent request without what version 1 did not keep, under today's key of what is left."""
    kept = version_1.kept_headers(keyed.endpoint, keyed.request.headers, (*keyed.key_headers, "content-type"))
    if kept == keyed.request.headers:
        return keyed
    masked = replace(keyed.masked, headers={n: v for n, v in keyed.masked.headers.items() if n in kept})
    key = keys.key_of(masked, masked.json, keyed.endpoint, keyed.tenant, keyed.key_headers)
    return replace(keyed, request=replace(keyed.request, headers=kept), masked=masked, key=key)


def _without_fingerprints(request: Request) -> Request:
    bare = partial(markers.ANY.sub, markers.REDACTED)
    headers = {name: bare(value) for name, value in request.headers.items()}
    return Request(
        request.method, bare(request.url), headers, bare(request.body.decode("latin-1")).encode("latin-1")
    )


def _old_keys(query: Query) -> Iterator[str]:
    """Version 1 scrubbed other things than we do, so the request is keyed both as sent and as scrubbed."""
    options, sent = query.recordings.options, query.keyed
    scrubbed = _without_fingerprints(sent.request)
    # Today's key leaves out a few headers that counted then.
    counted = version_1.kept_headers(sent.endpoint, query.steady.headers, ())
    both = {**counted, **scrubbed.headers} | {n: v for n, v in counted.items() if n == "anthropic-beta"}
    for request in (query.steady, replace(scrubbed, headers=both)):
        if options.volatile:
            request = options.volatile.mask_for_version_1(request)
        endpoint = query.recordings.keying.at(sent.endpoint, request.url)
        yield version_1.key_of(request, endpoint, sent.tenant, options.key_headers)


def _keys(query: Query, reduced: Keyed) -> Iterator[str]:
    if query.recordings.is_in_file(reduced.key):
        yield reduced.key
        yield from _old_keys(query)
    else:
        yield from dict.fromkeys([*_old_keys(query), reduced.key])


def _format(candidate: Candidate) -> int:
    return candidate.recording.context.format


def _has_format(version: int, recording: Recording) -> bool:
    return recording.context.format == version


def recorded_by_version_1(query: Query) -> Iterator[Lead]:
    recordings, sent = query.recordings, query.keyed
    reduced = for_version_1(sent)
    in_file = recordings.is_in_file(sent.key)
    if in_file and 1 not in recordings.labels(recordings.store_for(sent.key), _format):
        return
    for key in _keys(query, reduced):
        store = recordings.store_for(key)
        if key == sent.key:  # an earlier source has looked there
            if in_file and store.get(key):
                return
        elif first := store.get(key):
            # A store that keeps only frames does not tell their version, so nothing may be left out for it.
            if first.context.format != 1 and (first.request or reduced.key != sent.key):
                continue
            yield Lead(key, sent, partial(_has_format, first.context.format))
            return
