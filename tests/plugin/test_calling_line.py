"""A miss names the app's line, and nothing of the libraries between that line and us."""

import pytest

KEY = "k7Qw2Lp9Zx4Vb6Nm1Rt8Yh3J"
CALLS = f"""
import asyncio, contextlib, threading, unittest, httpx

pytestmark = pytest.mark.cassette
URL, BODY = os.environ["CHAT_URL"], {{"model": "m", "messages": []}}

def summarise():
    httpx.post(URL, json=BODY, headers={{"authorization": "Bearer {KEY}"}})

async def summarise_async():
    async with httpx.AsyncClient() as client:
        await client.post(URL, json=BODY)

def test_plain():
    summarise()

def test_swallowed():
    with contextlib.suppress(BaseException):
        summarise()

def test_thread():
    (thread := threading.Thread(target=summarise)).start()
    thread.join()

def test_async():
    asyncio.run(summarise_async())

def test_task():
    async def main():
        await asyncio.wait([asyncio.create_task(summarise_async())])
    (thread := threading.Thread(target=lambda: asyncio.run(main()))).start()
    thread.join()

class TestOld(unittest.TestCase):
    def test_method(self):
        summarise()
"""


@pytest.mark.parametrize("test", ["plain", "swallowed", "thread", "async", "task", "method"])
def test_a_miss_shows_the_calling_line_and_no_key(project, test):
    project.write(CALLS)
    ran = project.run("-k", f"test_{test}", "--tb=long", "--showlocals", "--junitxml=junit.xml")
    for text in (ran.output, (project.path / "junit.xml").read_text("utf-8")):
        assert ("14: in summarise_async" if test in ("async", "task") else "10: in summarise") in text
        assert KEY not in text and "_client.py" not in text


def test_a_debugger_gets_the_apps_frames(project):
    project.write(CALLS)
    hook = (
        "def pytest_exception_interact(call):\n    print([one.name for one in call.excinfo.traceback][-2:])"
    )
    project.write(hook, "conftest.py")
    assert "['test_swallowed', 'summarise']" in project.run("-k", "swallowed").output


def test_a_call_outside_any_cassette_shows_its_line_and_no_key(project):
    project.write("[tool.cuemark]", "pyproject.toml")
    unmarked = CALLS.replace("pytest.mark.cassette", "[]")
    project.write(unmarked.replace('["CHAT_URL"]', '["CHAT_URL"].replace("127.0.0.1", "127.1")'))
    output = project.run("-k", "swallowed").output
    assert "outside any cassette" in output and "test_app.py:10: in summarise" in output
    assert KEY not in output
