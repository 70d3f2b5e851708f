"""The page in real Chromium."""

import json
import shutil
from pathlib import Path

import pytest
from foreign_files import conversation, write
from pages import LONG, answer, turns
from playwright.sync_api import expect
from scripted import DONE, chat, delta, sse_reply

import cuemark
from cuemark.wire.diff import Difference

EXAMPLES = Path(__file__).parents[2] / "cassettes" / "examples"
DRAW_EACH = """async () => {
    const [drawn, main] = [[], document.querySelector("main")];
    const {tests} = JSON.parse(document.getElementById("index").textContent);
    for (const {name, calls} of tests.reverse()) {
        await new Promise((done) => {
            new MutationObserver(done).observe(main, {childList: true});
            location.hash = encodeURIComponent(name);
        });
        drawn.push([main.querySelectorAll(".call").length === calls, /NaN|undefined/.test(main.innerHTML)]);
    }
    return drawn;
}"""


def test_the_broken_example_agents_fault_shows_without_a_click_or_a_scroll(report, visit):
    page = visit(report(EXAMPLES))
    expect(page.locator(".test").first).to_contain_text("rewrite")
    for selector, text in {
        ".headline": "Wasted: about",
        ".usage .legend": "read from the cache",
        ".cause.fault h3": "rewrite",
        ".cause.fault p": "which changes the prompt of call 1",
        ".cause.fault code": "messages[3].content",
        ".diff .before": "INFO gateway",
        ".diff .after": "(cleared)",
    }.items():
        expect(page.locator(selector).first).to_contain_text(text)
        expect(page.locator(selector).first).to_be_in_viewport(ratio=0.99)
    page.locator(".cause a").first.click()
    expect(page.locator(".call.fault:focus h3")).to_have_text("Call 2")
    expect(page.locator(".finding.fault h3")).to_have_text("Call 2 changes the prompt of call 1")
    expect(page.locator(".bar.fault")).to_contain_text("problem")


def test_the_chart_draws_what_was_read_against_the_mark(agent, report, first_test):
    agent("broken", broken=True, model="gpt-4o-2024-08-06", provider="openai")
    page = first_test(report())
    cold, warm, broken = page.locator(".bar").all()
    whole = cold.locator(".uncached").bounding_box()
    assert warm.locator(".read").bounding_box()["height"] == whole["height"] > 100
    assert (cold.locator(".mark").count(), broken.locator(".read").count()) == (0, 0)
    assert abs(broken.locator(".mark").bounding_box()["y"] - whole["y"]) < 2
    assert page.locator(".finding mark").all_text_contents() == ["0", "7"]
    expect(page.locator("#totals")).to_contain_text("$0.0025")
    broken.click()
    expect(page.locator(".call.fault .changed")).to_be_in_viewport()
    page.locator(".call.fault button").click()
    expect(page.locator(".call.fault .changed pre")).to_have_text(f"09:00:07 {LONG}")


def test_the_timeline_has_a_tick_at_each_frames_offset(server, send, record, path, report, first_test):
    server.reply(sse_reply(delta("a"), 0.2, delta("b"), 0.05, DONE))
    with record():
        send(server.chat_url, chat(stream=True))
    offsets = [frame.offset_ms for frame in cuemark.load(path).calls[0].frames]
    page = first_test(report(path))
    ticks = page.locator(".timeline path").get_attribute("d").split("M")[1:]
    assert [float(tick.split()[0]) for tick in ticks] == [1000 * ms / offsets[-1] for ms in offsets]
    expect(page.locator(".call")).to_contain_text("3 frames from")


def test_text_from_a_model_or_a_name_stays_text(server, send, tmp_path, report, first_test):
    markup = "</script><!-- <img src=x onerror=console.log(1)> <b>$data</b>"
    server.reply(answer(markup), answer(f"{markup} \x1b[2J \u202e"))
    with cuemark.use_cassette(tmp_path / "cassettes/<img src=x>.json", record="all"):
        for body in turns(f"A {markup} {LONG}", f"B {markup} {LONG}", model=markup):
            send(server.chat_url, body)
    page = first_test(report())
    assert page.locator(".answer pre").all_text_contents() == [markup, rf"{markup} \x1b[2J \u202e"]
    expect(page.locator("h2")).to_have_text("<img src=x>")
    expect(page.locator(".diff")).to_contain_text(["<img src=x"] * 2)  # the cause, and the finding
    page.evaluate("name => location.hash = encodeURIComponent(name) + '?call=' + name", markup)
    expect(page.locator("main")).to_contain_text(f"{markup} may have been renamed")
    assert page.locator("img").count() == 0


