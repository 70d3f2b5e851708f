"""cuemark beside cassetter on WebSockets, both matching every message: python benchmarks/sockets.py

Total is the CPU time to open a cassette, replay a Realtime session through `websockets.connect` and close
it. cuemark gives the app the library's real connection, and cassetter a look-alike that skips the
protocol. So overhead is the total less the same session on that same kind of connection, answered from
memory with no cassette. Each tool runs in a process of its own.
"""

import asyncio
import base64
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
from collections import deque
from pathlib import Path
from time import process_time

import websockets
from websockets.asyncio.client import connect
from websockets.frames import TEXT, Frame
from websockets.sync.server import serve
from websockets.utils import accept_key

TOOLS = ("cuemark", "cassetter")


def turn(number, deltas, audio=0):
    """The client's messages, and the server's."""
    noise = random.Random(number)

    def sound():
        return base64.b64encode(noise.randbytes(4800)).decode()  # a tenth of a second

    def event(kind, **fields):
        return json.dumps({"type": kind, "event_id": f"event_{noise.getrandbits(80):x}", **fields})

    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": f"Ask {number}"}]}
    sent = [{"type": "input_audio_buffer.append", "audio": sound()} for _ in range(audio)]
    sent += [{"type": "conversation.item.create", "item": item}, {"type": "response.create"}]
    ids = {"response_id": f"resp_{number}", "item_id": f"item_{number}", "output_index": 0}
    got = [event("response.created", response={"id": ids["response_id"]})]
    got += [event("response.output_text.delta", **ids, delta=f" word{n}") for n in range(deltas)]
    got += [event("response.output_audio.delta", **ids, delta=sound()) for _ in range(audio)]
    return list(map(json.dumps, sent)), [*got, event("response.done", response={"id": ids["response_id"]})]


WORK = {
    "one short turn": lambda: [turn(0, 20)],
    "5 turns": lambda: [turn(number, 40) for number in range(5)],
    "40 turns": lambda: [turn(number, 40) for number in range(40)],
    "3,000 messages in one turn": lambda: [turn(0, 3000)],
    "30 s of audio each way": lambda: [turn(number, 20, audio=100) for number in range(3)],
}


async def talk(connection, work):
    async with connection as ws:
        for sent, got in work:
            for message in sent:
                await ws.send(message)
            for message in got:
                assert await ws.recv() == message


class LookAlike:
    def __init__(self, work):
        self.left = deque(message for _, got in work for message in got)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *failure): ...
    async def send(self, message): ...
    async def recv(self):
        return self.left.popleft()


class Wire(asyncio.Transport):
    """Answers the nth message with those that are ready. Like cuemark, it builds and parses no frames."""

    def __init__(self, connection, answers):
        self.connection, self.answers, self.loop = connection, iter(answers), connection.loop
        connection.protocol.send_text = self.send_text

    def send_text(self, data):
        if messages := next(self.answers):
            self.loop.call_soon(self.hand_over, messages)

    def hand_over(self, messages):
        for message in messages:
            self.connection.process_event(Frame(TEXT, message))

    def write(self, data):
        if data.startswith(b"GET"):
            accept = accept_key(re.search(r"Key: (\S+)", data.decode())[1])
            head = f"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}"
            self.loop.call_soon(self.connection.data_received, f"HTTP/1.1 101 OK\r\n{head}\r\n\r\n".encode())
        else:
            self.loop.call_soon(self.connection.data_received, b"\x88\x02\x03\xe8")
            self.loop.call_soon(self.connection.connection_lost, None)

    def is_closing(self):
        return False

    def set_write_buffer_limits(self, *limits): ...
    def pause_reading(self): ...
    def resume_reading(self): ...


def from_memory(tool, url, work):
    """A function that makes a connection."""
    if tool == "cassetter":
        return lambda: LookAlike(work)
    answers = []
    for sent, got in work:
        answers += [[]] * (len(sent) - 1) + [list(map(str.encode, got))]

    class Connect(connect):
        async def open_tcp_connection(self):
            connection = self.factory(self.ws_uri)
            connection.connection_made(Wire(connection, answers))
            return connection

    return lambda: Connect(url)


def opener(tool, path):
    if tool == "cuemark":
        import cuemark
        from cuemark.storage import parsed

        def cassette(record):
            parsed.forget()  # cassetter parses the file in every round
            return cuemark.use_cassette(path, record="all") if record else cuemark.use_cassette(path)

        return cassette
    import cassetter

    options = {"match_on": ["method", "uri", "body"], "intercept": ["websockets"]}
    return lambda record: cassetter.use_cassette(
        str(path), record_mode="all" if record else "none", **options
    )


def cpu_ms(function):
    start = process_time()
    function()
    return (process_time() - start) * 1000


def measure(tool, name):
    work = WORK[name]()

    def answer(ws):
        for sent, got in work:
            for _ in sent:
                ws.recv()
            for message in got:
                ws.send(message)
        list(ws)

    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        cassette = opener(tool, Path(folder, "session.json" if tool == "cuemark" else "session.yaml"))

        async def use(record):
            with cassette(record):
                await talk(websockets.connect(url), work)

        with serve(answer, "127.0.0.1", 0) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1/realtime?model=m"
            runner.run(use(True))
        bare = from_memory(tool, url, work)
        rounds = [
            (cpu_ms(lambda: runner.run(use(False))), cpu_ms(lambda: runner.run(talk(bare(), work))))
            for _ in range(200 if len(work[0][1]) < 30 else 21)
        ]
    return [statistics.median(total for total, _ in rounds), statistics.median(a - b for a, b in rounds)]


def main():
    print("| Session | Overhead: cuemark | cassetter | Ratio | Total: cuemark | cassetter |")
    print("|---|---|---|---|---|---|")
    for name in WORK:
        (total, ours), (other, theirs) = (
            json.loads(subprocess.check_output([sys.executable, __file__, tool, name])) for tool in TOOLS
        )
        times = f"{ours:.2f} ms | {theirs:.2f} ms | {ours / theirs:.2f} | {total:.2f} ms | {other:.2f} ms"
        print(f"| {name} | {times} |")


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if sys.argv[1:] else main()
