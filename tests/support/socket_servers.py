"""WebSocket servers on loopback that answer as the providers do, and one way to drive each client."""

import asyncio
import itertools
import json
import threading
import time
import warnings
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

_numbers = itertools.count(1)


@dataclass
class Served:
    port: int = 0
    connections: int = 0
    heard: list = field(default_factory=list)

    def url(self, path="/v1/realtime?model=gpt-realtime", host="127.0.0.1"):
        return f"ws://{host}:{self.port}{path}"


@contextmanager
def serving(handler, **options):
    served = Served()

    def handle(ws):
        served.connections += 1
        with suppress(ConnectionClosed):
            handler(ws, served)

    with serve(handle, "127.0.0.1", 0, **options) as server:
        served.port = server.socket.getsockname()[1]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield served


def events(ws, served):
    for message in ws:
        served.heard.append(event := json.loads(message))
        yield event


def answer(text, kind="done", **more):
    response = {"id": f"resp_{next(_numbers)}", "output": []}
    usage = {"input_tokens": 9, "output_tokens": 3, "input_token_details": {"cached_tokens": 4}}
    yield {"type": "response.created", "response": response, **more}
    for word in text.split(" "):
        yield {"type": "response.output_text.delta", "delta": word + " ", **more}
    yield {"type": f"response.{kind}", "response": {**response, "usage": usage}, **more}


def realtime(ws, served, gap_s=0, reply=lambda said: f"you said {said}"):
    ws.send(json.dumps({"type": "session.created", "session": {"id": f"sess_{next(_numbers)}"}}))
    said = ""
    for event in events(ws, served):
        if event["type"] == "conversation.item.create":
            said = event["item"]["content"][0]["text"]
        elif event["type"] == "response.create":
            for one in answer(reply(said)):
                time.sleep(gap_s)
                ws.send(json.dumps(one))
        elif event["type"] == "wrong":
            ws.send(json.dumps({"type": "error", "error": {"event_id": event["event_id"]}}))


def said(text):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    return [json.dumps({"type": "conversation.item.create", "item": item}), '{"type": "response.create"}']


@dataclass
class Ended:
    code: int


class Client:
    """The same few calls for every client. `recv` gives `Ended` for the close."""

    def __init__(self, kind, url, headers=None):
        self.kind, self.url, self.headers = kind, url, headers or {}

    async def __aenter__(self):
        if self.kind == "aiohttp":
            import aiohttp

            self.http = aiohttp.ClientSession()
            try:
                self.ws = await self.http.ws_connect(self.url, headers=self.headers, compress=15)
            except BaseException:
                await self.http.close()
                raise
        elif self.kind == "sync":
            from websockets.sync.client import connect

            self.ws = connect(self.url, additional_headers=self.headers).__enter__()
        elif self.kind == "legacy":
            with warnings.catch_warnings(action="ignore"):
                from websockets.legacy.client import connect
            self.ws = await connect(self.url, extra_headers=self.headers)
        else:
            from websockets.asyncio.client import connect

            self.ws = await connect(self.url, additional_headers=self.headers)
        return self

    async def __aexit__(self, *failure):
        if (closing := self.ws.close()) is not None:
            await closing
        if self.kind == "aiohttp":
            await self.http.close()

    async def send(self, *messages):
        for message in messages:
            if self.kind == "aiohttp":
                await (self.ws.send_str if isinstance(message, str) else self.ws.send_bytes)(message)
            elif (sending := self.ws.send(message)) is not None:
                await sending

    async def recv(self, timeout=20):
        if self.kind == "aiohttp":
            message = await self.ws.receive(timeout)
            is_data = message.type.name in ("TEXT", "BINARY")
            return message.data if is_data else Ended(message.data if message.type.name == "CLOSE" else 1006)
        try:
            if self.kind == "sync":
                return self.ws.recv(timeout)
            return await asyncio.wait_for(self.ws.recv(), timeout)
        except ConnectionClosed as closed:
            return Ended(closed.rcvd.code if closed.rcvd else 1006)

    async def ask(self, text, timeout=20):
        await self.send(*said(text))
        words = ""
        while not isinstance(message := await self.recv(timeout), Ended):
            if (event := json.loads(message))["type"] == "response.done":
                return words.strip()
            words += event.get("delta", "")
        return words, message.code


def chat(url, *texts, kind="asyncio", headers=None, timeout=20):
    async def main():
        async with Client(kind, url, headers) as client:
            return [await client.ask(text, timeout) for text in texts]

    return run(kind, main())


def run(kind, main):
    return import_module("uvloop" if kind == "uvloop" else "asyncio").run(main)
