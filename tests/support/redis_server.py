"""A real redis-server on a free loopback port, which keeps nothing on disk."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager

import needs


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(*, port=None, password=""):
    """Gives the port."""
    port = port or free_port()
    arguments = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", password]
    program = os.environ.get("CUEMARK_TEST_LINUX_REDIS")
    with _beside_wine([program, *arguments], port, password) if program else _as_a_child(arguments):
        yield port


@contextmanager
def _as_a_child(arguments):
    command = [needs.program("redis-server"), *arguments]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            assert any("Ready to accept" in line for line in process.stdout), "redis-server did not start"
            yield
        finally:
            process.kill()


def _wait_for(port, *, is_open):
    for _ in range(600):
        with socket.socket() as probe:
            if (probe.connect_ex(("127.0.0.1", port)) == 0) == is_open:
                return
        time.sleep(0.05)
    raise TimeoutError(f"redis-server did not {'start' if is_open else 'stop'}")


@contextmanager
def _beside_wine(command, port, password):
    """Redis has no build for Windows. Wine can start a Linux program, but can neither read nor end it."""
    subprocess.run(["start.exe", "/unix", *command, "--logfile", "/dev/null"], check=True)
    _wait_for(port, is_open=True)
    try:
        yield
    finally:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(f'AUTH "{password}"\r\nSHUTDOWN NOSAVE\r\n'.encode())
            _wait_for(port, is_open=False)
