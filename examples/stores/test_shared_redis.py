"""One process pays for an answer, and another replays it from Redis."""

import json
import subprocess
import sys
from pathlib import Path

APP = Path(__file__).with_name("ask_once.py")


def test_two_processes_share_one_redis(redis_url, cassette_server, cassette, tmp_path):
    """This test's own cassette plays the provider, so that the example runs offline."""

    def run(record):
        command = [sys.executable, APP, redis_url, record]
        return json.loads(subprocess.check_output(command, env=cassette_server.env, cwd=tmp_path))

    first, second = run("missing"), run("none")
    assert (first["replayed"], second["replayed"]) == (False, True)
    assert second["answer"] == first["answer"] and "Paris" in second["answer"]
    assert len(cassette.calls) == 1  # the provider was asked once
    assert not list(tmp_path.iterdir())
