"""A proxy on a cassette, with a loopback server as its `openai` upstream."""

import http.client
import json
from contextlib import closing, contextmanager

from scripted import chat

from cuemark import CassetteServer

CHAT = "/openai/chat/completions"


@contextmanager
def serving(use, upstream):
    with use as cassette, CassetteServer(cassette) as proxy:
        proxy.forward("openai", f"{upstream.url}/v1")
        yield proxy


@contextmanager
def opened(port, body=None, *, target=CHAT, method="POST", headers=None):
    """A response whose body is still to be read."""
    body = body if isinstance(body, bytes) else json.dumps(body or chat()).encode()
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        headers = {"content-type": "application/json", **(headers or {})}
        connection.request(method, target, body if method == "POST" else None, headers)
        with connection.getresponse() as response:
            yield response


def ask(port, body=None, **request):
    with opened(port, body, **request) as response:
        response.body = response.read()
        return response
