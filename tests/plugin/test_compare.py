"""`record="compare"`: changed calls go live, nothing is written, and the run is set beside its recordings."""

import re
import subprocess
import sys

import pytest
from browser import chromium
from scripted import completion, json_reply

import cuemark
from cuemark.errors import CassetteWarning

COMPARE, MISSING = "--cassette-record=compare", "--cassette-record=missing"
SECRET = "sk-proj-Zk83hVq91LpWm27xT5bNc40R"
SUITE = """
import json, urllib.request

pytestmark = pytest.mark.cassette

@pytest.fixture(scope="session")
def cassette_config():
    return {"providers": {os.environ["CHAT_URL"].partition("/v1")[0]: "openai"}}

def say(text):
    body = {"model": os.environ.get("MODEL", "gpt-4o"), "messages": [{"role": "user", "content": text}]}
    headers = {"authorization": "Bearer " + os.environ["KEY"]}
    sent = urllib.request.Request(os.environ["CHAT_URL"], json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(sent))["choices"][0]["message"]

@pytest.fixture(scope="session")
def greeting():
    return say("Greet")["content"]

@pytest.mark.parametrize("order", ["a", "b", "c"])
def test_refund(order, greeting):
    assert say(f"Refund {order}")["tool_calls"][0]["function"]["name"] == "look_up" or os.environ.get("FIXED")
    say(f"Confirm {order}")

def test_hours(greeting):
    say(f"{greeting} When are you open?")

def test_unchanged():
    ask("Same")
"""


def answer(request):
    """The new model picks another tool, says more, and echoes the key."""
    is_new, text = request.json["model"] == "gpt-4o-mini", request.json["messages"][0]["content"]
    said = "Nine" if not is_new else f"<b>Nine</b> to five, {SECRET}" if "open" in text else "Hello"
    body = completion(said, prompt_tokens=1000, completion_tokens=30 if is_new else 10)
    body["model"] = request.json["model"]
    if text.startswith("Refund"):
        function = {"name": "pay_out" if is_new else "look_up", "arguments": "{}"}
        body["choices"][0]["message"] |= {"content": None, "tool_calls": [{"id": "c", "function": function}]}
    return json_reply(body)


def files(project):
    found = (project.path / "cassettes").rglob("*.*")
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in found}


@pytest.fixture
def upgrade(project, server):
    """Records the suite, and gives a function that runs it on the new model."""
    server.respond = answer
    project.write(SUITE)
    project.passes(MISSING, KEY=SECRET)
    server.requests.clear()
    return lambda *flags, **more: project.run(*flags, KEY=SECRET, MODEL="gpt-4o-mini", **more)


@pytest.mark.parametrize("flags", [(), ("-p", "xdist", "-n", "2")], ids=["alone", "xdist"])
def test_failed_tests_come_first_and_are_no_saving(project, upgrade, server, flags):
    pytest.importorskip("genai_prices")
    before = files(project)
    ran = upgrade(COMPARE, *flags)
    lines = ran.output.partition("beside its recordings")[2].partition("\n=")[0].splitlines()[1:]
    assert ran.code == 1
    assert lines[:8] == [
        "3 tests now fail. Calls changed in 5 of 6 cassettes, and none was written.",
        *(f"  test_app.py::test_refund[{order}]" for order in "abc"),
        "Tool calls:",
        "  At tool_calls[0].name in test_app.py::test_refund[a] and 2 more",
        "    - look_up",
        "    + pay_out",
    ]
    assert {
        "  calls: 2 -> 2",
        "  input tokens: 2,000 -> 2,000",
        "  output tokens: 20 -> 60",
        "  cost: $0.0052 -> $0.000336",
        "Not counted: 3 cassettes whose test did not pass, and may have stopped early.",
    } <= set(lines)
    assert len(lines) <= 32
    assert SECRET not in "".join(lines)
    assert (files(project), len(server.requests)) == (before, 5)


def test_answers_are_paid_for_once_however_often_their_tests_fail(project, upgrade, server):
    assert [upgrade(COMPARE).code for _ in range(3)] == [1, 1, 1]
    assert len(server.requests) == 5
    assert upgrade(MISSING, FIXED="1").code == 0
    later = [one.json["messages"][0]["content"] for one in server.requests[5:]]
    assert later == ["Confirm a", "Confirm b", "Confirm c"]  # which no run had reached
    assert upgrade(FIXED="1").code == 0


