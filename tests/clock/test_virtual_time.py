"""Replay in time: paced, fast-forward and virtual."""

import asyncio
import datetime
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

import aiohttp
import anyio
import httpx2
import pytest
import trio
import trio.testing
from freezing import freeze_time
from scripted import chat, completion, json_reply, sse_reply
from timed import FRAMES, STREAMED, real_seconds, record_streams, stopwatch

import cuemark

MINUTE = [2, 10, 20, 40, 60]
SHORT = [0.1, 0.15, 0.2, 0.25, 0.3]
LONG_WAIT = 1000
each_loop = pytest.mark.parametrize("backend", ["asyncio", "trio"])
# A cancelled reader abandons httpx's own generators, with or without a cassette.
LEAVES_EARLY = pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning"
)


def near(expected, slack=1.5):
    """Real time passes too, on a machine that may be busy."""
    return pytest.approx([value + slack / 2 for value in expected], abs=slack / 2 + 0.01)


async def arrivals(url, body=STREAMED, timeout=LONG_WAIT):
    async with httpx2.AsyncClient(timeout=timeout) as client:
        start = time.monotonic()
        async with client.stream("POST", url, json=body) as response:
            return [time.monotonic() - start async for _ in response.aiter_bytes()]


def test_a_minute_of_stream_takes_no_time_yet_the_app_sees_its_gaps(client, server, path, replay):
    record_streams(server, path, MINUTE)
    with stopwatch() as watch, replay(replay="virtual"):
        result = client.send(server.chat_url, STREAMED, timeout=30)
    assert result.chunks == FRAMES
    assert result.times == near(MINUTE)
    assert watch.seconds < 2


@pytest.mark.parametrize(
    "read",
    [
        lambda: time.time(),
        lambda: time.time_ns() / 1e9,
        lambda: time.monotonic(),
        lambda: monotonic(),
        lambda: time.monotonic_ns() / 1e9,
        lambda: time.perf_counter(),
        lambda: time.perf_counter_ns() / 1e9,
        lambda: datetime.datetime.now().timestamp(),
        lambda: datetime.datetime.now(datetime.UTC).timestamp(),
        lambda: datetime.datetime.today().timestamp(),
    ],
)
def test_each_clock_moves_and_is_real_again_afterwards(read, send, server, path, replay):
    record_streams(server, path, MINUTE)
    before = read()
    with replay(replay="virtual"):
        send(server.chat_url, STREAMED, timeout=30)
        assert [read() - before] == near([60])
    assert [read() - before] == near([0])
    assert type(time.time) is type(monotonic) is type(datetime.datetime.now) is type(len)


def test_time_that_the_app_spends_between_frames_counts_towards_the_next(send, server, path, replay):
    record_streams(server, path, [0.01, 0.02, 0.03, 0.04, 60])
    with replay(replay="virtual"), stopwatch() as watch:
        result = send(server.chat_url, STREAMED, timeout=100, on_chunk=lambda chunk: time.sleep(0.1))
    assert result.times[3] >= 0.3
    assert result.times[4] >= 60
    # Four sleeps came before the last frame. A busy machine leaves even less to skip.
    assert result.times[4] - watch.seconds <= 60 - 0.4


def test_a_gap_past_the_read_timeout_is_the_librarys_own_timeout(client, server, path, replay):
    record_streams(server, path, MINUTE)
    with replay(replay="virtual"):
        result = client.send(server.chat_url, STREAMED, timeout=15, catch=True)
        assert [time.perf_counter() - result.start] == near([20 + 15])
    assert result.chunks == FRAMES[:3]
    assert isinstance(result.error, client.timeout)


def test_a_paced_gap_past_the_read_timeout_is_a_timeout_too(client, server, path, replay):
    record_streams(server, path, [0, 0, 30, 30, 30])
    with stopwatch() as watch, replay(replay="paced"):
        result = client.send(server.chat_url, STREAMED, timeout=0.1, catch=True)
    assert result.chunks == FRAMES[:2]
    assert isinstance(result.error, client.timeout)
    assert 0.1 <= watch.seconds < 5


