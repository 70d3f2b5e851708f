"""A scripted server behind TLS, and a port whose connections time out."""

import socket
import ssl
import sys
from contextlib import contextmanager

import pytest
import trustme
from scripted import Server


def tls_server(roots):
    """It writes its CA to the file `roots`."""
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.cert_pem.write_to_path(roots)
    ca.issue_cert("127.0.0.1", "127.1", "llm.example").configure_cert(context)
    return Server(context)


@contextmanager
def unanswered_url():
    if sys.platform != "linux":
        pytest.skip("only Linux ignores a connection for which a listener has no room")
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        yield f"http://127.0.0.1:{full.getsockname()[1]}/v1/chat/completions"
