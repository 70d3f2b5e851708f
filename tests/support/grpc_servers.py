"""Real gRPC servers on loopback, and clients that call them alike through the sync and the asyncio API."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
from google.protobuf.type_pb2 import Field as Note  # any message with a `name` would do
from xai_sdk.proto import chat_pb2, chat_pb2_grpc

KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
TRAILERS = (("x-left", "7"), ("x-both", "late"), ("x-raw-bin", b"\0\xff"))


@dataclass
class Running:
    target: str
    stop: object


@contextmanager
def serving(add, credentials=None):
    with ThreadPoolExecutor(4) as pool:
        server = grpc.server(pool)
        add(server)
        address = "127.0.0.1:0"
        port = (
            server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        )
        server.start()
        try:
            yield Running(f"127.0.0.1:{port}", lambda: server.stop(None).wait())
        finally:
            server.stop(None).wait()


def _answers(notes, context, copies):
    """A note's name says what to do."""
    context.send_initial_metadata([("x-both", "early")])
    context.set_trailing_metadata(TRAILERS)
    for note in notes:
        for number in range(copies):
            if note.name == "fail" and number == copies - 1:
                context.abort(grpc.StatusCode.FAILED_PRECONDITION, "nö\nway")
            while note.name == "hang" and number == copies - 1 and context.is_active():
                time.sleep(0.005)
            if note.name == "slow":
                time.sleep(0.06)
            yield Note(name=note.name.upper(), number=number)


def echo(server):
    def joined(notes, context):
        return next(_answers([Note(name="".join(note.name for note in notes))], context, 1))

    def conversation(notes, context):
        yield from _answers(notes, context, 2)
        yield Note(name="bye")

    behaviours = {
        "unary_unary": lambda note, context: next(_answers([note], context, 1)),
        "unary_stream": lambda note, context: _answers([note], context, 3),
        "stream_unary": joined,
        "stream_stream": conversation,
    }
    handlers = {
        kind: getattr(grpc, f"{kind}_rpc_method_handler")(run, Note.FromString, Note.SerializeToString)
        for kind, run in behaviours.items()
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Echo", handlers)])


def method(channel, kind):
    return getattr(channel, kind)(f"/test.Echo/{kind}", Note.SerializeToString, Note.FromString)


@dataclass
class Seen:
    """All that an app can learn from a call."""

    names: list = field(default_factory=list)
    raised: bool = False
    code: object = None
    details: str = ""
    initial: list = None
    trailing: list = None


def _request(kind, names):
    notes = [Note(name=name) for name in names]
    return iter(notes) if kind.startswith("stream") else notes[0]


def call_sync(target, kind, *names, **options):
    seen = Seen()
    with grpc.insecure_channel(target) as channel:
        stub, request = method(channel, kind), _request(kind, names)
        try:
            if kind.endswith("unary"):
                answer, call = stub.with_call(request, **options)
                seen.names.append(answer.name)
            else:
                call = stub(request, **options)
                seen.names.extend(answer.name for answer in call)
        except grpc.RpcError as error:
            seen.raised, call = True, error
        assert isinstance(call, grpc.Call) and isinstance(call, grpc.Future) and call.done()
        seen.code, seen.details = call.code(), call.details() or ""
        seen.initial = [(one.key, one.value) for one in call.initial_metadata()]
        seen.trailing = [(one.key, one.value) for one in call.trailing_metadata()]
    return seen


def call_aio(target, kind, *names, **options):
    async def run():
        seen = Seen()
        async with grpc.aio.insecure_channel(target) as channel:
            call = method(channel, kind)(_request(kind, names), **options)
            try:
                if kind.endswith("unary"):
                    seen.names.append((await call).name)
                else:
                    async for answer in call:
                        seen.names.append(answer.name)
            except grpc.aio.AioRpcError:
                seen.raised = True
            assert call.done() and not call.cancel()
            seen.code, seen.details = await call.code(), await call.details()
            seen.initial, seen.trailing = (
                list(await call.initial_metadata()),
                list(await call.trailing_metadata()),
            )
        return seen

    return asyncio.run(run())


class Grok(chat_pb2_grpc.ChatServicer):
    """Asks for the first tool that it is offered, and otherwise greets."""

    def add(self, server):
        chat_pb2_grpc.add_ChatServicer_to_server(self, server)

    def _message(self, request):
        if request.tools and request.messages[-1].role != chat_pb2.ROLE_TOOL:
            function = {"name": request.tools[0].function.name, "arguments": '{"city":"Oslo"}'}
            return {"tool_calls": [{"id": "call_1", "type": 1, "function": function}]}
        return {"content": "Hello there"}

    def _rest(self, request):
        usage = {"prompt_tokens": 9, "completion_tokens": 2, "cached_prompt_text_tokens": 4}
        return {"id": "r1", "model": request.model, "usage": usage, "created": {"seconds": 1_700_000_000}}

    def GetCompletion(self, request, context):
        output = {
            "message": {"role": "ROLE_ASSISTANT", **self._message(request)},
            "finish_reason": "REASON_STOP",
        }
        return chat_pb2.GetChatCompletionResponse(outputs=[output], **self._rest(request))

    def GetCompletionChunk(self, request, context):
        message = self._message(request)
        deltas = [{"content": "Hello"}, {"content": " there"}] if "content" in message else [message]
        for output in [
            *({"delta": delta} for delta in deltas),
            {"delta": {}, "finish_reason": "REASON_STOP"},
        ]:
            output["delta"]["role"] = "ROLE_ASSISTANT"
            yield chat_pb2.GetChatCompletionChunk(outputs=[output], **self._rest(request))
