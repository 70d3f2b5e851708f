import asyncio
import json
import time

import aiohttp
import httpx
import httpx2
import pytest
import trio
from scripted import DONE, chat, completion, delta, json_reply, sse_reply

import cuemark

STREAMED = chat(stream=True)


class OnHttpx:
    def __init__(self, module):
        self.session = module.AsyncClient(limits=module.Limits(max_connections=20), timeout=60)

    async def read(self, url, body, on_chunk):
        async with self.session.stream("POST", url, json=body) as response:
            async for chunk in response.aiter_bytes():
                await on_chunk(chunk)


class OnAiohttp:
    def __init__(self):
        self.session = aiohttp.ClientSession()

    async def read(self, url, body, on_chunk):
        async with self.session.post(url, json=body) as response:
            async for chunk in response.content.iter_any():
                await on_chunk(chunk)


@pytest.fixture(
    params=[lambda: OnHttpx(httpx), lambda: OnHttpx(httpx2), OnAiohttp], ids=["httpx", "httpx2", "aiohttp"]
)
def run(request, server):
    """Runs `work(fetch)`, where `fetch(body, into, pause)` reads one response."""

    async def main(work):
        client = request.param()

        async def fetch(body, into=None, pause=0):
            chunks = [] if into is None else into

            async def on_chunk(chunk):
                chunks.append(chunk)
                await asyncio.sleep(pause)

            await client.read(server.chat_url, body, on_chunk)
            return b"".join(chunks)

        async with client.session:
            return await work(fetch)

    return lambda work: asyncio.run(main(work))


def answers_with_the_prompt(request):
    prompt = request.json["messages"][0]["content"]
    return json_reply(completion(prompt), delay=0.2 if prompt == "0" else 0)


def test_a_thousand_tasks_each_get_their_own_answer(run, server, record, replay):
    server.respond = answers_with_the_prompt

    async def work(fetch):
        # Live, httpx's pool is slow with a long queue.
        slots = asyncio.Semaphore(1000 if server.stopping.is_set() else 20)

        async def one(number):
            async with slots:
                return await fetch(chat(str(number)))

        return await asyncio.gather(*map(one, numbers))

    numbers = list(range(1000))
    for cassette in (record, replay):
        numbers.reverse()
        with cassette():
            bodies = run(work)
        assert [json.loads(body) for body in bodies] == [completion(str(number)) for number in numbers]
        server.stop()


def test_offsets_are_arrivals_however_slowly_the_app_reads(run, server, record):
    server.reply(sse_reply(0.03, delta("a"), 0.03, delta("b"), 0.03, DONE))
    with record() as cassette:
        run(lambda fetch: fetch(STREAMED, pause=0.3))
    first, _, last = (frame.offset_ms for frame in cassette.calls[0].frames)
    assert last - first < 280


def test_paced_streams_overlap_and_leave_the_loop_free(run, server, record, replay):
    server.respond = lambda request: sse_reply(0.4, DONE)

    async def work(fetch):
        await asyncio.gather(*(fetch(chat(str(number), stream=True)) for number in range(10)))

    with record():
        run(work)
    start = time.perf_counter()
    with replay(replay="paced"):
        run(work)
    assert 0.4 <= time.perf_counter() - start < 2.5


@pytest.mark.parametrize(
    ("reply", "seen"),
    [(sse_reply(delta("a"), 30), [delta("a")]), (sse_reply(delay=30), [])],
    ids=["body", "head"],
)
def test_a_cancelled_call_is_cancelled_again_on_replay(run, server, record, replay, reply, seen):
    async def work(fetch):
        chunks = []
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(fetch(STREAMED, chunks), 0.4)
        return chunks

    server.reply(reply)
    for cassette in (record, replay):
        with cassette() as used:
            assert run(work) == seen
        assert used.calls[0].ending == "cancelled"
    with pytest.raises(cuemark.CassetteMiss, match="read further"), replay():
        run(lambda fetch: fetch(STREAMED))


