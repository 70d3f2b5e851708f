"""Refuses any socket that would leave this machine. It is an audit hook, so no library can undo it.

The root conftest runs it, and puts this folder on PYTHONPATH so that child processes run it too.
"""

import sys


def _refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if host not in (None, "", "localhost", "::1") and not (host.startswith("127.") and host[-1].isdigit()):
        raise RuntimeError(f"Tests reach loopback only, not {host}")


sys.addaudithook(_refuse_the_network)
