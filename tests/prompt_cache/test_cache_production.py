"""`project`, `expand` and the ledger run in an app, which must not pay for the test tool."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def loaded():
    app = Path(__file__).with_name("production_app.py")
    return set(subprocess.check_output([sys.executable, app], text=True).split())


def test_they_load_no_library_but_orjson(loaded):
    packages = {name.partition(".")[0] for name in loaded}
    assert packages - sys.stdlib_module_names == {"cuemark", "orjson"}
    assert not packages & {"asyncio", "http", "socket", "ssl", "subprocess"}


def test_they_load_nothing_that_records_hides_or_replays(loaded):
    ours = {name.removeprefix("cuemark.") for name in loaded if name.startswith("cuemark.")}
    assert {name.partition(".")[0] for name in ours} == {"errors", "compress", "llm", "wire"}
    assert {name for name in ours if name.startswith("wire.")} == {
        "wire.jsonio",
        "wire.patterns",
        "wire.text",
    }
    assert not ours & {"llm.calls", "llm.endpoints", "prompt_cache.judging", "compress.check"}
