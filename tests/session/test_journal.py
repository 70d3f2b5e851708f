"""The journal of paid answers, as `use_cassette` writes and reads it."""

import asyncio
import os
import sys
import threading
from contextlib import suppress

import httpx
import pytest
from scripted import DONE, chat, completion, delta, json_reply, sse_reply

import cuemark
from cuemark.session.cassette import log_of
from cuemark.storage import disk


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch, server):
    server.respond = lambda request: json_reply(completion(f"answer {len(server.requests)}"))
    monkeypatch.setenv("CUEMARK_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def journalled(cache):
    return b"".join(file.read_bytes() for file in cache.glob("journal/*.jsonl"))


@pytest.fixture
def interrupted(record, send, server):
    def run(*prompts, error=KeyboardInterrupt, **options):
        with suppress(error), record(**options) as cassette:
            for prompt in prompts:
                send(server.chat_url, chat(prompt))
            raise error
        return [call.text for call in cassette.calls]

    return run


def test_an_answer_is_on_disk_when_the_app_has_it(client, server, record, cache):
    with record():
        client.send(server.chat_url, chat())
        assert b"answer 1" in journalled(cache)
    assert journalled(cache) == b""


def test_each_answer_is_appended_for_the_user_alone(send, server, record, cache):
    with record():
        send(server.chat_url, chat("a"))
        [file] = cache.glob("journal/*")
        first, inode = file.read_bytes(), file.stat().st_ino
        send(server.chat_url, chat("b" * 10_000))
        assert file.read_bytes().startswith(first) and file.stat().st_ino == inode
        assert file.stat().st_size < 3 * len(first)
        if os.name != "nt":
            assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_an_event_loop_does_not_write_it(server, record, cache):
    writers, written = [], threading.Event()

    def watch(event, arguments):
        if event == "open" and str(arguments[0]).startswith(str(cache)) and arguments[2] & os.O_APPEND:
            writers.append(threading.get_ident())
            written.set()

    async def main():
        async with httpx.AsyncClient() as http:
            await http.post(server.chat_url, json=chat())

    sys.addaudithook(watch)
    with record():
        asyncio.run(main())
        assert written.wait(30)
    assert threading.get_ident() not in writers


def test_a_torn_line_costs_only_its_own_answer(interrupted, cache):
    interrupted("a", "b")
    [file] = cache.glob("journal/*")
    file.write_bytes(file.read_bytes()[:-20])
    assert interrupted("a", "b") == interrupted("a", "b") == ["answer 1", "answer 3"]


def test_two_open_cassettes_keep_each_others_answers(interrupted, record, send, server):
    with record():
        send(server.chat_url, chat("a"))
        interrupted("b")
    assert interrupted("a", "b") == ["answer 1", "answer 2"]


def test_a_newer_answer_takes_the_place_of_one_that_all_passed_over(interrupted):
    interrupted("a")
    interrupted("a", record="all")
    assert interrupted("a", "a") == ["answer 2", "answer 3"]


def test_a_secret_is_removed_even_if_a_later_call_gives_it_away(send, server, record, cache):
    known, later = "k3yKn0wn4tOnce9876543210", "l4t3rS3cr3tV4lu3987654321"
    server.reply(json_reply(completion(f"Use {known} or {later}")))
    with pytest.raises(ZeroDivisionError), record():
        send(server.chat_url, chat("a"), headers={"authorization": f"Bearer {known}"})
        assert b"Use " in journalled(cache) and known.encode() not in journalled(cache)
        send(server.chat_url, chat("b"), headers={"authorization": f"Bearer {later}"})
        raise ZeroDivisionError
    assert b"Use " in journalled(cache) and later.encode() not in journalled(cache)


def test_an_answer_from_it_reaches_the_cassette_without_a_secret_learned_later(send, server, record, path):
    secret = "l4t3rS3cr3tV4lu3987654321"
    server.reply(json_reply(completion(f"I will use {secret}"), headers={"x-request-id": "r1"}))
    with suppress(KeyboardInterrupt), record():
        send(server.chat_url, chat(f"Use {secret}"), headers={"x-request-id": "r1"})
        raise KeyboardInterrupt
    for block in (record(), cuemark.use_cassette(path)):
        with block:
            answer = send(server.chat_url, chat(f"Use {secret}"), headers={"x-request-id": "r2"})
            send(server.chat_url, chat("b"), headers={"authorization": f"Bearer {secret}"})
    assert secret not in path.read_text() and len(server.requests) == 2
    assert answer.headers["x-request-id"] == "r2"


def test_a_stream_that_a_failure_cut_short_is_asked_for_again(server, record, send):
    server.reply(sse_reply(delta("a"), 30), sse_reply(delta("b"), DONE))
    body = chat(stream=True)
    with suppress(ZeroDivisionError), record(), httpx.stream("POST", server.chat_url, json=body) as response:
        for _ in response.iter_bytes():
            raise ZeroDivisionError
    with record():
        assert httpx.post(server.chat_url, json=body).content == delta("b") + DONE


def test_a_forgotten_call_leaves_it(interrupted, record, send, server):
    with suppress(KeyboardInterrupt), record() as cassette:
        send(server.chat_url, chat("a"))
        session = log_of(cassette)
        session.forget(session.uses[0].recorder)
        raise KeyboardInterrupt
    assert interrupted("a") == ["answer 2"]


def test_what_version_1_kept_from_a_failed_test_is_served_once(
    interrupted, record, send, server, path, cache
):
    with record():
        send(server.chat_url, chat("a"))
    (cache / "unsaved").mkdir()
    old = cache / "unsaved" / f"{disk.path_digest(path)}.json"
    old.write_text(path.read_text().replace('"cuemark": 2', '"cuemark": 1'))
    path.unlink()
    assert [interrupted("a", error=ZeroDivisionError) for _ in range(2)] == [["answer 1"], ["answer 2"]]


def test_recording_works_where_the_cache_folder_cannot_be_made(record, send, server, path, cache):
    (cache / "journal").touch()
    with record():
        send(server.chat_url, chat())
    assert cuemark.CassetteFile(path).stats.size == 1


def test_a_withdrawn_call_does_not_hide_the_next_ones_secret(record, server, path):
    def post(prompt, **headers):
        httpx.post(server.chat_url, json=chat(prompt), headers=headers)

    token = "gateway7Kq2Zx9Lm4Pw8Rt5"
    with record():
        post("recorded", authorization=f"Bearer {token}")
    with record() as cassette:
        post("a")
        log_of(cassette).withdraw(cassette.calls[0])
        post("recorded", authorization=f"Bearer {token}")
        post(f"It quotes {token}")
    assert [call.replayed for call in cassette.calls] == [True, False]
    assert token not in path.read_text()
