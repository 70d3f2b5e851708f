"""gRPC's clients against real servers on loopback. Each replay runs with the server stopped."""

import asyncio
import json
import queue
import threading
import time
from contextlib import contextmanager
from functools import partial

import grpc
import proto
import pytest
from grpc import StatusCode
from grpc_servers import KINDS, TRAILERS, Note, call_aio, call_sync, echo, method, serving

import cuemark
from cuemark import faults
from cuemark.clients.ownership import ownership
from cuemark.clients.ownership.outside import Outside
from cuemark.matching.config.options import Options

each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(params=[call_sync, call_aio], ids=["sync", "aio"])
def call(request, server):
    return partial(request.param, server.target)


@pytest.fixture
def server():
    with serving(echo) as running:
        yield running


@pytest.fixture
def replay(path):
    return partial(cuemark.use_cassette, path, include_hosts=["127.0.0.1"])


@pytest.fixture
def record(replay, server):
    @contextmanager
    def recording(**options):
        with replay(record="missing", **options) as cassette:
            yield cassette
        server.stop()

    return recording


def any_call(call):
    return True


@each_kind
@pytest.mark.parametrize("name", ["hi", "fail"])
def test_recording_and_replay_give_what_the_server_gives(call, kind, name, record, replay):
    live = call(kind, name)
    assert live.trailing == list(TRAILERS) and live.raised == (name == "fail")
    with record():
        assert call(kind, name) == live
    with replay():
        assert call(kind, name) == live
    with replay(replay="paced"):
        assert call(kind, name) == live


@each_kind
def test_a_changed_message_is_a_miss_with_a_diff(call, kind, record, replay):
    with record():
        call(kind, "north")
    with pytest.raises(cuemark.CassetteMiss, match=r"(?s)north.*south"), replay():
        call(kind, "south")


def test_the_file_is_readable_and_has_no_credential(call, record, replay, path):
    def ask(token, region):
        return call(
            "unary_unary", "hi", metadata=[("authorization", f"Bearer {token}"), ("x-region", region)]
        )

    with record():
        ask("Zk83hVq91LpWm27x", "eu")
    [stored] = json.loads(path.read_text())["calls"]
    assert (stored["request"]["json"], stored["response"]["json"]) == ({"name": "hi"}, {"name": "HI"})
    assert stored["response"]["headers"]["grpc-status"] == "OK" and "Zk83hVq91" not in path.read_text()
    with replay():
        assert ask("another", "eu").names == ["HI"]
    with pytest.raises(cuemark.CassetteMiss, match="x-region"), replay():
        ask("another", "us")


def test_a_credential_in_a_status_is_not_stored(replay, path):
    secret, session = "Zk83hVq91LpWm27xQ", "Pw71nBv05TcYs38kR"

    def refuse(request, context):
        context.set_trailing_metadata([("x-session-token", session), ("why-bin", f"\n\x11{secret}".encode())])
        context.abort(StatusCode.UNAUTHENTICATED, f"Bad key {secret}")

    handler = grpc.method_handlers_generic_handler(
        "test.Echo", {"unary_unary": grpc.unary_unary_rpc_method_handler(refuse)}
    )
    with serving(lambda server: server.add_generic_rpc_handlers([handler])) as server, replay(record="all"):
        call_sync(server.target, "unary_unary", "hi", metadata=[("x-api-key", secret)])
    with replay():
        seen = call_sync(server.target, "unary_unary", "hi", metadata=[("x-api-key", "another")])
    assert seen.code is StatusCode.UNAUTHENTICATED
    assert secret not in repr(seen) and session not in repr(seen)


def test_a_channel_from_before_the_cassette_replays_and_its_interceptor_runs(server, record, replay):
    seen = []

    class Watching(grpc.UnaryUnaryClientInterceptor):
        def intercept_unary_unary(self, continuation, details, request):
            seen.append((outcome := continuation(details, request)).code())
            return outcome

    with grpc.insecure_channel(server.target) as channel:
        stub = method(grpc.intercept_channel(channel, Watching()), "unary_unary")
        for cassette in (record, replay):
            with cassette():
                grpc.channel_ready_future(channel).result(5)
                assert stub(Note(name="hi")).name == "HI"
    assert seen == [StatusCode.OK] * 2


