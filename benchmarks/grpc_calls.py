"""gRPC replay beside cassetter, which matches on bodies: python benchmarks/grpc_calls.py

Overhead is the CPU time to open a cassette, replay it through an xai-sdk stub on `grpc.aio` and close it,
less the time to serialize the same requests and parse the same answers, which any client spends. Both tools
parse their file in every round. cassetter has no sync client. Each tool runs in a process of its own.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import process_time

import grpc
from xai_sdk.proto import chat_pb2, chat_pb2_grpc

TOOLS = ("cuemark", "cassetter")
ABOUT = {
    "id": "eaf49755-15fc-a6fa-3c32-30a8c4df5bb7",
    "model": "grok-4",
    "system_fingerprint": "fp_4616e76413",
}


def request(number, messages=1, words=5):
    history = [
        {"role": 1 + at % 2, "content": [{"text": f"{at} " + "word " * words}]} for at in range(messages)
    ]
    return chat_pb2.GetCompletionsRequest(model="grok-4", messages=history, seed=number)


def about(number):
    usage = {"prompt_tokens": 9, "completion_tokens": number + 1}
    return ABOUT | {"created": {"seconds": 1_800_000_000, "nanos": number * 1001}, "usage": usage}


def answer(words=20):
    output = {"message": {"role": 2, "content": "word " * words}, "finish_reason": "REASON_STOP"}
    return chat_pb2.GetChatCompletionResponse(outputs=[output], **about(words))


def stream(frames):
    outputs = (
        {"delta": {"role": 2, "content": f"word{at} "}, "finish_reason": 3 * (at == frames - 1)}
        for at in range(frames)
    )
    return [chat_pb2.GetChatCompletionChunk(outputs=[one], **about(at)) for at, one in enumerate(outputs)]


WORK = {
    "one small call": lambda: [(request(0), answer())],
    "300 different calls": lambda: [(request(number), answer()) for number in range(300)],
    "one call of 1 MB each way": lambda: [(request(0, words=200_000), answer(200_000))],
    "40-turn agent, unary": lambda: [(request(turn, 2 * turn + 1, 400), answer()) for turn in range(40)],
    "40-turn agent, 60-message streams": lambda: [
        (request(turn, 2 * turn + 1, 400), stream(60)) for turn in range(40)
    ],
    "10-message stream": lambda: [(request(0), stream(10))],
    "3,000-message stream": lambda: [(request(0), stream(3000))],
}


class Chat(chat_pb2_grpc.ChatServicer):
    def __init__(self, work):
        self.work = work

    def GetCompletion(self, request, context):
        return self.work[request.seed][1]

    def GetCompletionChunk(self, request, context):
        return iter(self.work[request.seed][1])


def opener(tool, path):
    if tool == "cuemark":
        import cuemark
        from cuemark.storage import parsed

        def cassette(mode):
            parsed.forget()
            return cuemark.use_cassette(path, record=mode)

        return cassette
    import cassetter

    match = ["method", "uri", "body"]
    return lambda mode: cassetter.use_cassette(
        str(path), record_mode=mode, match_on=match, intercept=["grpc"]
    )


async def play(stub, work):
    return [
        [one async for one in stub.GetCompletionChunk(asked)]
        if type(wanted) is list
        else await stub.GetCompletion(asked)
        for asked, wanted in work
    ]


def from_memory(work):
    answers = [wanted if type(wanted) is list else [wanted] for _, wanted in work]
    wire = [[(type(one).FromString, one.SerializeToString()) for one in many] for many in answers]

    def run():
        for asked, _ in work:
            asked.SerializeToString()
        return [[parse(data) for parse, data in many] for many in wire]

    return run


async def overhead(tool, name):
    """The median in milliseconds, over two seconds of rounds."""
    work, server = WORK[name](), grpc.server(ThreadPoolExecutor(1))
    chat_pb2_grpc.add_ChatServicer_to_server(Chat(work), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with tempfile.TemporaryDirectory() as folder:
        cassette = opener(tool, Path(folder, "cassette.json" if tool == "cuemark" else "cassette.yaml"))
        with cassette("all"):
            stub = chat_pb2_grpc.ChatStub(grpc.aio.insecure_channel(f"127.0.0.1:{port}"))
            await play(stub, work)
        server.stop(1).wait()
        rounds, memory, end = [], from_memory(work), process_time() + 2
        while len(rounds) < 6 or process_time() < end:
            start = process_time()
            with cassette("none"):
                got = await play(stub, work)
            middle = process_time()
            parsed = memory()
            rounds.append((middle - start) - (process_time() - middle))
            assert got == [wanted for _, wanted in work]
            del got, parsed
        return statistics.median(rounds[1:]) * 1000


def main():
    print("| Overhead |", " | ".join(TOOLS), "| cuemark's share |\n|---|---|---|---|")
    for name in WORK:
        ours, theirs = (
            json.loads(subprocess.check_output([sys.executable, __file__, tool, name])) for tool in TOOLS
        )
        print(f"| {name} | {ours:.3g} ms | {theirs:.3g} ms | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    print(asyncio.run(overhead(*sys.argv[1:]))) if sys.argv[1:] else main()
