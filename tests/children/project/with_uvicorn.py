import socket
import subprocess
import sys

import httpx
import pytest


@pytest.fixture(scope="session")
def app_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = ["-m", "uvicorn", "servers:app", "--lifespan=off", f"--fd={listener.fileno()}"]
        with subprocess.Popen([sys.executable, *command], pass_fds=[listener.fileno()]) as child:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            child.terminate()


@pytest.mark.cassette
@pytest.mark.parametrize("word", ["one", "two", "three"])
def test_app(app_url, word):
    assert httpx.get(f"{app_url}/{word}", timeout=60).text == word.upper()