def test_a_two_way_stream_may_wait_for_each_answer(server, record, replay):
    def converse(*names):
        outbox, heard = queue.SimpleQueue(), []
        with grpc.insecure_channel(server.target) as channel:
            answers = method(channel, "stream_stream")(iter(outbox.get, None), timeout=20)
            for name in names:
                outbox.put(Note(name=name))
                heard += [next(answers).name, next(answers).name]
            outbox.put(None)
            return heard + [answer.name for answer in answers]

    with record():
        assert converse("a", "z") == ["A", "A", "Z", "Z", "bye"]
        converse("b", "y")
    with replay():
        assert converse("b", "y") == ["B", "B", "Y", "Y", "bye"]
        assert converse("a", "z") == ["A", "A", "Z", "Z", "bye"]
    with pytest.raises(cuemark.CassetteMiss, match=r'(?s)message 2 .*- z\n.*\+ y\n.*"all"') as miss, replay():
        converse("a", "y")
    assert "grpc-turn" not in str(miss.value)
    with pytest.raises(cuemark.CassetteError, match="part replayed and part live"), replay(record="missing"):
        converse("a", "y")


@pytest.mark.parametrize("is_intercepted", [False, True])
def test_an_aio_channel_from_before_the_cassette_reads_and_writes(server, record, replay, is_intercepted):
    class Passing(grpc.aio.StreamStreamClientInterceptor):
        async def intercept_stream_stream(self, continuation, details, requests):
            return await continuation(details, requests)

    async def main():
        async with grpc.aio.insecure_channel(
            server.target, interceptors=[Passing()] * is_intercepted
        ) as channel:
            for cassette in (record, replay):
                with cassette():
                    await channel.channel_ready()
                    stream = method(channel, "stream_stream")(timeout=20)
                    for name in "ab":
                        await stream.write(Note(name=name))
                        assert [(await stream.read()).name for _ in "12"] == [name.upper()] * 2
                    await stream.done_writing()
                    assert (await stream.read()).name == "bye"
                    assert await stream.read() is grpc.aio.EOF and await stream.code() is StatusCode.OK

    asyncio.run(main())


def test_a_future_calls_back_and_can_be_cancelled(server, record, replay):
    for cassette in (record, replay):
        with cassette(), grpc.insecure_channel(server.target) as channel:
            stub, done = method(channel, "unary_unary"), threading.Event()
            future = stub.future(Note(name="hi"))
            future.add_done_callback(lambda _, done=done: done.set())
            assert done.wait(20) and future.result().name == "HI" and future.exception() is None
            hanging = stub.future(Note(name="hang"))
            with pytest.raises(grpc.FutureTimeoutError):
                hanging.result(0.05)
            assert hanging.cancel() and hanging.cancelled() and hanging.code() is StatusCode.CANCELLED


def test_a_stream_that_the_app_left_replays_only_that_far(server, record, replay):
    with grpc.insecure_channel(server.target) as channel:
        stub = method(channel, "unary_stream")
        for cassette in (record, replay):
            with cassette():
                stream = stub(Note(name="hang"))
                assert next(stream).name == "HANG" and stream.cancel()
                with pytest.raises(grpc.RpcError) as raised:
                    next(stream)
                assert raised.value.code() is StatusCode.CANCELLED
        with pytest.raises(cuemark.CassetteMiss, match="read further"), replay():
            list(stub(Note(name="hang")))


def test_an_aio_call_can_be_cancelled(server, record, replay):
    async def main():
        async with grpc.aio.insecure_channel(server.target) as channel:
            hanging = method(channel, "unary_unary")(Note(name="hang"))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(hanging, 0.2)
            assert hanging.cancelled() and await hanging.code() is StatusCode.CANCELLED
            stream = method(channel, "unary_stream")(Note(name="hang"))
            assert (await stream.read()).name == "HANG" and stream.cancel()
            with pytest.raises(asyncio.CancelledError):
                await stream.read()

    for cassette in (record, replay):
        with cassette():
            asyncio.run(main())


def test_a_recorded_deadline_replays(call, record, replay):
    for cassette in (record, replay):
        with cassette():
            assert call("unary_unary", "hang", timeout=0.1).code is StatusCode.DEADLINE_EXCEEDED


def test_a_deadline_is_for_the_whole_stream(call, record, replay):
    with record():
        call("unary_stream", "slow")
    with replay(replay="virtual"):
        before = time.time()
        assert len(call("unary_stream", "slow").names) == 3 and time.time() - before > 0.17
    with replay(replay="virtual"):
        assert call("unary_stream", "slow", timeout=0.15).code is StatusCode.DEADLINE_EXCEEDED


