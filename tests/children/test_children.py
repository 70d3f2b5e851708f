"""A child belongs to the cassette that started it, however it was started."""

import asyncio
import json
import multiprocessing
import os
import shlex
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import needs
import pytest
from asking import ask, ask_aloud, curl
from scripted import completion, json_reply

import cuemark

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")  # the server's thread
SUPPORT = str(Path(__file__).parents[1] / "support")
METHODS = multiprocessing.get_all_start_methods()


@pytest.fixture(autouse=True)
def _numbered_answers(server):
    server.respond = lambda request: json_reply(completion(f"answer {len(server.requests)}"))


def python(url, text="Hi", *flags):
    code = f"import sys; sys.path.insert(0, {SUPPORT!r}); import asking; print(asking.ask({url!r}, {text!r}))"
    return [sys.executable, *flags, "-c", code]


def output(command, **more):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **more).stdout.strip()


def on_a_loop(run, url):
    async def main():
        process = await asyncio.create_subprocess_exec(*python(url), stdout=subprocess.PIPE)
        return (await process.communicate())[0].decode().strip()

    return run(main())


def by_system(url, folder):
    os.system(f"{shlex.join(python(url))} > {folder / 'said'}")
    return (folder / "said").read_text().strip()


def by_posix_spawn(url, folder):
    to_file = (os.POSIX_SPAWN_OPEN, 1, folder / "said", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    os.waitpid(os.posix_spawn(sys.executable, python(url), {}, file_actions=[to_file]), 0)
    return (folder / "said").read_text().strip()


def by_fork_and_exec(url, folder):
    os.spawnv(os.P_WAIT, "/bin/sh", ["sh", "-c", f"{shlex.join(curl(url))} > {folder / 'said'}"])
    return text_of((folder / "said").read_text())


def by_process(method, url, folder):
    context = multiprocessing.get_context(method)
    process = context.Process(target=ask_aloud, args=[url, folder / "said"])
    process.start()
    process.join()
    return (folder / "said").read_text()


def by_pool(method, url, folder):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(ask, [url])


def by_executor(url, folder):
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(ask, url).result()


def text_of(body):
    return json.loads(body)["choices"][0]["message"]["content"]


def by_grandchild(url, folder):
    return text_of(
        output([sys.executable, "-c", f"import subprocess; subprocess.run({curl(url)!r}, env={{}})"])
    )


WAYS = {
    "subprocess": lambda url, folder: output(python(url)),
    "own environment": lambda url, folder: output(python(url), env={"NO_PROXY": "*"}),
    "isolated Python": lambda url, folder: output(python(url, "Hi", "-I")),
    "shell": lambda url, folder: text_of(output(shlex.join(curl(url)), shell=True)),
    "asyncio": lambda url, folder: on_a_loop(asyncio.run, url),
    "uvloop": lambda url, folder: on_a_loop(needs.before_python_3_15("uvloop").run, url),
    "system": by_system,
    "posix_spawn": by_posix_spawn,
    "fork and exec": by_fork_and_exec,
    "grandchild": by_grandchild,
    "executor": by_executor,
    **{f"{method} process": partial(by_process, method) for method in METHODS},
    **{f"{method} pool": partial(by_pool, method) for method in METHODS},
}


@pytest.mark.parametrize("way", WAYS)
def test_a_child_records_and_replays(way, server, record, replay, tmp_path):
    with record() as cassette:
        assert WAYS[way](server.chat_url, tmp_path) == "answer 1"
    assert [call.text for call in cassette.calls] == ["answer 1"]
    server.stop()
    (tmp_path / "said").unlink(missing_ok=True)
    with replay() as cassette:
        assert WAYS[way](server.chat_url, tmp_path) == "answer 1"
    assert [call.replayed for call in cassette.calls] == [True]


@pytest.mark.parametrize("command", [python, curl])
def test_a_miss_in_a_child_is_raised_though_nobody_checks_the_child(command, server, record, replay):
    with record():
        output(command(server.chat_url))
    with pytest.raises(cuemark.CassetteMiss, match=r"- Hi\n  \+ Bye"), replay():
        output(command(server.chat_url, "Bye"))
    assert len(server.requests) == 1


def test_a_miss_in_a_pool_comes_back_as_the_jobs_error(server, replay):
    with pytest.raises(cuemark.CassetteMiss), replay(), multiprocessing.get_context("fork").Pool(1) as pool:
        failure = pool.apply_async(ask, [server.chat_url])
        failure.wait(30)
    with pytest.raises(cuemark.CassetteError, match="No recording matches"):
        failure.get(0)


def test_equal_requests_of_a_pool_each_get_their_own_answer_again(server, record, replay):
    def answers(workers):
        with multiprocessing.get_context("fork").Pool(workers) as pool:
            return pool.map(ask, [server.chat_url] * 6, chunksize=1)

    with record():
        recorded = answers(3)
    server.stop()
    with replay():
        assert answers(3) == recorded
    assert len(set(recorded)) == 6


def test_a_pool_from_before_any_cassette_serves_each_from_its_own(server, tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(int).result()
        for mode in ("missing", "none"):
            for number in (1, 2):
                with cuemark.use_cassette(tmp_path / f"{number}.json", record=mode):
                    assert pool.submit(ask, server.chat_url).result() == f"answer {number}"
    assert len(server.requests) == 2


def test_a_live_test_may_use_a_pool_that_was_forked_under_the_guard(pytester, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)  # it answers in the provider's place
    pytester.makepyfile(
        asking=Path(SUPPORT, "asking.py").read_text(),
        test_it="""
        import multiprocessing, asking, pytest

        URL, POOL = "http://api.openai.com/v1/chat/completions", multiprocessing.get_context("fork").Pool(1)

        @pytest.mark.live
        def test_live():
            assert POOL.apply(asking.ask, [URL]) == "answer 1"

        def test_unmarked():
            POOL.apply(asking.ask, [URL])
        """,
    )
    pytester.makepyprojecttoml("[tool.cuemark]")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    result = pytester.runpytest_subprocess("-p", "cuemark", timeout=90)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*outside any cassette*"])
    assert len(server.requests) == 1


def test_a_child_that_outlives_its_cassette_does_not_use_the_next(server, record, tmp_path):
    go = tmp_path / "go"
    with record() as first:
        wait = f"until [ -e {go} ]; do sleep 0.01; done"
        child = subprocess.Popen(f"{wait}; {shlex.join(curl(server.chat_url))}", shell=True)
    with cuemark.use_cassette(tmp_path / "next.json", record="missing") as second:
        go.touch()
        child.wait()
    assert (second.calls, server.requests) == ([], [])
    assert "after that cassette had closed" in str(first.misses[0])


def test_a_fork_that_leaves_the_block_does_not_save_over_its_parent(server, record, path):
    is_parent = True
    try:
        with record():
            ask(server.chat_url, "first")
            is_parent = bool(child := os.fork())
            if is_parent:
                os.waitpid(child, 0)
                assert not path.exists()
    finally:
        if not is_parent:
            os._exit(0)
    assert len(cuemark.load(path).calls) == 1


def test_a_child_meets_faults(server, record, replay):
    with record():
        output(python(server.chat_url))
    with replay() as cassette:
        cassette.inject(cuemark.faults.rate_limit())
        ran = subprocess.run(python(server.chat_url), capture_output=True, text=True)
    assert "HTTP Error 429" in ran.stderr


def test_a_childs_own_sitecustomize_and_path_are_kept(replay, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    code = "import sys, sitecustomize; print(sitecustomize.__file__, sys.path[1])"
    with replay():
        said = output([sys.executable, "-c", code], env={"PYTHONPATH": str(tmp_path)})
    assert said.split() == ["mine", str(tmp_path / "sitecustomize.py"), str(tmp_path)]


def test_outside_a_cassette_a_child_gets_nothing_of_ours(replay):
    with replay():
        assert "CUEMARK_PARENT" in output(["env"])
    assert set(output(["env"], env={"A": "1"}).split()) == {"A=1"}


def test_a_patched_function_can_still_be_a_pools_job(replay):
    with replay(), multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(os.system, ["exit 1"]) == [256]


@pytest.mark.parametrize("how", ["given to Python", "given to curl", "loaded by the child"])
def test_a_secret_that_only_the_child_holds_is_not_stored(how, server, record, path):
    secret = "Zq81Kd93aB7cD9eF1gH3"
    command, env = (curl if "curl" in how else python)(server.chat_url, f"it is {secret}"), dict(os.environ)
    if "given" in how:
        env["DB_PASSWORD"] = secret
    else:
        command[-1] = f"import os; os.environ['DB_PASSWORD'] = {secret!r}; {command[-1]}"
    with record():
        output(command, env=env)
    assert "it is REDACTED" in path.read_text()


def test_a_script_keeps_its_own_module_of_a_standard_name(replay, tmp_path):
    (tmp_path / "email.py").write_text("MINE = 'mine'")
    (tmp_path / "script.py").write_text("import email; print(email.MINE)")
    with replay():
        assert output([sys.executable, tmp_path / "script.py"]) == "mine"


def test_a_python_child_whose_path_is_replaced_uses_the_proxy(server, record, tmp_path):
    with record() as cassette:
        output(f"PYTHONPATH={tmp_path} {shlex.join(python(server.chat_url))}", shell=True)
    assert len(cassette.calls) == 1


def test_http_that_a_child_writes_by_hand_is_refused_in_a_replay(server, replay):
    sent = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}"
    code = f"import socket; s = socket.create_connection({server.server_address}); s.send({sent}); s.recv(1)"
    with pytest.raises(cuemark.CassetteMiss), replay():
        output([sys.executable, "-c", code])
    assert server.requests == []


def test_a_childs_event_loop_runs_while_its_parent_decides(server, replay):
    code = f"""if True:
        import asyncio, httpx

        async def main():
            async with httpx.AsyncClient() as client:
                call = asyncio.create_task(client.post({server.chat_url!r}, json=dict(model="m")))
                await asyncio.to_thread(input)
                print("running", flush=True)
                await call

        asyncio.run(main())
    """

    def answer(call):
        child.stdin.write("\n")
        child.stdin.flush()
        return child.stdout.readline().strip()

    with replay() as cassette:
        cassette.reply(answer)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as child:
            child.wait(60)
    assert [call.text for call in cassette.calls] == ["running"]


def test_as_completed_starts_its_tasks_in_order_in_a_child_too(replay):
    code = """if True:
        import asyncio

        async def say(number):
            print(number)

        async def main():
            for done in asyncio.as_completed([say(number) for number in range(30)]):
                await done

        asyncio.run(main())
    """
    with replay():
        assert output([sys.executable, "-c", code]).split() == list(map(str, range(30)))
