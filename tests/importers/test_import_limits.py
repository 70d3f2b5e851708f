"""Files built to exhaust the reader get a quick refusal, in a process with little memory."""

import gzip
import subprocess
import sys
import zlib

import brotli
import pytest
import zstandard
from foreign_files import as_yaml, interaction, write

resource = pytest.importorskip("resource")
MEGABYTE = bytes(1 << 20)


def gzipped(piece, times):
    return gzip.compress(piece) * times  # gzip members may follow each other


def coded(coding, body):
    return as_yaml(interaction(answer=body, response_headers={"content-encoding": [coding]})).encode()


def brotli_bomb():
    compressor = brotli.Compressor(quality=3, lgwin=24)
    return b"".join(compressor.process(MEGABYTE) for _ in range(600)) + compressor.finish()


def aliases():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["a0: &a0 x", *levels, "interactions: *a29"]).encode()


BOMBS = {
    "aliases": (aliases, "aliases expand"),
    "aliased text": (
        lambda: b"a: &a %s\ninteractions: [%s]" % (b"x" * 99999, b"*a," * 99999),
        "aliases expand",
    ),
    "gzip file": (lambda: gzipped(MEGABYTE, 4000), "compressed data expands"),
    "gzip of values": (
        lambda: gzip.compress(b'{"interactions":[') + gzipped(b"[]," * 300_000, 50),
        "expands",
    ),
    "gzip body": (lambda: coded("gzip", gzipped(MEGABYTE, 1000)), "compressed data expands"),
    "gzip of gzip": (lambda: coded("gzip, gzip", gzip.compress(gzipped(MEGABYTE, 9000))), "expands"),
    "deflate body": (lambda: coded("deflate", zlib.compress(MEGABYTE) * 1000), "compressed data expands"),
    "brotli body": (lambda: coded("br", brotli_bomb()), "compressed data expands"),
    "zstd body": (lambda: coded("zstd", zstandard.compress(MEGABYTE) * 9000), "compressed data expands"),
    "flow nesting": (lambda: b"interactions: " + b"[" * 1_000_000, "nested more|nesting depth"),
    "block nesting": (lambda: b"interactions:\n" + b"- " * 1_000_000, "nested more than 200 levels"),
    "json nesting": (lambda: b'{"interactions":' + b"[" * 500_000 + b"]" * 500_000 + b"}", "depth|nested"),
}


def little_memory():
    resource.setrlimit(resource.RLIMIT_AS, (700 << 20, 700 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_and_the_next_file_is_still_read(name, tmp_path):
    build, problem = BOMBS[name]
    (tmp_path / "bomb.yaml").write_bytes(build())
    write(tmp_path / "sound.yaml")
    done = subprocess.run(
        [sys.executable, "-m", "cuemark", "import", ".", "--to", "out"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=little_memory,
    )
    assert done.returncode == 2
    pytest.LineMatcher(done.stderr.splitlines()).re_match_lines(
        [f".*Cannot read the cassette bomb.yaml.*({problem})"]
    )
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["sound.json"]
