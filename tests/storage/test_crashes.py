"""A cassette is the old one or the new one, whole, whatever happens while it is written."""

import itertools
import subprocess
import sys

import needs
from scripted import chat, completion, json_reply

from cuemark import CassetteFile

# Each child records three calls over and over until it is killed. The parent then replays the file.
KILLER = """
import json, os, random, signal, sys, time, urllib.request
import cuemark

path, url = sys.argv[1:]

def run(mode):
    with cuemark.use_cassette(path, record=mode) as cassette:
        for number in range(3):
            body = json.dumps({"model": "m", "messages": [{"role": "user", "content": str(number)}]})
            with urllib.request.urlopen(url, body.encode()) as response:
                response.read()
    return [len(call.text) for call in cassette.calls]

run("all")
start = time.perf_counter()
expected = run("all")
cycle, chance, versions = time.perf_counter() - start, random.Random(0), set()
for _ in range(200):
    if not (child := os.fork()):
        while True:
            run("all")
    time.sleep(chance.uniform(0, 2.5 * cycle))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    assert run("none") == expected
    versions.add(os.stat(path).st_mtime_ns)
run("all")
print(len(versions))
"""

FULL_DISK = """
import json, resource, signal, sys, urllib.request
import cuemark

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
with cuemark.use_cassette(sys.argv[1], record="all"):
    urllib.request.urlopen(sys.argv[2], b'{"model": "m"}').read()
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))  # a write past this fails, as on a full disk
"""


@needs.posix("fork")
def test_200_kills_at_random_moments(server, path):
    answers = map("{:x>100000}".format, itertools.count())  # an unchanged one would not be saved
    server.respond = lambda request: json_reply(completion(next(answers)))
    result = subprocess.run(
        [sys.executable, "-c", KILLER, path, server.chat_url], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 1  # some children did get as far as saving
    assert list(path.parent.iterdir()) == [path]


@needs.posix("a limit on the size of files")
def test_a_full_disk(send, server, record, path):
    server.reply(json_reply(completion("old")), json_reply(completion("x" * 100_000)))
    with record():
        send(server.chat_url, chat())
    before = path.read_bytes()
    result = subprocess.run(
        [sys.executable, "-c", FULL_DISK, path, server.chat_url], capture_output=True, text=True
    )
    assert f"Cannot save the cassette {path}" in result.stderr
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_two_runs_that_overlap_both_keep_their_recordings(send, server, record, path):
    server.respond = lambda request: json_reply(completion("a"))
    with record():
        send(server.chat_url, chat("first"))
        with record():
            send(server.chat_url, chat("second"))
    assert CassetteFile(path).stats.size == 2
