"""A child that makes no call behaves as it does without cuemark, and its starter keeps nothing of it."""

import asyncio
import gc
import os
import platform
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import needs
import pytest

import cuemark
from cuemark.session.cassette import log_of

JOINED = "import http.client, os, sys\n"


def python(code, **more):
    return subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60, **more).strip()


def shell(command, **more):
    return subprocess.check_output(command, shell=True, text=True, **more).strip()


def test_a_python_child_loads_cuemark_only_before_an_import_that_could_call(replay):
    say = "print('cuemark' in sys.modules)\n"
    with replay():
        assert python(f"import json, sys, time\n{say}import urllib.request\n{say}").split() == [
            "False",
            "True",
        ]


@pytest.mark.skipif(sys.platform != "linux", reason="looks in /proc")
def test_a_python_child_has_no_thread_and_no_descriptor_of_ours(replay):
    code = JOINED + "print(len(os.listdir('/proc/self/task')), *os.listdir('/proc/self/fd'))"
    alone = python(code)
    with replay():
        assert python(code) == alone


def test_a_fork_may_close_every_descriptor_and_use_the_numbers(tmp_path):
    code = """if True:
        import cuemark, os, sys
        with cuemark.use_cassette("c.json"):
            if not (child := os.fork()):
                os.closerange(3, 64)
                logs = [open(f"{number}.log", "w") for number in range(9)]
                for log in logs:
                    log.write("kept")
                sys.exit()
            os.waitpid(child, 0)
    """
    python(code, cwd=tmp_path)
    assert [log.read_text() for log in tmp_path.glob("*.log")] == ["kept"] * 9


def test_a_child_inherits_what_only_the_c_library_knows(replay, request):
    request.addfinalizer(lambda: os.unsetenv("COLOUR"))
    with replay():
        os.putenv("COLOUR", "red")
        assert shell("echo $COLOUR ${CUEMARK_PARENT:+joined}") == "red joined"
        said = shell("echo $COLOUR ${CUEMARK_PARENT:+joined}", preexec_fn=lambda: os.putenv("COLOUR", "blue"))
    assert said == "blue joined"


@pytest.mark.parametrize("given", ["", "lib:", ":lib", "lib"])
def test_a_childs_import_path_is_its_own(given, replay, tmp_path):
    (tmp_path / "bin").mkdir()
    (script := tmp_path / "bin" / "main.py").write_text(JOINED + "print(sys.path)")
    command, env = [sys.executable, script], {"PYTHONPATH": given}
    alone = subprocess.check_output(command, cwd=tmp_path, env=env)
    with replay():
        assert subprocess.check_output(command, cwd=tmp_path, env=env) == alone


def test_system_is_the_real_one_and_its_variables_go_with_it(replay):
    with replay(), mock.patch("subprocess.Popen", None):
        assert os.system('[ -n "$CUEMARK_PARENT" ] && exit 7') == 7 << 8
    assert os.system('[ -z "$CUEMARK_PARENT$https_proxy" ]') == 0


def test_another_user_may_read_the_roots_which_hold_only_certificates(replay, tmp_path):
    (own := tmp_path / "own.pem").write_text("-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n")
    with replay():
        roots = Path(shell("echo $SSL_CERT_FILE", env={"SSL_CERT_FILE": own}))
    assert roots.stat().st_mode & roots.parent.stat().st_mode & 0o004
    assert "CERTIFICATE" in roots.read_text() and "PRIVATE" not in roots.read_text()


def test_neither_a_finished_child_nor_its_closed_cassette_is_kept(replay):
    with replay() as cassette:
        with subprocess.Popen(["true"]) as child:
            process, session = weakref.ref(child), weakref.ref(log_of(cassette))
        del child
        assert process() is None
    del cassette
    gc.collect()
    assert session() is None


def test_a_child_whose_cassette_has_been_freed_does_not_use_the_next(server, record, tmp_path):
    with record():
        env = dict(line.split("=", 1) for line in shell("env | grep ^http_proxy").splitlines())
    gc.collect()
    with cuemark.use_cassette(tmp_path / "next.json", record="missing") as cassette:
        said = shell(f"curl -s -x {env['http_proxy']} -d {{}} {server.chat_url}")
    assert "after that cassette had closed" in said
    assert (cassette.calls, server.requests) == ([], [])


async def start_on_a_loop(*command):
    return await (await asyncio.create_subprocess_exec(*command)).wait()


@pytest.mark.parametrize("start", [subprocess.run, lambda command: asyncio.run(start_on_a_loop(*command))])
def test_no_traceback_shows_the_environment(start, replay, monkeypatch):
    monkeypatch.setenv("AAA_PASSWORD", "sesame"[::-1])
    with replay(), pytest.raises(FileNotFoundError) as failure:
        start(["no-such-program"])
    shown = failure.getrepr(funcargs=True, showlocals=True, tbfilter=False, truncate_locals=False)
    assert "no-such-program" in str(shown) and "sesame"[::-1] not in str(shown)


def test_what_python_runs_to_learn_of_the_machine_is_not_followed(replay):
    with replay() as cassette:
        platform.architecture()
    assert not log_of(cassette).senders.are_several


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_the_first_child_does_not_block_an_event_loop(loop, tmp_path):
    needs.before_python_3_15("blockbuster")
    needs.before_python_3_15(loop)
    code = f"""if True:
        import asyncio, blockbuster, cuemark, {loop}

        async def main():
            excluded = ["cuemark.clients.children.starting"]
            with blockbuster.blockbuster_ctx("cuemark", excluded_modules=excluded):
                child = await asyncio.create_subprocess_shell("echo ${{CUEMARK_PARENT:+joined}}")
                await child.wait()

        with cuemark.use_cassette("c.json"):
            {loop}.run(main())
    """
    assert python(code, cwd=tmp_path) == "joined"
