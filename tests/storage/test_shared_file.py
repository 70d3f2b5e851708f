"""Many tests and processes on one file: each call is worked on once, and every change on disk is seen."""

import cProfile
import json
import os
import pstats
import threading
import weakref
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import chat, completion, json_reply

from cuemark import CassetteError, CassetteFile, CassetteMiss, Recording, Request, Response
from cuemark.storage import parsed
from cuemark.storage.file_view import FileView
from cuemark.storage.fileformat.contents import Row, StoredCalls, render

SYSTEM = "Answer in one line, and never make up a source. " * 4
LARGE = "x" * parsed.MIN_BYTES


def call(key, *turns, answer="a"):
    messages = [{"role": "user", "content": f"{turn} {SYSTEM}"} for turn in turns or [key]]
    body = json.dumps({"system": SYSTEM, "messages": messages}, separators=(",", ":")).encode()
    response = Response(200, [], [answer.encode()])
    return Recording(response, Request("POST", "https://llm.example/", {}, body), key, recorded_at=answer[:9])


def held(recordings):
    return [(one.key, one.request.body, one.response.body) for one in recordings]


def read_afresh(path):
    calls = StoredCalls(path, path.read_bytes() if path.exists() else None)
    return [calls.recording(index) for index in range(len(calls.rows))]


def function_calls(work):
    with cProfile.Profile() as profile:
        work()
    return pstats.Stats(profile).total_calls


def test_a_request_sent_many_times_costs_the_same_each_time(path):
    def cost(count):
        path.write_bytes(render(Row.of(call("k"), ["t"]) for _ in range(count)))
        file = FileView(path, test="t")
        return function_calls(lambda: [file.get("k", n + 1).key for n in range(count)])

    assert cost(500) < 11 * cost(50)


@pytest.mark.parametrize("step", ["replay", "save nothing", "add", "add after another process"])
@pytest.mark.parametrize("key", ["k{}", "same"])
def test_one_more_test_costs_the_same_whatever_the_file_holds(path, step, key):
    def one_test(name, new):
        file = FileView(path, test=name)
        file.rekey("rules", lambda index: None)
        used = [call(f"new {name}")] if new else file.answers(key.format(name))
        file.count_unused(used)
        if step != "replay":
            file.save(used)

    def cost(count):
        rows = [Row.of(call(key.format(n), answer=f"{n} {LARGE[:999]}"), [str(n)]) for n in range(count)]
        path.write_bytes(render(rows))
        one_test("first", new=True)
        one_test("second", new=True)
        one_test("0", new=False)
        if step == "add after another process":
            now = StoredCalls(path, path.read_bytes())
            path.write_bytes(now.with_rows([*now.rows, Row.of(call("other"))]).data)
        return function_calls(lambda: one_test("7", new=step.startswith("add")))

    cost(20)  # the first save imports the lock
    assert cost(300) < 1.2 * cost(30)


def test_tests_with_the_same_rules_key_a_file_once_and_other_rules_key_it_anew(send, server, record, replay):
    seen = []

    def note(text):
        seen.append(text)
        return text

    server.respond = lambda request: json_reply(completion(LARGE))
    with record():
        for prompt in ("bystander", "order 11"):
            send(server.chat_url, chat(prompt))
    for number in (12, 13):
        seen.clear()
        with replay(volatile=r"order \d+", redact=note):
            send(server.chat_url, chat(f"order {number}"))
        assert any("bystander" in text for text in seen) == (number == 12)
    with (
        pytest.raises(CassetteMiss, match="No recording matches"),
        replay(volatile=r"order 1[45]", redact=note),
    ):
        send(server.chat_url, chat("order 14"))


def test_recording_one_test_again_costs_the_same_whatever_the_file_holds(path):
    def again(name):
        file = FileView(path, test=name)
        file.save([call(f"k{name}", answer="new")], file.own())

    def cost(count):
        path.write_bytes(render(Row.of(call(f"k{n}", answer=LARGE[:999]), [str(n)]) for n in range(count)))
        again("0")
        again("1")
        return function_calls(lambda: again("7"))

    assert cost(300) < 1.2 * cost(30)
    assert held(read_afresh(path)[6:8]) == held([call("k6", answer=LARGE[:999]), call("k7", answer="new")])


@pytest.mark.parametrize("size", [1, 80], ids=["small", "large"])
@pytest.mark.parametrize("age_s", [0, 0.15], ids=["at once", "later"])
def test_a_change_that_keeps_the_size_and_the_time_is_seen(path, size, age_s):
    FileView(path).save([call("pad", answer=LARGE * size), call("k", answer="Paris")])
    threading.Event().wait(age_s)
    assert FileView(path).get("k") is CassetteFile(path).get("k")
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"Paris", b"Dijon"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert FileView(path).get("k").response.body == b"Dijon"
    path.unlink()
    assert not FileView(path).exists


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-9], lambda data: data.replace(b"one Answer", b"two Answer")],
    ids=["cut short", "a repeated request edited"],
)
def test_damage_to_a_file_that_was_read_before_is_an_error(path, damage):
    FileView(path).save([call("a", "one", answer=LARGE), call("b", "one", "two")])
    path.write_bytes(data := damage(path.read_bytes()))
    with pytest.raises(CassetteError, match="Restore it"):
        FileView(path).save([call("c")])
    assert path.read_bytes() == data


def test_only_the_latest_files_stay_in_memory(tmp_path):
    kept = []
    for number in range(parsed.MAX_FILES + 3):
        FileView(path := tmp_path / f"{number}.json").save([call("k", answer=LARGE)])
        kept.append(weakref.ref(FileView(path).get("k")))
    assert [bool(ref()) for ref in kept] == [False] * 3 + [True] * parsed.MAX_FILES


def test_threads_that_save_to_one_file_lose_nothing(path):
    def work(thread):
        for number in range(10):
            name = f"{thread} {number}"
            FileView(path, test=name).save([call(name, "shared", name, answer=LARGE[:2000])])

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(read_afresh(path)) == 40
    assert held(FileView(path).recordings()) == held(read_afresh(path))


STEPS = st.tuples(st.sampled_from("abcde"), st.lists(st.sampled_from("xyz"), max_size=3), st.booleans())


@settings(max_examples=40, deadline=None)
@given(st.lists(STEPS, max_size=12))
def test_after_any_changes_here_or_elsewhere_the_file_has_what_was_put_in(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("changes") / "c.json"
    expected = {"pad": call("pad", answer=LARGE)}
    FileView(path).save([expected["pad"]])
    for number, (key, turns, is_elsewhere) in enumerate(steps):
        target = path.with_name(f"{number}.json") if is_elsewhere else path
        target.write_bytes(path.read_bytes())
        if turns:
            expected[key] = replace(call(key, *turns), recorded_at=str(number))
            CassetteFile(target).set(key, expected[key])
        else:
            expected.pop(key, None)
            CassetteFile(target).delete(key)
        target.replace(path)
        found = {name: FileView(path).get(name) for name in "abcde"}
        assert {name: one.request for name, one in found.items() if one} == {
            name: one.request for name, one in expected.items() if name != "pad"
        }
        assert held(FileView(path).recordings()) == held(read_afresh(path)) == held(expected.values())
