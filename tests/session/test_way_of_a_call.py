"""A replayed call takes a way that a reader can follow."""

import sys
from pathlib import Path

import httpx
import pytest
from scripted import chat, completion, json_reply

import cuemark

PACKAGE = Path(cuemark.__file__).parent


def files_run_by(work):
    files = set()
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, event, _: files.add(frame.f_code.co_filename))
    try:
        result = work()
    finally:
        sys.setprofile(earlier)
    ours = (Path(name) for name in files if Path(name).is_relative_to(PACKAGE))
    return result, sorted(file.relative_to(PACKAGE).as_posix() for file in ours)


@pytest.mark.parametrize("number", [0, 1], ids=["first call", "later call"])
def test_a_replayed_call_runs_code_in_at_most_20_files(server, record, path, number):
    server.respond = lambda request: json_reply(completion("Paris"))

    def ask(client, at):
        return client.post(
            server.chat_url, json=chat(str(at)), headers={"authorization": "Bearer sk-test-0123456789"}
        )

    with httpx.Client() as client:
        with record():
            ask(client, 0), ask(client, 1)
        with cuemark.use_cassette(path):
            traced = [files_run_by(lambda at=at: ask(client, at)) for at in (0, 1)]
    response, files = traced[number]
    assert ("Paris" in response.text, len(server.requests)) == (True, 2)
    assert "session/session.py" in files
    assert len(files) <= 20, files
