"""Large request bodies share their memory, and still read exactly as they were sent."""

import base64
import copy
import gc
import json
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from hashlib import sha256

import pytest
from scripted import completion, json_reply

from cuemark import CassetteFile, Request
from cuemark.wire import bodies

IMAGES = [base64.b64encode(random.Random(seed).randbytes(150_000)).decode() for seed in range(40)]


def turn(number, history="growing"):
    opening = [{"role": "system", "content": "x" * number}] if history == "new opening" else []
    images = IMAGES[max(0, number - 19) if history == "sliding" else 0 : number + 1]
    messages = opening + [{"role": "user", "content": image} for image in images]
    return json.dumps({"model": "m", "messages": messages}, separators=(",", ":")).encode()


def request_of(body):
    return Request("POST", "https://llm.example/", {}, body)


def crowd_out():
    return [request_of(bytes(bodies.MAX_WHOLE_BYTES)) for _ in range(3)]


@pytest.fixture
def peak_mb():
    gc.freeze()  # or each collection would walk all that earlier tests have imported
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    gc.unfreeze()


@pytest.mark.parametrize("history", ["growing", "sliding", "new opening"])
def test_a_conversations_requests_hold_each_image_once(peak_mb, history):
    requests = [request_of(turn(number, history)) for number in range(40)]
    assert all(request.body == turn(number, history) for number, request in enumerate(requests))
    assert all(request.json["model"] == "m" for request in requests)
    assert peak_mb() < 80


def test_forty_images_record_and_replay_in_under_100_mb(send, server, record, replay, path, peak_mb):
    def respond(request):
        server.requests.clear()
        return json_reply(completion("A cat."))

    server.respond = respond
    sent = [sha256(turn(number)).digest() for number in range(40)]
    for mode in (record, replay):
        with mode() as cassette:
            for number in range(40):
                send(server.chat_url, turn(number))
                gc.collect()  # httpx keeps each body in a reference cycle, with or without a cassette
        assert [sha256(call.request.body).digest() for call in cassette.calls] == sent
    assert peak_mb() < 100
    assert [sha256(one.request.body).digest() for one in CassetteFile(path).recordings()] == sent


def test_bodies_that_differ_in_one_byte_stay_apart():
    image = b"a" * 3_000_000
    sent = [image[:at] + b"b" + image[at + 1 :] for at in (0, 1000, 2000, 1_500_000, 2_999_999)]
    requests = list(map(request_of, sent))
    crowd_out()
    assert [request.body for request in requests] == sent


@pytest.mark.parametrize(
    "again", [replace, copy.copy, copy.deepcopy, lambda request: pickle.loads(pickle.dumps(request))]
)
def test_an_old_request_is_a_value_like_any_other(again):
    request = request_of(turn(1))
    crowd_out()
    assert again(request) == request_of(turn(1))
    assert Request("GET", "u", {}).body == b""


def test_threads_can_read_requests_while_others_are_made():
    sent = [turn(number) for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        requests = list(pool.map(request_of, sent))
        assert all(pool.map(lambda request, body: request.body == body, requests * 5, sent * 5))