def test_the_page_has_both_sides_in_chromium(project, upgrade):
    upgrade(COMPARE, "--cassette-report=report.html")
    with chromium() as browser:
        page = browser.new_page()
        page.goto((project.path / "report.html").as_uri())
        assert page.inner_text(".trial .headline").startswith("3 tests now fail.")
        first = page.locator(".trial details").first
        assert [first.locator(side).first.inner_text() for side in (".was", ".is")] == ["look_up", "pay_out"]
        (last := page.locator(".trial details").last).locator("summary").click()
        assert last.locator(".is").first.inner_text().startswith("<b>Nine</b> to five")
        assert "output tokens\t20\t60" in page.inner_text(".trial")
        assert SECRET not in page.content()
        page.locator(".trial li a").first.click()
        assert "test_refund[a]" in page.inner_text("main h2")


def test_a_model_with_no_price_is_no_saving(project, upgrade):
    pytest.importorskip("genai_prices")
    output = project.run(COMPARE, "-k", "hours", KEY=SECRET, MODEL="ours").output
    assert "cost: $0.0052 -> unknown for 2 calls" in output


JUDGED = """
from contextlib import nullcontext

def test_it(cassette):
    if not os.environ.get("ONLY"):
        ask(os.environ["WORD"])
    with nullcontext() if os.environ.get("BARE") else cassette.aside():
        ask("Judge " + os.environ["WORD"])
        ask("Judge again")
"""


@pytest.mark.parametrize("bare", ["", "1"], ids=["as recorded", "since the recording"])
def test_a_judge_that_is_aside_is_on_neither_side(project, server, bare):
    server.respond = lambda _: json_reply(completion("Hi", prompt_tokens=1000))
    project.write(JUDGED)
    project.passes(MISSING, WORD="One", BARE=bare)
    assert "  calls: 1 -> 1\n  input tokens: 1,000 -> 1,000\n" in project.passes(COMPARE, WORD="Two")


def test_a_judge_alone_has_a_recording_and_no_time(project):
    project.write(JUDGED)
    project.passes(MISSING, WORD="One", ONLY="1")
    output = project.passes(COMPARE, WORD="Two", ONLY="1")
    assert "first token, median: unknown -> unknown" in output
    assert "Not counted" not in output


def test_an_answer_in_the_place_of_an_error_is_shown(project, server):
    project.write("@pytest.mark.cassette\ndef test_it(): ask(os.environ['WORD'])")
    server.respond = lambda _: json_reply({"error": {"message": "No"}}, 400)
    project.passes(MISSING, WORD="One")
    server.respond = lambda _: json_reply(completion("Healed"))
    assert "    + Healed\n" in project.passes(COMPARE, "-vv", WORD="Two")


def test_a_test_that_survives_an_outage_is_no_saving(project, server):
    project.write("@pytest.mark.cassette\ndef test_it(): ask(os.environ['WORD'])")
    project.passes(MISSING, WORD="One")
    server.respond = lambda _: json_reply({"error": {"message": "Down"}}, 500)
    output = project.passes(COMPARE, WORD="Two")
    assert "Not counted: 1 cassette whose test passed though calls failed." in output
    assert "cost:" not in output
    assert "At status" in output
    assert "At text" not in output


def test_serve_compares_a_childs_calls_and_its_cache_waste(path, server):
    server.respond = lambda _: json_reply(completion("Hi", prompt_tokens=2000))
    child = """if True:
        import json, os, sys, urllib.request
        history = []
        for time in sys.argv[1:]:
            history.append({"role": "user", "content": "Go on"})
            system = {"role": "system", "content": time + " Be kind to all." * 500}
            body = json.dumps({"model": "m", "messages": [system, *history]}).encode()
            urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
            history.append({"role": "assistant", "content": "Hi"})
    """

    def serve(mode, *times):
        command = [sys.executable, "-m", "cuemark", "serve", path, "--upstream", f"openai={server.url}/v1"]
        run = ["--record", mode, "--run", sys.executable, "-c", child, *times]
        return subprocess.run([*command, *run], capture_output=True, text=True, check=True).stderr

    serve("missing", "09:00", "09:00")
    said = serve("compare", "09:00", "09:07")
    assert len(server.requests) == 3
    assert re.search(r"cache waste: 0 tokens -> [12],\d+ tokens", said), said


