"""Matching imported gRPC calls, which name no host and may hold their messages as bytes."""

from __future__ import annotations

from base64 import b64decode
from dataclasses import replace

from cuemark.matching.query import Found, Query
from cuemark.wire import jsonio
from cuemark.wire.messages import Request
from cuemark.wire.protocols import grpc, protobuf


def _readable(body: bytes, kind: protobuf.MessageClass | None) -> bytes:
    document = jsonio.parse(body)
    if isinstance(messages := jsonio.dig(document, "@messages"), list):
        return grpc.joined(_readable(jsonio.dump(message), kind) for message in messages)
    data = jsonio.dig(document, protobuf.BYTES)
    return protobuf.to_json(b64decode(data), kind) if isinstance(data, str) else body


def find(query: Query) -> Found | None:
    """The metadata that the file kept counts. cassetter does not see what interceptors add."""
    recordings, sent, path = query.recordings, query.keyed, query.call.endpoint.path
    kind, keying = protobuf.class_named(query.steady.headers.get(grpc.TYPE, "")), recordings.keying

    def key(request: Request) -> str:
        return keying.keyed(request, sent.endpoint, sent.tenant, recordings.options.volatile).key

    for one in recordings.candidates(recordings.store_for(sent.key)):
        stored, keyed = one.keyed.request, one.keyed
        if (keyed.endpoint.host, keyed.endpoint.path, keyed.tenant) != (grpc.UNKNOWN_HOST, path, sent.tenant):
            continue
        if recording := query.due(keyed.key):
            kept = {name: value for name, value in sent.request.headers.items() if name in stored.headers}
            given = {name: value for name, value in stored.headers.items() if not name.startswith("cuemark-")}
            was = replace(sent.request, headers=given, body=_readable(stored.body, kind))
            if key(was) == key(replace(sent.request, headers=kept)):
                return query.take(recording, keyed.key, sent)
    return None
