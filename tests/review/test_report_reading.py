"""Finding one's way through the page, and what it says where a call has little to show. In real Chromium."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from foreign_files import conversation, interaction, write
from pages import LONG, contents
from playwright.sync_api import expect
from scripted import chat, completion

HERE = Path(__file__).parent
SUITE = """
import os
import httpx2, pytest
from cuemark import faults
from scripted import Server, chat, completion, json_reply

pytestmark = pytest.mark.cassette
OPENAI, WORD = "https://api.openai.com/v1", os.environ["WORD"]

@pytest.fixture(scope="module")
def post():
    with Server() as server, httpx2.Client() as client:
        server.respond = lambda _: json_reply(completion("Hello"))
        yield lambda body, url=server.chat_url: client.post(url, json=body)

@pytest.mark.cassette(semantic=0.5)
def test_reworded(post):
    post(chat(f"please tell me all about the {WORD} house by the river"))

def test_missed(post):
    post(chat(f"Paint the {WORD} house by the river {WORD}"))

def test_survived(post, cassette):
    cassette.reply("Once upon a time")
    cassette.inject(faults.stall(5, after=2))
    post(chat(stream=True), f"{OPENAI}/chat/completions")

def test_truncated(post, cassette):
    cassette.reply("Once upon a time")
    cassette.inject(faults.truncate())
    post(chat(stream=True), f"{OPENAI}/chat/completions")

def test_empty(post, cassette):
    cassette.reply("")
    post(chat(), f"{OPENAI}/chat/completions")

def test_embedded(post, cassette):
    cassette.embed()
    post({"model": "text-embedding-3-small", "input": ["a", "b"]}, f"{OPENAI}/embeddings")

@pytest.mark.parametrize("case", [f"{'a customer who has waited for long asks ' * 2}{n}" for n in range(30)])
def test_each_question_of_the_support_desk_gets_an_answer(post, cassette, case):
    cassette.reply("Yes")
    post(chat(case), f"{OPENAI}/chat/completions")
"""
ENDS_IN_VIEW = """node => {
    const range = new Range();
    range.selectNodeContents(node);
    const [inner, outer] = [range.getBoundingClientRect(), node.getBoundingClientRect()];
    return inner.right <= outer.right && inner.bottom <= outer.bottom + 1;
}"""
IS_WHOLE = """menu => {
    const whole = menu.parentNode.appendChild(menu.cloneNode(true));
    Object.assign(whole.style, {position: "absolute", maxWidth: "none"});
    const [own, list] = [menu, menu.closest("nav")].map(node => node.getBoundingClientRect());
    return own.right <= list.right && menu.offsetWidth >= whole.offsetWidth;
}"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    (folder / "test_it.py").write_text(SUITE)
    (folder / "pyproject.toml").write_text("[tool.cuemark]\ninclude_hosts = ['127.0.0.1']")
    shutil.copy(HERE.parent / "support" / "scripted.py", folder)
    for word, flag, outcome in [
        ("old", "--cassette-record=missing", "36 passed"),
        ("big", "--cassette-report=report.html", "1 failed, 35 passed"),
    ]:
        ran = subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "cuemark", flag],
            cwd=folder,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "WORD": word},
            capture_output=True,
            text=True,
        )
        assert outcome in ran.stdout, ran.stdout
    return folder / "report.html"


def of(test):
    return f"#test_it.py%3A%3Atest_{test}"


def test_a_similar_prompts_answer_says_so_and_can_be_found(run, visit):
    page = visit(run, of("reworded"))
    expect(page.locator(".call .tag")).to_have_text("similar")
    expect(page.locator(".call")).to_contain_text("the model never saw this one")
    page.select_option("#only", label="Similar prompts")
    expect(page.locator(".test .name")).to_have_text(["test_reworded"])


def test_back_leads_to_the_list_from_a_test_that_a_link_opened(run, visit):
    page = visit(run, of("empty"))
    page.get_by_role("link", name="Call 0").click()
    expect(page).to_have_url(re.compile(r"test_empty\?call=0$"))
    page.go_back()
    expect(page.locator(".headline")).to_be_visible()


def test_a_result_is_said_to_be_elsewhere_only_if_it_is(report, first_test, tmp_path):
    asks = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]}
    start = [{"role": "user", "content": "Hi"}]
    later = [*start, asks, {"role": "tool", "tool_call_id": "c", "content": "Three"}]
    for answer, is_elsewhere in [({"content": "Hello"}, False), (asks | {"content": None}, True)]:
        said = completion("")
        said["choices"][0]["message"] |= answer
        calls = interaction(chat() | {"messages": start}, said), interaction(chat() | {"messages": later})
        first, second = first_test(report(write(tmp_path / "a.yaml", *calls))).locator(".call").all()
        assert "Continues call 0" in second.inner_text()
        assert ("shown there" in second.inner_text(), "Three" in first.inner_text()) == (is_elsewhere,) * 2


