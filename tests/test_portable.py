"""Paths and shell words. Windows is simulated by its own path rules and environment."""

import ntpath
import subprocess
from types import SimpleNamespace

import pytest

from cuemark import portable


@pytest.fixture
def windows(monkeypatch):
    """The environment variables of a simulated Windows."""
    system = SimpleNamespace(name="nt", path=ntpath, environ={})
    monkeypatch.setattr(portable, "os", system)
    return system.environ


def test_a_windows_path_gets_forward_slashes_and_stays_absolute_on_another_drive(windows):
    assert portable.relative(r"C:\app\tests\test_a.py", r"c:\app\src") == "../tests/test_a.py"
    assert portable.relative(r"D:\data\a.json", r"C:\app") == "D:/data/a.json"
    assert portable.relative(r"\\server\share\a.json", r"C:\app") == "//server/share/a.json"


@pytest.mark.parametrize("text", ["plain", "", "a b", 'it\'s "$HOME" `x` \\', "test_a[*]"])
def test_a_posix_shell_reads_back_the_argument_and_the_variable(text):
    script = f'{portable.assignment("X", text)}; printf "%s|" {portable.quoted(text)}; printenv X'
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{text}|{text}\n"


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("tests/test_a.py::test_b", "tests/test_a.py::test_b"),
        ("test_b[a&b,c]", '"test_b[a&b,c]"'),
        ("", '""'),
        ('say "hi"', '"say ""hi"""'),
        ("C:\\My files\\", '"C:\\My files\\\\"'),
    ],
)
def test_an_argument_gets_double_quotes_on_windows(windows, argument, expected):
    assert portable.quoted(argument) == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "$env:URL = 'http://a/b'"),
        ({"PROMPT": "$P$G"}, 'set "URL=http://a/b"'),
        ({"MSYSTEM": "MINGW64"}, "export URL=http://a/b"),
    ],
    ids=["PowerShell", "cmd", "Git Bash"],
)
def test_each_windows_shell_gets_its_own_assignment(windows, variables, expected):
    windows.update(variables)
    assert portable.assignment("URL", "http://a/b") == expected
