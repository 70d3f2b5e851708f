import pytest
from browser import chromium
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


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while it is open, Playwright's event loop runs in this thread."""
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a report, which must load nothing and raise no error."""
    pages, trouble = [], []

    def run(path, address="", width=1280):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 720}))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on(
            "request", lambda sent: sent.url.startswith((path.as_uri(), "blob:")) or trouble.append(sent.url)
        )
        page.goto(path.as_uri() + address)
        page.wait_for_selector("h2" if address else ".headline", state="attached")
        return page

    yield run
    for page in pages:
        page.close()
    assert trouble == []


@pytest.fixture
def first_test(visit):
    """Opens a report, and then the test at the top of its list."""

    def run(path):
        page = visit(path)
        page.locator(".test").first.click()
        page.wait_for_selector("h2")
        return page

    return run
