"""Matching calls that were imported from a file which did not keep all that a key is made of.

Some recorders filter request headers, and some store JSON with its names sorted, which loses the
order of a schema's properties. An imported request says so in one header. A call then matches it
if it is the same once it has lost the same things. Cookies never count; all else that the file kept does.
"""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cuemark.errors import CassetteError
from cuemark.llm.keys import bad_logins, keys
from cuemark.llm.keys.volatile import Volatile
from cuemark.matching.query import Lead, Query
from cuemark.matching.recordings import Candidate
from cuemark.matching.sources.version_1 import for_version_1
from cuemark.wire import jsonio
from cuemark.wire.protocols import grpc

if TYPE_CHECKING:
    from cuemark.wire.protocols.protobuf import MessageClass

UNKNOWN = "cuemark-unknown"
HEADERS = "other-headers"
ORDER = "property-order"
ANSWER = "answer"  # an exported call had been accepted


@dataclass(frozen=True, slots=True)
class _ImportLoss:
    kept_headers: frozenset[str] | None  # None if all were kept
    is_sorted: bool
    is_version_1: bool


def _loss(one: Candidate) -> _ImportLoss | None:
    request, context = one.recording.request, one.recording.context
    unknown = request.headers.get(UNKNOWN, "") if request else ""
    if unknown or (context.format > 1 and context.credentials is None):  # a live call lists its credentials
        kept = frozenset(one.keyed.masked.headers) if HEADERS in unknown else None
        return _ImportLoss(kept, ORDER in unknown, context.format == 1)
    return None


def _loss_and_key(one: Candidate) -> tuple[_ImportLoss | None, str]:
    return _loss(one), one.keyed.key


def with_the_same_loss(query: Query) -> Iterator[Lead]:
    recordings, sent = query.recordings, query.keyed
    if not recordings.is_in_file(sent.key):
        return
    store = recordings.store_for(sent.key)
    for loss in recordings.labels(store, _loss):
        request = (for_version_1(sent) if loss.is_version_1 else sent).masked
        document = request.json
        kept = request.headers.keys() - {"cookie"} if loss.kept_headers is None else loss.kept_headers
        request = replace(request, headers={n: v for n, v in request.headers.items() if n in kept})
        if loss.is_sorted:
            document = jsonio.parse(jsonio.dump(document, sort=True))
        key = keys.key_of(request, document, sent.endpoint, sent.tenant, recordings.options.key_headers)
        if (loss, key) in recordings.labels(store, _loss_and_key):
            yield Lead(key, sent)
            return


def by_own_rules(query: Query) -> Iterator[Lead]:
    """Unlike a `volatile` rule, `ignored` holds for one call and leaves its answer as it is."""
    recordings, sent = query.recordings, query.keyed
    if not recordings.file or not any(context.ignored for context in recordings.file.contexts()):
        return

    without = recordings.keying.without
    for one in recordings.unused():
        try:
            rules = Volatile(one.recording.context.ignored)
        except (ValueError, re.error) as error:
            raise CassetteError(f"{recordings.path} has a bad rule in `ignored`: {error}") from None
        if rules.rules and without(rules, one.keyed).key == without(rules, sent).key:
            yield Lead(one.keyed.key, sent)
            return


def refused(query: Query) -> Iterator[Lead]:
    """An import does not say that its credential was bad, but a refusal does."""
    recordings, sent = query.recordings, query.keyed
    if bad_logins.HEADER not in sent.request.headers:
        return
    headers = {name: value for name, value in sent.request.headers.items() if name != bad_logins.HEADER}
    key = recordings.keying.key_with(sent, replace(sent.request, headers=headers))
    yield Lead(key, sent, lambda recording: bad_logins.is_refusal(recording.response))


def _readable(body: bytes, kind: MessageClass | None) -> bytes:
    from cuemark.wire.protocols import protobuf

    document = jsonio.parse(body)
    if isinstance(messages := jsonio.dig(document, "@messages"), list):
        return grpc.joined(_readable(jsonio.dump(message), kind) for message in messages)
    data = jsonio.dig(document, protobuf.BYTES)
    return protobuf.to_json(b64decode(data), kind) if isinstance(data, str) else body


def grpc_call(query: Query) -> Iterator[Lead]:
    """An imported gRPC call names no host, and may hold its messages as bytes.

    The metadata that the file kept counts. cassetter does not see what interceptors add.
    """
    if not grpc.is_call(query.steady):
        return
    from cuemark.wire.protocols import protobuf

    recordings, sent, path = query.recordings, query.keyed, query.call.endpoint.path
    kind, keying = protobuf.class_named(query.steady.headers.get(grpc.TYPE, "")), recordings.keying
    for one in recordings.candidates(recordings.store_for(sent.key)):
        stored, keyed = one.keyed.request, one.keyed
        if (keyed.endpoint.host, keyed.endpoint.path, keyed.tenant) != (grpc.UNKNOWN_HOST, path, sent.tenant):
            continue
        kept = {name: value for name, value in sent.request.headers.items() if name in stored.headers}
        given = {name: value for name, value in stored.headers.items() if not name.startswith("cuemark-")}
        was = replace(sent.request, headers=given, body=_readable(stored.body, kind))
        if keying.key_with(sent, was) == keying.key_with(sent, replace(sent.request, headers=kept)):
            yield Lead(keyed.key, sent)