@pytest.mark.parametrize(("options", "scale"), [({}, 4), ({"ff_divisor": 20}, 20)])
def test_fast_forward_divides_each_gap(options, scale, send, server, path, replay):
    record_streams(server, path, [seconds * scale for seconds in SHORT])
    with replay(replay="fast-forward", **options):
        assert send(server.chat_url, STREAMED).times == near(SHORT, 0.6)


@each_loop
def test_concurrent_streams_overlap(backend, server, path, replay):
    bodies = [chat(str(number), stream=True) for number in range(20)]
    record_streams(server, path, MINUTE, bodies)
    seen = []

    async def one(body):
        seen.append(await arrivals(server.chat_url, body))

    async def main():
        start = anyio.current_time()
        async with anyio.create_task_group() as group:
            for body in bodies:
                group.start_soon(one, body)
        return anyio.current_time() - start

    with replay(replay="virtual"):
        assert [anyio.run(main, backend=backend)] == near([60], 5)
    assert seen == [near(MINUTE, 5)] * 20


def test_streams_on_threads_overlap(send, server, path, replay):
    bodies = [chat(str(number), stream=True) for number in range(6)]
    record_streams(server, path, MINUTE, bodies)
    with httpx2.Client(timeout=30) as http, replay(replay="virtual"), ThreadPoolExecutor(6) as pool:
        start = time.monotonic()
        answers = list(pool.map(lambda body: http.post(server.chat_url, json=body).content, bodies))
        assert 60 <= time.monotonic() - start < 300  # one after another would be 360
    assert answers == [b"".join(FRAMES)] * 6


@each_loop
def test_timers_of_the_loop_fire_in_order_between_frames(backend, server, path, replay):
    record_streams(server, path, MINUTE)
    ticks = []

    async def tick():
        start = time.monotonic()
        for _ in range(2):
            await anyio.sleep(25)
            ticks.append(time.monotonic() - start)

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(tick)
            await arrivals(server.chat_url)

    with replay(replay="virtual"):
        anyio.run(main, backend=backend)
    assert ticks == near([25, 50])


@LEAVES_EARLY
@each_loop
@pytest.mark.parametrize(("mode", "limit"), [("virtual", 30), ("paced", 0.1)])
def test_a_deadline_cancels_a_wait_promptly(backend, mode, limit, server, path, replay):
    record_streams(server, path, MINUTE)

    async def main():
        start = time.monotonic()
        with pytest.raises(TimeoutError), anyio.fail_after(limit):
            await arrivals(server.chat_url)
        return time.monotonic() - start

    with stopwatch() as watch, replay(replay=mode):
        assert [anyio.run(main, backend=backend)] == near([limit], 0.8)
    assert watch.seconds < 2


def test_aiohttps_total_timeout_fires_in_virtual_time(server, path, replay):
    record_streams(server, path, MINUTE)

    async def main():
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30)) as session:
            start = time.monotonic()
            with pytest.raises(TimeoutError):
                async with session.post(server.chat_url, json=STREAMED) as response:
                    await response.read()
            return time.monotonic() - start

    with replay(replay="virtual"):
        assert [asyncio.run(main())] == near([30], 2.5)  # aiohttp rounds its deadline up to a second


@each_loop
def test_a_loop_that_outlives_the_cassette_keeps_its_timers(backend, server, path, replay):
    record_streams(server, path, MINUTE)

    async def main():
        with replay(replay="virtual"):
            await arrivals(server.chat_url)
            deadline = anyio.current_time() + 0.05
        await anyio.sleep_until(deadline)

    with stopwatch() as watch:
        anyio.run(main, backend=backend)
    assert 0.05 <= watch.seconds < 5


