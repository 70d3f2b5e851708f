from functools import partial

import pytest
from clients import BY_NAME

import cuemark
from cuemark.engine import runs, settings


@pytest.fixture(autouse=True)
def _use_cassette_as_outside_pytest(monkeypatch):
    """So it warns of what it did not save, and neither this run's flags nor its summary are involved."""
    run = settings.Run()
    monkeypatch.setattr(runs, "started", [lambda: run])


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
