import pytest
from foreign import Ran

from cuemark.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `cuemark` with `tmp_path` as the current folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return Ran(main(list(map(str, arguments))), *capsys.readouterr())

    return run