@each_loop
def test_a_task_that_never_rests_does_not_hold_time_still(backend, server, path, replay):
    record_streams(server, path, MINUTE)

    async def spin():
        while True:
            await anyio.lowlevel.checkpoint()

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(spin)
            times = await arrivals(server.chat_url)
            group.cancel_scope.cancel()
        return times

    with stopwatch() as watch, replay(replay="virtual"):
        assert anyio.run(main, backend=backend) == near(MINUTE, 3)
    assert watch.seconds < 5


def test_a_thread_that_never_rests_does_not_hold_time_still(send, server, path, replay):
    record_streams(server, path, MINUTE)
    stop = threading.Event()

    def poll():
        while not stop.is_set():
            time.sleep(0.001)

    with ThreadPoolExecutor(1) as pool, stopwatch() as watch, replay(replay="virtual"):
        pool.submit(poll)
        try:
            assert send(server.chat_url, STREAMED, timeout=30).times == near(MINUTE)
        finally:
            stop.set()
    assert watch.seconds < 3


def test_a_stopped_loop_with_a_waiting_stream_holds_up_no_one(send, server, path, replay):
    bodies = [chat(name, stream=True) for name in "abc"]
    record_streams(server, path, MINUTE, bodies)

    async def until_it_waits():
        while not cassette.calls:
            await asyncio.sleep(0)
        for _ in range(5):
            await asyncio.sleep(0)

    with asyncio.Runner() as runner, stopwatch() as watch, replay(replay="virtual") as cassette:
        waiting = runner.get_loop().create_task(arrivals(server.chat_url, bodies[0]))
        runner.run(until_it_waits())
        assert not waiting.done()
        assert send(server.chat_url, bodies[1], timeout=30).times == near(MINUTE)
        assert trio.run(arrivals, server.chat_url, bodies[2]) == near(MINUTE)
        assert len(runner.get_loop().run_until_complete(waiting)) == len(FRAMES)
    assert watch.seconds < 5


def test_trios_own_mock_clock_is_moved_too(server, path, replay):
    record_streams(server, path, MINUTE)

    async def main():
        await arrivals(server.chat_url)
        return trio.current_time()

    with replay(replay="virtual"):
        assert trio.run(main, clock=trio.testing.MockClock()) == pytest.approx(60, abs=1.5)


def test_paced_replay_does_not_wait_on_a_mock_clock_that_stands_still(server, path, replay):
    record_streams(server, path, [0.01 * (n + 1) for n in range(len(MINUTE))])
    with replay(replay="paced"):
        assert len(trio.run(arrivals, server.chat_url, clock=trio.testing.MockClock())) == len(MINUTE)


def test_a_live_call_is_not_timed_out_by_a_replay_beside_it(server, path, record, replay):
    server.reply(sse_reply(*FRAMES))
    with record():
        httpx2.post(server.chat_url, json=STREAMED)
    server.reply(json_reply(completion("live"), delay=0.2))

    async def main():
        async with httpx2.AsyncClient() as http:
            live = asyncio.create_task(http.post(server.chat_url, json=chat("new"), timeout=5))
            await asyncio.sleep(0.05)
            cassette.inject(cuemark.faults.stall(60))
            await arrivals(server.chat_url)
            return (await live).status_code

    with record(replay="virtual") as cassette:
        assert asyncio.run(main()) == 200


def test_a_replay_can_skip_without_moving_the_apps_other_sleeps(send, server, path, replay):
    record_streams(server, path, MINUTE)
    with replay(replay="virtual"):
        send(server.chat_url, STREAMED, timeout=30)
        with stopwatch() as watch:
            time.sleep(0.05)
            asyncio.run(asyncio.sleep(0.05))
            assert not threading.Event().wait(0.05)
    assert watch.seconds >= 0.15