def test_a_thousand_tests_can_be_filtered_sorted_scrolled_and_linked_to(agent, report, tmp_path, visit):
    agent("sound")
    agent("worst", broken=True)
    for number in range(998):
        shutil.copy(tmp_path / "cassettes/sound.json", tmp_path / f"cassettes/copy's {number:03}.json")
    page = visit(report())
    names = page.locator(".test .name")
    expect(page.locator("#size")).to_have_text("1,000 cassettes · 3,000 calls")
    expect(names.first).to_have_text("worst")
    drawn = names.count()
    assert drawn < 200
    names.last.scroll_into_view_if_needed()
    page.locator("#tests").evaluate("list => list.scrollTo(0, list.scrollHeight)")
    expect(names.nth(drawn)).to_be_attached()
    page.select_option("#order", "name")
    expect(names.first).to_have_text("copy's 000")
    page.fill("#filter", "clock")
    expect(names).to_have_text(["worst"])
    page.fill("#filter", "997 copy")
    names.click()
    expect(page.locator("h2")).to_have_text("copy's 997")
    page.reload()
    expect(page.locator("h2")).to_have_text("copy's 997")


def test_a_phone_need_not_scroll_sideways(agent, report, visit):
    agent("a_long_name_" * 8, broken=True)
    page = visit(report(), width=375)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.locator(".test").click()
    expect(page.locator("h2")).to_be_visible()
    assert page.evaluate(
        "[document.documentElement, document.querySelector('main')].map(e => e.scrollWidth)"
    ) == [375, 375]


def test_every_file_of_the_corpus_is_drawn(corpus, report, visit):
    page = visit(report(corpus))
    drawn = page.evaluate(DRAW_EACH)
    assert drawn == [[True, False]] * 118


def test_the_address_names_the_call_and_back_returns_to_the_list_as_it_was(agent, report, visit):
    for name in ("log_b", "log_a", "other"):
        agent(name, broken=name == "log_b")
    page = visit(path := report())
    page.fill("#filter", "log")
    page.select_option("#order", "name")
    page.locator(".test", has_text="log_b").click()
    page.locator(".call").get_by_role("link", name="Call 2").click()
    copy = visit(path, page.url.removeprefix(path.as_uri()))
    expect(copy.locator("h2")).to_have_text("log_b")
    expect(copy.locator(".call:focus h3")).to_have_text("Call 2")
    expect(copy.locator(".call:focus h3")).to_be_in_viewport()

    page.fill("#filter", "other")
    page.go_back()
    for _ in range(2):
        expect(page.locator(".test .name")).to_have_text(["log_a", "log_b"])
        expect(page.locator("#filter")).to_have_value("log")
        expect(page.locator("#order")).to_have_value("name")
        page.reload()

    copy.evaluate("location.hash = location.hash.replace('call=2', 'call=9')")
    expect(copy.locator("main")).to_contain_text("This test has no call 9.")
    gone = visit(path, "#test_gone%3A%3A%?order=none")
    expect(gone.locator("h2")).to_have_text("This report has no such test")
    expect(gone.locator("main")).to_contain_text("test_gone::%")


@pytest.mark.parametrize("width", [1280, 375])
def test_focus_and_view_follow_a_test_that_is_opened_and_closed(report, visit, tmp_path, width):
    for number in range(30):
        write(tmp_path / f"cassettes/{number:02}.yaml")
    page = visit(report(), width=width)
    row = page.locator(".test", has_text="25.yaml")
    for close in (lambda: page.keyboard.press("Escape"), page.locator(".close").click, page.go_back):
        row.focus()
        page.keyboard.press("Enter")
        expect(page.locator("h2:focus")).to_have_text("25.yaml")
        expect(page.locator("h2")).to_be_in_viewport()
        close()
        expect(row).to_be_focused()
        expect(row).to_be_in_viewport()


def test_many_unreadable_files_take_one_line_that_unfolds(report, visit, tmp_path):
    write(tmp_path / "cassettes/good.yaml")
    for number in range(113):
        (tmp_path / f"cassettes/{number}.json").write_text('{"cuemark": 2, "calls": [')
    problems = visit(report(status=2)).locator("#problems")
    assert problems.inner_text().startswith("113 problems") and problems.bounding_box()["height"] < 40
    problems.locator("summary").click()
    expect(problems.locator("p:visible")).to_have_count(113)