@pytest.mark.parametrize(
    ("fault", "code", "count"),
    [
        (faults.rate_limit, StatusCode.RESOURCE_EXHAUSTED, 0),
        (faults.overloaded, StatusCode.UNAVAILABLE, 0),
        (faults.server_error, StatusCode.INTERNAL, 0),
        (partial(faults.disconnect, after=1), StatusCode.UNAVAILABLE, 1),
        (partial(faults.stream_error, after=2, trouble="rate_limit"), StatusCode.RESOURCE_EXHAUSTED, 2),
        (partial(faults.stall, 600, after=1), StatusCode.DEADLINE_EXCEEDED, 1),
        (partial(faults.truncate, after=1), StatusCode.OK, 1),
        (partial(faults.rechunk, 1), StatusCode.OK, 3),
    ],
)
def test_a_fault_is_a_status_and_the_retry_gets_the_answer(call, record, replay, fault, code, count):
    for cassette in (record, replay):
        with cassette() as opened:
            opened.inject(fault(when=any_call))
            seen = call("unary_stream", "hi", timeout=30)
            assert (seen.code, len(seen.names)) == (code, count)
            assert call("unary_stream", "hi").names == ["HI"] * 3


@each_kind
def test_a_loopback_server_that_is_no_model_runs_in_replay(call, kind, path):
    with cuemark.use_cassette(path) as cassette:
        assert call(kind, "hi").names[0] == "HI"
    assert not cassette.calls


def test_a_trace_export_is_accepted_in_replay_and_never_stored(server, path):
    """The cassette answers for a host that is not loopback, while the channel leads to loopback."""
    with grpc.insecure_channel(server.target) as channel, cuemark.use_cassette(path) as cassette:
        export = channel.unary_unary(
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Note.SerializeToString,
            Note.FromString,
        )
        export._target = b"collector.example:4317"
        assert export(Note(name="span")) == Note()
    assert not cassette.calls and not path.exists()


def test_a_call_to_a_model_outside_any_cassette_is_refused(server, monkeypatch):
    monkeypatch.setattr(ownership, "outside", [Outside(Options())])
    with grpc.insecure_channel(server.target) as channel:
        ask = channel.unary_unary("/xai_api.Chat/GetCompletion")
        ask._target = b"dns:///api.x.ai:443"  # only cuemark reads it
        with pytest.raises(cuemark.CassetteMiss, match=r"api\.x\.ai was made outside any cassette"):
            ask(b"")


class Plus(proto.Message):
    """It lacks the field `number` that the server sends."""

    name = proto.Field(proto.STRING, number=4)


def test_proto_plus_and_bytes_lose_nothing(server, record, replay, path):
    wanted = [Note(name="HI", number=number).SerializeToString() for number in range(3)]
    with grpc.insecure_channel(server.target) as channel:
        plus = channel.unary_stream("/test.Echo/unary_stream", Plus.serialize, Plus.deserialize)
        raw = channel.unary_stream("/test.Echo/unary_stream")
        for cassette in (record, replay):
            with cassette():
                answers = list(plus(Plus(name="hi")))
                assert [Note.FromString(Plus.serialize(one)).SerializeToString() for one in answers] == wanted
                assert list(raw(Note(name="hi").SerializeToString())) == wanted
    first, second = cuemark.load(path).calls
    assert first.events[1] == {"name": "HI", "@unknown": "GAE="} and list(second.events[1]) == ["@bytes"]


def test_a_two_way_stream_that_outlives_its_cassette_says_so(server, replay):
    outbox = queue.SimpleQueue()
    with grpc.insecure_channel(server.target) as channel:
        with replay(record="missing"):
            answers = method(channel, "stream_stream")(iter(outbox.get, None), timeout=20)
        outbox.put(Note(name="a"))
        with pytest.raises(cuemark.CassetteMiss, match="Open and end it in each test"):
            next(answers)


def test_a_two_way_stream_that_begins_after_its_cassette_says_so(server, replay):
    async def main():
        async with grpc.aio.insecure_channel(server.target) as channel:
            with replay(record="missing"):
                stream = method(channel, "stream_stream")()
            await stream.write(Note(name="a"))
            await stream.read()

    with pytest.raises(cuemark.CassetteMiss, match="Open and end it in each test"):
        asyncio.run(main())
