from functools import partial

import pytest
from clients import BY_NAME
from foreign_files import Ran

import cuemark
from cuemark.cli import main
from cuemark.matching import config
from cuemark.matching.config import run as settings


@pytest.fixture(autouse=True)
def _use_cassette_as_outside_pytest(monkeypatch):
    """So it warns of what it did not save, and neither this run's flags nor its summary are involved."""
    run = settings.Run()
    monkeypatch.setattr(config, "runs", [lambda: run])


@pytest.fixture(params=BY_NAME)
def client(request):
    """Each supported HTTP library in turn."""
    return BY_NAME[request.param]


@pytest.fixture
def send():
    """One library, for behaviour that does not depend on which."""
    return BY_NAME["httpx2"].send


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cassette.json"


@pytest.fixture
def record(path):
    return partial(cuemark.use_cassette, path, record="missing")


@pytest.fixture
def replay(path):
    return partial(cuemark.use_cassette, path)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `cuemark` with `tmp_path` as the current folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return Ran(main(list(map(str, arguments))), *capsys.readouterr())

    return run
