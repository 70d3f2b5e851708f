"""A real redis-server on a free loopback port, which keeps nothing on disk."""

import socket
import subprocess
import tempfile
from contextlib import contextmanager

import needs


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(*arguments, port=None):
    """Gives the port."""
    port = port or free_port()
    command = [needs.program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([*command, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            assert any("Ready to accept" in line for line in process.stdout), "redis-server did not start"
            yield port
        finally:
            process.kill()