def test_every_edit_of_a_break_is_shown_and_can_be_seen(report, first_test, tmp_path):
    prompt = f"Step {{}}. {LONG}Be{{}}brief.{{}} {LONG}Call{{}}me {{}}lice. {LONG}".format
    calls = conversation([prompt(1, " ", "", "", "A"), prompt(2, "\u00a0", " ", "\u200b", "\u0410")])
    sent = calls[1]["request"]
    sent["body"] = sent["body"].replace("Question 0", "Question\\t0\\n")
    write(tmp_path / "cassettes/a.yaml", *calls)
    finding = first_test(report()).locator(".finding")
    assert finding.locator("code").all_inner_texts() == ["messages[0].content", "messages[1].content"]
    assert finding.locator(".before mark").all_text_contents() == ["1", "·", "", "me A", "·0"]
    assert finding.locator(".after mark").all_text_contents() == [
        "2",
        "⟨U+00A0⟩",
        "·",
        "⟨U+200B⟩me \u0410",
        "→0↵\n",
    ]


def test_the_summary_counts_cassettes_explains_the_mark_and_cuts_off_no_finding(report, first_test, tmp_path):
    systems = [f"09:00:00 {LONG}", f"09:00:07 {LONG}", f"09:00:07 {LONG} Be brief.", f"09:00:09 {LONG}"]
    write(tmp_path / "cassettes/a.yaml", *conversation(systems))
    page = first_test(report())
    expect(page.locator("#size")).to_have_text("1 cassette · 4 calls")
    expect(page.locator(".test b")).to_contain_text("clock, system")
    expect(page.locator("main .legend")).to_contain_text("the mark: the most that was read so far")
    expect(page.locator(".finding")).to_have_count(3)
    assert page.locator(".findings").evaluate("list => list.scrollHeight <= list.clientHeight")


def test_skipped_files_take_one_line_on_the_page_and_in_the_terminal(report, visit, tmp_path, capsys):
    write(tmp_path / "cassettes/good.yaml")
    for number in range(12):
        (tmp_path / f"cassettes/{number}.yaml").write_text("name: other")
    problems = visit(report()).locator("#problems")
    assert capsys.readouterr().err.count("Skipped") == 1
    assert problems.inner_text().strip() == "Skipped 12 files with no cassette in them"
    problems.locator("summary").click()
    expect(problems.locator("p:visible")).to_have_count(12)


def test_a_real_dot_does_not_pass_for_a_space(report, first_test, tmp_path):
    write(tmp_path / "cassettes/a.yaml", *conversation([f"a·b {LONG}", f"a b {LONG}"]))
    assert first_test(report()).locator(".finding mark").all_text_contents() == ["⟨U+00B7⟩", "·"]


def test_a_terminal_spells_out_what_looks_like_a_space_or_like_nothing():
    assert Difference("", "a b é", "a\u00a0b\u200b é").lines() == ("a b é", r"a\xa0b\u200b é")
    assert Difference("", 1, ["\u3164"]).lines() == ("1", r'["\u3164"]')


def test_the_list_is_ordered_by_the_wasted_tokens_that_the_summary_adds_up(agent, report, visit):
    agent("small", broken=True)
    agent("large", broken=True, tokens=9000)
    page = visit(report())
    page.select_option("#order", label="Wasted tokens")
    expect(page.locator(".test .name")).to_have_text(["large", "small"])
    expect(page.locator(".test").first).to_contain_text("K wasted")


def test_a_finding_that_is_told_once_has_its_waste_in_its_cause(report, first_test, tmp_path):
    calls = conversation([LONG] * 4)
    for call in calls:  # Claude caches nothing without a marker
        call["request"]["uri"] = "https://api.anthropic.com/v1/messages"
        call["request"]["body"] = json.dumps(
            json.loads(call["request"]["body"]) | {"model": "claude-sonnet-4-5"}
        )
    page = first_test(report(write(tmp_path / "a.yaml", *calls)))
    expect(page.locator(".finding")).to_have_count(1)
    expect(page.locator(".finding")).not_to_contain_text("tokens")
    expect(page.locator(".causes")).to_contain_text("tokens in 3 calls")
