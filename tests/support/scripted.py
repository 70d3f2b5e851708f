"""A loopback HTTP server that answers from a script. It is for timing, faults and odd bytes."""

import json
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP = object()  # as a step: close the connection here


@dataclass
class Reply:
    """Each step is bytes to send, seconds to wait, or DROP. With `body` instead, it has a Content-Length."""

    steps: list = field(default_factory=list)
    body: bytes | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0  # before the head


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: bytes
    port: int  # the client's, which tells one connection from another

    @property
    def json(self):
        return json.loads(self.body)


def json_reply(value, status=200, headers=None, delay=0):
    headers = {"content-type": "application/json", **(headers or {})}
    return Reply(body=json.dumps(value).encode(), status=status, headers=headers, delay=delay)


def sse(value, event=None):
    data = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return (f"event: {event}\n" if event else "").encode() + f"data: {data}\n\n".encode()


def sse_reply(*steps, headers=None, delay=0):
    return Reply(list(steps), headers={"content-type": "text/event-stream", **(headers or {})}, delay=delay)


def completion(text, **usage):
    """An OpenAI chat completion."""
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7, **usage},
    }


def delta(text):
    """One frame of an OpenAI chat stream."""
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": None}
    return sse(
        {
            "id": "chatcmpl-1",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "m",
            "choices": [choice],
        }
    )


DONE = sse("[DONE]")


def chat(text="Hi", **fields):
    """The body of a chat request."""
    return {"model": "m", "messages": [{"role": "user", "content": text}], **fields}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _body(self):
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _answer(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        received = Received(self.command, self.path, headers, self._body(), self.client_address[1])
        self.server.requests.append(received)
        reply = self.server.script.popleft() if self.server.script else self.server.respond(received)
        self.server.stopping.wait(reply.delay)
        if reply.steps[:1] == [DROP]:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if reply.body is not None:
            self.send_header("content-length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body)
            return
        chunked = "content-length" not in reply.headers
        if chunked:
            self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for step in reply.steps:
            if step is DROP or self.server.stopping.is_set():
                self.close_connection = True
                return
            if not isinstance(step, bytes):
                self.server.stopping.wait(step)
            elif step:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(step), step) if chunked else step)
        self.wfile.write(b"0\r\n\r\n" if chunked else b"")

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = _answer

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """Gives the replies queued by `reply`, then those of `respond`. `requests` is what it received."""

    request_queue_size = 1024

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.chat_url = f"{self.url}/v1/chat/completions"
        self.requests = []
        self.script = deque()
        self.respond = lambda request: json_reply({"error": {"message": "nothing is scripted"}}, 418)
        self.stopping = threading.Event()
        self._connections = []

    def reply(self, *replies):
        self.script.extend(replies)

    def process_request(self, request, address):
        self._connections.append(request)
        super().process_request(request, address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        """From here on, a call that goes live fails."""
        if not self.stopping.is_set():
            self.stopping.set()
            self.shutdown()
            for connection in self._connections:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
            self.server_close()