def test_the_open_test_closes_when_a_filter_leaves_it_out(run, visit):
    page = visit(run, of("empty"))
    page.locator("#filter").press_sequentially("em")
    expect(page.locator("h2")).to_have_text("test_empty")
    page.locator("#filter").press_sequentially("bedded")
    expect(page.locator(".headline")).to_be_visible()
    expect(page.locator("#filter:focus")).to_have_value("embedded")


def test_a_filter_finds_injected_faults_that_the_app_survived(run, visit):
    page = visit(run)
    page.select_option("#order", "name")
    page.select_option("#only", label="Injected faults")
    expect(page.locator(".test .name")).to_have_text(["test_survived", "test_truncated"])


@pytest.mark.parametrize(
    ("test", "sentence"),
    [
        ("truncated", r"The stream ended after \d+ frames, unfinished and with no error\."),
        ("empty", r"It is empty: no text and no tool call\."),
        ("embedded", r"The embeddings of 2 inputs, in [\d,]+ bytes\."),
    ],
)
def test_a_sentence_says_what_the_app_got(run, visit, test, sentence):
    expect(visit(run, of(test)).locator(".call")).to_contain_text(re.compile(sentence))


def test_a_late_call_on_a_phone_has_the_tests_name_and_a_way_back(report, visit, tmp_path):
    write(tmp_path / "cassettes/long.yaml", *conversation([LONG] * 40))
    page = visit(report(), "#cassettes%2Flong.yaml?call=30", width=375)
    heading, bar = page.locator(".call:focus h3"), page.locator(".top")
    expect(heading).to_have_text("Call 30")
    for part in (heading, bar.get_by_text("long.yaml"), bar.locator(".close")):
        expect(part).to_be_in_viewport(ratio=0.99)
    assert bar.bounding_box()["y"] + bar.bounding_box()["height"] <= heading.bounding_box()["y"]
    bar.locator(".close").click()
    expect(page.locator(".test")).to_be_visible()


def test_the_cases_of_one_test_show_the_part_that_differs(run, visit):
    cases = visit(run, width=800).locator(".test .case").all()
    assert {case.text_content() for case in cases} == {f"[…r long asks {number}]" for number in range(30)}
    assert all(case.evaluate(ENDS_IN_VIEW) for case in cases)


def test_the_list_has_one_kind_of_dollars_at_a_time(agent, report, visit):
    for name, tokens in [("broken", 2000), ("sound", 9000)]:
        agent(name, broken=name == "broken", model="gpt-4o-2024-08-06", provider="openai", tokens=tokens)
    page = visit(path := report())

    def amounts():
        return re.findall(r"\$[\d.]+(?: wasted)?", page.inner_text("#tests"))

    assert amounts() == ["$0.0025 wasted"]
    page.select_option("#order", "cost")
    costs = sorted((test["cost"] for test in contents(path)[0]["tests"]), reverse=True)
    assert [float(amount[1:]) for amount in amounts()] == pytest.approx(costs, abs=1e-4)


def test_a_miss_has_its_changed_words_marked_and_its_sides_named(run, visit):
    page = visit(run, of("missed"))
    for side, name, word in [(".before", "recorded", "old"), (".after", "sent", "big")]:
        expect(page.locator(f".call {side} .side")).to_have_text(name)
        expect(page.locator(f".call {side} mark")).to_have_text([word] * 2)
    expect(page.locator(".call")).to_contain_text("--cassette-record=missing")


def test_29_of_100_is_29_percent_and_the_menus_have_whole_words(report, visit, tmp_path):
    said = completion("Hi", prompt_tokens=100, prompt_tokens_details={"cached_tokens": 29})
    page = visit(report(write(tmp_path / "a.yaml", interaction(chat(), said))), width=800)
    expect(page.locator("#totals b").first).to_have_text("29%")
    assert [menu.evaluate(IS_WHOLE) for menu in page.locator("#controls select").all()] == [True] * 3


def test_cases_are_ordered_by_their_numbers(report, visit, tmp_path):
    files = [write(tmp_path / f"case{number}.yaml", *conversation([LONG])) for number in (100, 9, 10)]
    page = visit(report(*files))
    page.select_option("#order", "name")
    expect(page.locator(".test .name")).to_have_text(["case9.yaml", "case10.yaml", "case100.yaml"])


def test_a_failed_call_comes_before_a_sound_test(report, visit, tmp_path):
    refused = conversation([LONG])
    refused[0]["response"]["status"]["code"] = 429
    files = write(tmp_path / "a.yaml", *conversation([LONG] * 2)), write(tmp_path / "b.yaml", *refused)
    expect(visit(report(*files)).locator(".test .name")).to_have_text(["b.yaml", "a.yaml"])
