"""Whole pytest runs that start fast: each is forked from a process that has done the imports.

Run as a script, this is that process. It reads one run on each line, and answers with its exit code.
Windows has no fork, so there each run is a new process, which gets its line as an argument.
"""

import faulthandler
import gc
import importlib
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import dedent

import pytest
from scripted import completion, json_reply

APP = """
import json, os, urllib.request

def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    try:
        with urllib.request.urlopen(os.environ["CHAT_URL"], body) as response:
            return json.load(response)["choices"][0]["message"]["content"]
    except urllib.error.HTTPError as error:
        with error:
            error.read()  # Wine's server can abort over a socket that is closed with an answer unread
        return "fallback"
    except (OSError, ValueError, KeyError):
        return "fallback"

def end(name):
    '''Ends the test in the way that the variable `name` says.'''
    import pytest
    match os.environ.get(name):
        case "fail": raise AssertionError
        case "skip": pytest.skip()
        case "xfail": pytest.xfail()
        case "ctrl-c": raise KeyboardInterrupt
        case "kill": os.kill(os.getpid(), 9)  # SIGKILL, which Windows has no name for
"""


@dataclass
class Ran:
    code: int
    output: str


@contextmanager
def forker():
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, __file__], env=environment, **pipes) as process:
        yield process


def forget_bytecode(path):
    """Python would miss an edit that keeps a file's size and is made within the same second."""
    shutil.rmtree(path.with_name("__pycache__"), ignore_errors=True)


class Project:
    """A folder of tests whose `ask` gets its prompt back from `server`, with a serial number."""

    def __init__(self, process, folder, server):
        self._process, self.server = process, server
        self.path, self.cache, self._output = folder / "project", folder / "cache", folder / "output"
        self.write("", "pytest.ini")
        self.write(APP, "app.py")
        server.respond = self.answer

    def answer(self, request):
        return json_reply(
            completion(f"{request.json['messages'][0]['content']} #{len(self.server.requests)}")
        )

    def write(self, source, name="test_app.py"):
        head = (
            "import os, pytest\nfrom app import ask, end\n"
            if name.endswith(".py") and name != "app.py"
            else ""
        )
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(head + dedent(source), "utf-8")
        forget_bytecode(self.path / name)

    def run(self, *arguments, **variables):
        variables |= {
            "CHAT_URL": self.server.chat_url,
            "CUEMARK_CACHE_DIR": str(self.cache),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        run = [str(self.path), str(self._output), arguments, variables]
        self._process.stdin.write(json.dumps(run) + "\n")
        return Ran(int(self._process.stdout.readline()), self._output.read_text("utf-8"))

    def passes(self, *arguments, **variables):
        ran = self.run(*arguments, **variables)
        assert ran.code == 0, ran.output
        return ran.output

    def cassettes(self):
        """The text of each, by its name."""
        files = self.path.glob("**/cassettes/**/*.json")
        return {file.as_posix().partition("cassettes/")[2]: file.read_text("utf-8") for file in files}


def _run(folder, output, arguments, variables):
    os.chdir(folder)
    os.environ.update(variables)
    os.environ.pop("PYTEST_XDIST_WORKER", None)
    sys.dont_write_bytecode = True
    sys.path.insert(0, folder)
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, os.environ.get("PYTHONPATH", "")])
    faulthandler.dump_traceback_later(240, exit=True)
    with open(output, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    plugins = ("-p", "cuemark", "-p", "no:cacheprovider", "--assert=plain", "--tb=short")
    code = pytest.main([*plugins, *arguments])
    sys.stdout.flush()
    return code


def _warm_up():
    """Import what a run would, and spare the runs from collecting it."""
    ours = (
        *("plugin.runner", "plugin.fixtures.group_save", "session.record.saving", "secrets.redaction"),
        *("matching.misses.explain", "clients.flow", "clients.ownership.workers"),
    )
    for name in (*(f"cuemark.{name}" for name in ours), "filelock", "platformdirs", "urllib.request", "pdb"):
        importlib.import_module(name)
    gc.freeze()


def _forked(line):
    if not (child := os.fork()):
        os._exit(_run(*json.loads(line)))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    if sys.argv[1:]:
        os._exit(_run(*json.loads(sys.argv[1])))
    elif hasattr(os, "fork"):
        _warm_up()
        for line in sys.stdin:
            print(_forked(line), flush=True)
    else:
        for line in sys.stdin:
            print(subprocess.call([sys.executable, __file__, line], stdin=subprocess.DEVNULL), flush=True)
