import pytest
from pages import LONG, answer, turns

import cuemark
from cuemark.cli import main


@pytest.fixture
def agent(server, send, tmp_path):
    """Records three turns of 2,000 tokens. A broken agent's last system prompt opens with another time."""

    def run(name, *, broken=False, model="m", provider=None, tokens=2000):
        times = ["09:00:00", "09:00:00", "09:00:07" if broken else "09:00:00"]
        reads = [0, tokens, 0 if broken else tokens]
        server.reply(*(answer(f"Answer {turn}", tokens, read) for turn, read in enumerate(reads)))
        providers = {server.url: provider} if provider else {}
        with cuemark.use_cassette(tmp_path / f"cassettes/{name}.json", record="all", providers=providers):
            for body in turns(*(f"{time} {LONG}" for time in times), model=model):
                send(server.chat_url, body)

    return run


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Runs `cuemark report`, and gives the page's path."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(["report", *map(str, arguments)]) == status
        return tmp_path / "cuemark-report.html"

    return run
