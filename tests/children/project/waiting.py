import asyncio
import multiprocessing
import os
import subprocess
import urllib.request

import pytest

pytestmark = pytest.mark.cassette
URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
RETRIES = f"until curl -sf -d {{}} {URL}; do sleep 0.1; done"


def answer(results):
    results.put(urllib.request.urlopen(URL, b"{}").read())


def test_a_queue():
    results = multiprocessing.Queue()
    multiprocessing.Process(target=answer, args=[results]).start()
    results.get()


def test_an_event():
    multiprocessing.Process(target=urllib.request.urlopen, args=[URL, b"{}"]).start()
    multiprocessing.Event().wait()


def test_a_child_that_retries():
    with subprocess.Popen(RETRIES, shell=True) as child:
        child.wait()


def test_an_event_loop():
    async def main():
        await asyncio.create_subprocess_shell(RETRIES)
        await asyncio.Event().wait()

    asyncio.run(main())


def test_a_shell():
    os.system(RETRIES)