@pytest.mark.parametrize("freeze_first", [True, False], ids=["freeze-outside", "freeze-inside"])
def test_a_frozen_clock_moves_by_exactly_the_gaps(freeze_first, client, server, path, replay):
    record_streams(server, path, MINUTE)
    blocks = [freeze_time("2020-02-02"), replay(replay="virtual")]
    outer, inner = blocks if freeze_first else blocks[::-1]
    seen = []
    with outer, inner:
        start = monotonic()
        client.send(
            server.chat_url, STREAMED, timeout=30, on_chunk=lambda _: seen.append(datetime.datetime.now())
        )
        assert monotonic() - start == pytest.approx(60, abs=1e-4)
    assert seen == [datetime.datetime(2020, 2, 2) + datetime.timedelta(seconds=seconds) for seconds in MINUTE]
    assert type(time.time) is type(monotonic) is type(len)


@LEAVES_EARLY
@pytest.mark.parametrize("options", [{}, {"tick": True}, {"real_asyncio": True}], ids=str)
def test_asyncio_timeout_fires_under_a_freeze(options, server, path, replay):
    record_streams(server, path, MINUTE)

    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(30):
                await arrivals(server.chat_url)

    with freeze_time("2020-02-02", **options), replay(replay="virtual"):
        asyncio.run(main())
        assert [(datetime.datetime.now() - datetime.datetime(2020, 2, 2)).total_seconds()] == near([30], 5)


def test_virtual_time_goes_on_after_a_freeze_inside_it(send, server, path, replay):
    record_streams(server, path, MINUTE)
    with replay(replay="virtual"):
        with freeze_time("2020-02-02"):
            assert monotonic() == time.time() == 1580601600
        assert send(server.chat_url, STREAMED, timeout=30).times == near(MINUTE)


def test_offsets_and_pacing_use_the_real_clock_under_a_freeze(client, server, record, replay):
    server.reply(sse_reply(FRAMES[0], 0.15, *FRAMES[1:]))
    year, seen = datetime.date.today().year, []
    with freeze_time("2020-02-02"):
        with record() as cassette:
            client.send(server.chat_url, STREAMED)
        with replay(replay="paced"):
            start = real_seconds()
            client.send(server.chat_url, STREAMED, on_chunk=lambda _: seen.append(real_seconds() - start))
        assert datetime.datetime.now() == datetime.datetime(2020, 2, 2)
    [call] = cassette.calls
    assert 150 <= call.frames[1].offset_ms < 3000
    assert 0.15 <= seen[1] < 3
    assert call.recorded_at.startswith(str(year))


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_freezegun_is_unharmed_if_first_imported_inside_a_cassette(path):
    run_python(f"""
import time, cuemark
from time import time as now
with cuemark.use_cassette({str(path)!r}, replay="virtual"):
    from freezegun import freeze_time
    with freeze_time("2020-02-02"):
        assert now() == time.time() == 1580601600
with freeze_time("2020-02-02"):
    assert now() == time.time() == 1580601600
assert type(now) is type(time.time) is type(len)
""")


def test_the_first_cassette_of_a_process_may_be_inside_a_freeze(path):
    run_python(f"""
import datetime, time, cuemark, freezegun
with freezegun.freeze_time("2020-02-02"), cuemark.use_cassette({str(path)!r}, replay="virtual"):
    assert time.time() == 1580601600
with cuemark.use_cassette({str(path)!r}, clock="recorded"):
    assert datetime.datetime.now() == datetime.datetime.now() > datetime.datetime(2025, 1, 1)
""")


def test_a_plain_replay_loads_nothing_for_time_or_faults(path):
    run_python(f"""
import sys, cuemark
with cuemark.use_cassette({str(path)!r}):
    pass
unwanted = {{"freezegun", "hypothesis", "time_machine", "ctypes", "cuemark.session.replay.time_and_faults"}}
assert not unwanted & set(sys.modules)
""")


def test_a_cassette_that_fails_to_open_leaves_the_clocks_alone(path, record, replay, send, server):
    server.reply(json_reply(completion("a")))
    with record():
        send(server.chat_url, chat())
    document = json.loads(path.read_text())
    document["calls"][0]["credentials"] = 5
    path.write_text(json.dumps(document))
    before = time.monotonic
    with pytest.raises(cuemark.CassetteError), replay(replay="virtual"):
        pass
    assert time.monotonic is before
