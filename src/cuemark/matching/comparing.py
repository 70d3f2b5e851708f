"""How two requests differ in what counts."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from cuemark.llm.endpoints import Endpoint
from cuemark.llm.keys import keys
from cuemark.matching.config.options import Options
from cuemark.matching.keying import Keyed
from cuemark.wire.diff import Difference, differences
from cuemark.wire.messages import Request

# The places in a request whose text a person writes, or which hold more than one value.
PROMPT = re.compile(r"(content|text|input|prompt|system|instructions|query|body|endpoint)(\[\d+\])?$")


def describe(
    request: Request, endpoint: Endpoint, tenant: str, is_streamed: bool, key_headers: Collection[str] = ()
) -> dict[str, Any]:
    """All that the key is made of, as one document."""
    body = keys.keyed_body(endpoint, request.json)
    if body is None:
        body = request.body.decode(errors="backslashreplace")
    envelope = {
        "tenant": tenant,
        "provider": endpoint.provider,
        "host": endpoint.site,
        "method": request.method,
        "endpoint": endpoint.plain,
        "stream": is_streamed,
        "headers": keys.keyed_headers(endpoint, request.headers, key_headers),
    }
    return {"envelope": envelope, "body": body if isinstance(body, dict) else {"body": body}}


def described(keyed: Keyed, options: Options) -> dict[str, Any]:
    is_streamed = keyed.key.startswith(keys.STREAM)
    return describe(keyed.masked, keyed.endpoint, keyed.tenant, is_streamed, options.key_headers)


def differences_of(before: dict[str, Any], after: dict[str, Any]) -> Iterator[Difference]:
    return chain(*(differences(before[part], after[part]) for part in ("envelope", "body")))


def changes(recorded: Keyed, sent: Keyed, options: Options) -> Iterator[Difference]:
    return differences_of(described(recorded, options), described(sent, options))