def test_no_marker_block_or_flag_makes_it_write_and_none_stays_offline(project, server):
    project.write(
        """
        import cuemark

        @pytest.mark.cassette(record="all")
        def test_all():
            ask("One")

        def test_blocks():
            for word in ("Two", "Three"):
                with cuemark.use_cassette("cassettes/block.json", record="missing"):
                    ask(word)

        @pytest.mark.cassette(record="none")
        def test_none():
            ask("Four")
        """
    )
    output = project.run(COMPARE).output
    assert "1 test now fails" in output
    assert "Not counted: 2 cassettes with no recording to compare with." in output
    assert (project.cassettes(), len(server.requests)) == ({}, 3)
    assert "Prune in another run" in project.run(COMPARE, "--cassette-prune").output


def test_a_cassette_with_a_secret_in_its_name_is_not_renamed(project):
    project.write(
        """
        @pytest.mark.cassette
        @pytest.mark.parametrize("word", ["walrus-tusk"])
        def test_it(word):
            ask("One")
        """
    )
    project.passes(MISSING)
    before = files(project)
    project.write('[tool.cuemark]\nredact = { patterns = ["walrus-tusk"] }', "pyproject.toml")
    project.passes(COMPARE)
    assert files(project) == before
    project.passes(MISSING)
    assert files(project).keys() != before.keys()


@pytest.mark.parametrize("earlier", [COMPARE, MISSING])
def test_a_run_says_that_it_has_saved_the_answers_of_an_earlier_one(project, earlier):
    project.write("@pytest.mark.cassette\ndef test_it(): ask('One'), ask('Two'), end('END')")
    project.run(earlier, END="fail")
    assert "now saved" not in project.passes(COMPARE)
    output = project.passes(MISSING)
    assert "2 replayed from a run that was not saved" in output
    assert "\n2 of them are now saved\n" in output
    assert len(project.server.requests) == 2


def test_redis_is_read_and_left_as_it_was(project, redis_url, raw_redis):
    def held():
        return {name: raw_redis.hgetall(name) for name in raw_redis.scan_iter()}

    project.write(f"@pytest.mark.cassette(store={redis_url!r})\ndef test_it(): ask(os.environ['WORD'])")
    project.passes(MISSING, WORD="One")
    before = held()
    assert "    - One #1\n    + Two #2\n" in project.passes(COMPARE, WORD="Two")
    assert held() == before


def test_outside_pytest_a_store_is_left_alone_and_the_answer_is_kept(server, send, path):
    server.respond, store = answer, cuemark.MemoryCache()
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    warned = pytest.warns(CassetteWarning, match="Calls have changed")
    with warned, cuemark.use_cassette(path, record="compare", store=store):
        send(server.chat_url, body)
    assert not store.keys()
    with cuemark.use_cassette(path, record="missing", store=store):
        send(server.chat_url, body)
    assert (len(store.keys()), len(server.requests)) == (1, 1)


def test_a_changed_prompt_against_a_real_server(project, local_provider):
    project.write(
        f"""
        import openai

        @pytest.mark.cassette
        @pytest.mark.parametrize("wanted", ["Paris", ""])
        def test_capital(wanted):
            client = openai.OpenAI(base_url="{local_provider}/v1", api_key="none")
            messages = [{{"role": "user", "content": f"What is the capital of {{os.environ['LAND']}}?"}}]
            create = client.chat.completions.create
            made = create(model="smollm2", messages=messages, temperature=0, max_tokens=12)
            assert wanted in made.choices[0].message.content or os.environ.get("FIXED")
        """
    )
    project.passes(MISSING, LAND="France")
    before = files(project)
    output = project.run(COMPARE, LAND="Japan").output
    assert "none was written.\n  test_app.py::test_capital[Paris]\n" in output
    assert files(project) == before
    assert "2 replayed, 0 recorded" in project.passes(MISSING, LAND="Japan", FIXED="1")
    assert all("Japan" in text for text in project.cassettes().values())
