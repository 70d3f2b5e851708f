"""A failure that the app survives does not take the place of a good recording."""

from dataclasses import replace

import provider_shapes as shapes
import pytest
from scripted import DONE, DROP, Reply, chat, completion, delta, json_reply, sse, sse_reply

import cuemark
from cuemark import CassetteWarning

PLAIN = {
    "400": json_reply({"error": {"message": "Your credit balance is too low"}}, 400),
    "404": json_reply({"error": {"message": "No such model"}}, 404),
    "409": json_reply({}, 409),
    "520": Reply(body=b"", status=520),
    "a login page": Reply(body=b"", status=302, headers={"location": "/login"}),
    "an error under 200": json_reply({"error": {"message": "Upstream failed"}}),
    "a message under 200": json_reply({"detail": "Try later"}),
    "a page under 200": Reply(body=b"<!DOCTYPE html><p>Down", headers={"content-type": "application/json"}),
    "nothing under 200": Reply(body=b""),
}
APIS = {
    shapes.openai_chat: ("/v1/chat/completions", sse({"error": {"message": "Down"}})),
    shapes.openai_responses: ("/v1/responses", sse({"type": "response.failed", "response": {}})),
    shapes.anthropic: (
        "/v1/messages",
        sse({"type": "error", "error": {"type": "overloaded_error"}}, "error"),
    ),
    shapes.gemini: ("/v1beta/models/m:streamGenerateContent", sse({"error": {"code": 503}})),
    shapes.converse: ("/model/m/converse-stream", shapes.aws_reply([("throttlingException", {})]).steps[0]),
    shapes.invoke: (
        "/model/m/invoke-with-response-stream",
        shapes.aws_reply([("modelStreamErrorException", {})]).steps[0],
    ),
    shapes.cohere: ("/v2/chat", sse({"type": "message-end", "delta": {"finish_reason": "ERROR"}})),
    shapes.ollama: ("/api/chat", b'{"error": "out of memory"}\n'),
}


@pytest.mark.parametrize("kind", PLAIN)
@pytest.mark.parametrize(("mode", "prompt"), [("all", "same"), ("all", "changed"), ("missing", "changed")])
def test_a_plain_failure_leaves_the_file(send, server, record, path, kind, mode, prompt):
    server.reply(json_reply(completion("good")), PLAIN[kind])
    with record():
        send(server.chat_url, chat("same"))
    before = path.read_bytes()
    with pytest.warns(CassetteWarning, match="was not saved"), record(record=mode, drop_unused=True):
        send(server.chat_url, chat(prompt))
    assert path.read_bytes() == before


@pytest.mark.parametrize("shape", APIS)
@pytest.mark.parametrize("kind", ["reported an error", "ended before its last event"])
def test_a_failed_stream_leaves_the_file_and_a_whole_one_replaces_it(send, server, record, path, shape, kind):
    (route, error), good = APIS[shape], shape(stream=True)

    def run(reply):
        server.reply(reply)
        with record(record="all", include_hosts="127.0.0.1", ttl=3600):  # so an equal answer is saved too
            send(server.url + route, chat(stream=True))
        return path.read_bytes()

    before = run(good)
    with pytest.warns(CassetteWarning, match=kind):
        assert (
            run(replace(good, steps=[good.steps[0], error] if "error" in kind else good.steps[:1])) == before
        )
    assert run(good) != before


@pytest.mark.parametrize("shape", APIS)
def test_a_plain_answer_of_each_api_replaces_a_good_one(send, server, record, shape):
    route = APIS[shape][0].replace("streamG", "g").removesuffix("-stream").removesuffix("-with-response")
    server.reply(shape(stream=False), shape(stream=False), json_reply({"error": "Down"}))

    def run():
        with record(record="all", include_hosts="127.0.0.1"):
            send(server.url + route, chat(stream=False))

    run(), run()
    with pytest.warns(CassetteWarning, match="reported an error"):
        run()


@pytest.mark.parametrize("kind", ["404", "a page under 200", "a message under 200"])
def test_a_failure_leaves_a_store(store, send, server, record, replay, kind):
    server.reply(json_reply(completion("good")), PLAIN[kind])
    with record(store=store):
        send(server.chat_url, chat())
    with pytest.warns(CassetteWarning, match="was not saved"), record(store=store, record="all"):
        send(server.chat_url, chat())
    with replay(store=store):
        assert b"good" in send(server.chat_url, chat()).body


def test_a_failure_is_not_served_from_the_journal(send, server, record):
    server.reply(sse_reply(delta("a"), sse({"error": "Down"})), sse_reply(delta("b"), DONE))
    with pytest.raises(ZeroDivisionError), record():
        send(server.chat_url, chat(stream=True))
        raise ZeroDivisionError
    with record():
        assert send(server.chat_url, chat(stream=True)).body == delta("b") + DONE


def test_a_failure_on_purpose_follows_its_request_but_gives_way_to_no_other(send, server, record, path):
    server.reply(
        *[json_reply(completion("good")), PLAIN["400"]] * 2, json_reply(completion("good")), Reply([DROP])
    )

    def run(prompt):
        with record(record="all"):
            send(server.chat_url, chat("fine"))
            send(server.chat_url, chat(prompt), catch=True)

    run("too long"), run("far too long")
    with pytest.warns(CassetteWarning, match="was not saved"):
        run("far too long")
    last = cuemark.CassetteFile(path).recordings()[-1]
    assert (last.request.json, last.response.status) == (chat("far too long"), 400)


def test_a_new_call_that_is_meant_to_get_a_404_is_added(send, server, record, path):
    server.reply(json_reply(completion("good")), PLAIN["404"])
    for prompts in ("a", "ab"):
        with record(drop_unused=True):
            for prompt in prompts:
                send(server.chat_url, chat(prompt))
    assert cuemark.CassetteFile(path).stats.size == 2


def test_one_of_two_equal_requests_failing_leaves_both_answers(send, server, record, path):
    good = json_reply(completion("good"))
    server.reply(good, good, PLAIN["520"], good)

    def run():
        with record(record="all"):
            send(server.chat_url, chat()), send(server.chat_url, chat())
        return path.read_bytes()

    before = run()
    with pytest.warns(CassetteWarning, match="status 520"):
        assert run() == before


def test_a_refusal_is_saved_beside_another_tests_good_answer(pytester, server, monkeypatch):
    server.respond = lambda sent: json_reply({}, 200 if "authorization" in sent.headers else 401)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(
        f"""
        import httpx2, pytest
        @pytest.mark.cassette("shared", include_hosts=["127.0.0.1"])
        @pytest.mark.parametrize("headers", [{{"authorization": "Bearer a8Fk29dLq0Zx7VbN41"}}, {{}}])
        def test_login(headers):
            assert httpx2.get("{server.url}/me", headers=headers).status_code == (200 if headers else 401)
        """
    )
    for mode in ("missing", "none"):
        pytester.runpytest_subprocess("-p", "cuemark", f"--cassette-record={mode}").assert_outcomes(passed=2)
    assert len(server.requests) == 2