def test_trio_cancels_a_recording_and_its_replay(server, record, replay):
    async def work():
        chunks = []
        async with httpx2.AsyncClient() as client:
            with trio.move_on_after(0.4):
                async with client.stream("POST", server.chat_url, json=STREAMED) as response:
                    async for chunk in response.aiter_bytes():
                        chunks.append(chunk)
        return chunks

    server.reply(sse_reply(delta("a"), 30))
    for cassette in (record, replay):
        with cassette():
            assert trio.run(work) == [delta("a")]


def test_tasks_with_cassettes_of_their_own_stay_apart(run, server, tmp_path):
    server.respond = answers_with_the_prompt

    async def one(fetch, name):
        async with cuemark.use_cassette(tmp_path / f"{name}.json", record="missing"):
            await fetch(chat(name))
            await fetch(chat(name + "!"))

    async def work(fetch):
        await asyncio.gather(one(fetch, "0"), one(fetch, "1"))

    run(work)
    for name in "01":
        assert [call.text for call in cuemark.load(tmp_path / f"{name}.json").calls] == [name, name + "!"]


def test_a_decorated_async_generator_is_driven_and_closed_inside(send, server, record, replay):
    server.respond = answers_with_the_prompt

    async def talk():
        try:
            yield (yield)
        except KeyError:
            yield "caught"
        finally:
            send(server.chat_url, chat("goodbye"))

    async def main(generator):
        await anext(generator)
        seen = [await generator.asend("sent"), await generator.athrow(KeyError())]
        await generator.aclose()
        return seen

    for decorator in record(), replay():
        assert asyncio.run(main(decorator(talk)())) == ["sent", "caught"]
    assert len(server.requests) == 1


def test_the_decorator_covers_coroutines_and_generators(run, send, server, record, replay):
    server.respond = answers_with_the_prompt

    def functions(decorator):
        @decorator
        def plain():
            return send(server.chat_url, chat("a")).status

        @decorator
        def generator():
            yield send(server.chat_url, chat("b")).status

        @decorator
        async def coroutine(fetch):
            return await fetch(chat("c"))

        @decorator
        async def async_generator(fetch):
            yield await fetch(chat("d"))

        async def collect(fetch):
            return [item async for item in async_generator(fetch)]

        return plain(), list(generator()), run(coroutine), run(collect)

    live = functions(record())
    server.stop()
    assert functions(replay()) == live


def test_aiohttp_forms_generators_and_lines(server, record, replay):
    async def work():
        async def pieces():
            yield b"first "
            yield b"second"

        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", b"\xff\x00", filename="a.bin")
        async with aiohttp.ClientSession() as session:
            results = []
            for data in (form, pieces()):
                async with session.post(f"{server.url}/upload", data=data) as response:
                    results.append([line async for line in response.content])
            return results

    server.respond = lambda request: sse_reply(b"data: 1\n", b"\n")
    for cassette in (record, replay):
        with cassette(include_hosts="127.0.0.1"):
            assert asyncio.run(work()) == [[b"data: 1\n", b"\n"]] * 2
    assert b"\xff\x00" in server.requests[0].body
    assert [request.body for request in server.requests[1:]] == [b"first second"]


def test_two_tasks_in_one_block_each_close_their_own_cassette(server, record, replay):
    server.respond = answers_with_the_prompt

    async def main(block):
        second_is_in, first_is_out = asyncio.Event(), asyncio.Event()

        async def first():
            with block:
                await second_is_in.wait()
            first_is_out.set()

        async def second():
            with block as cassette:
                second_is_in.set()
                await first_is_out.wait()
                async with httpx.AsyncClient() as client:
                    await client.post(server.chat_url, json=chat("a"))
            return len(cassette.calls)

        return (await asyncio.gather(first(), second()))[1]

    assert [asyncio.run(main(block())) for block in (record, replay)] == [1, 1]
    assert len(server.requests) == 1
