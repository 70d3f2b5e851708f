"""The page in real Chromium."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from browser import chromium
from pages import LONG, answer, turns
from playwright.sync_api import expect
from scripted import DONE, chat, delta, sse_reply

import cuemark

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


@contextmanager
def opened(path, width=1280):
    """The page, which must load nothing and raise no error."""
    with chromium() as browser:
        page, trouble = browser.new_page(viewport={"width": width, "height": 720}), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on(
            "request", lambda sent: sent.url.startswith((path.as_uri(), "blob:")) or trouble.append(sent.url)
        )
        page.goto(path.as_uri())
        page.wait_for_selector("h2")
        yield page
    assert trouble == []


def test_the_broken_example_agents_fault_shows_without_a_click_or_a_scroll(report):
    with opened(report(EXAMPLES)) as page:
        expect(page.locator(".test").first).to_contain_text("rewrite")
        for selector, text in {
            ".finding.fault h3": "Call 2 changes the prompt of call 1",
            ".finding.fault code": "messages[3].content",
            ".diff .before": "INFO gateway",
            ".diff .after": "(cleared)",
            ".bar.fault": "fault",
        }.items():
            expect(page.locator(selector).first).to_contain_text(text)
            expect(page.locator(selector).first).to_be_in_viewport(ratio=0.99)


def test_the_chart_draws_what_was_read_against_the_mark(agent, report):
    agent("broken", broken=True, model="gpt-4o-2024-08-06", provider="openai")
    with opened(report()) as page:
        cold, warm, broken = page.locator(".bar").all()
        whole = cold.locator(".uncached").bounding_box()
        assert warm.locator(".read").bounding_box()["height"] == whole["height"] > 100
        assert (cold.locator(".mark").count(), broken.locator(".read").count()) == (0, 0)
        assert abs(broken.locator(".mark").bounding_box()["y"] - whole["y"]) < 2
        assert page.locator(".diff mark").all_text_contents() == ["0", "7"]
        expect(page.locator("#totals")).to_contain_text("$0.0025")
        broken.click()
        expect(page.locator(".call.fault .changed")).to_be_in_viewport()
        page.locator(".call.fault button").click()
        expect(page.locator(".call.fault .changed pre")).to_have_text(f"09:00:07 {LONG}")


def test_the_timeline_has_a_tick_at_each_frames_offset(server, send, record, path, report):
    server.reply(sse_reply(delta("a"), 0.2, delta("b"), 0.05, DONE))
    with record():
        send(server.chat_url, chat(stream=True))
    offsets = [frame.offset_ms for frame in cuemark.load(path).calls[0].frames]
    with opened(report(path)) as page:
        ticks = page.locator(".timeline path").get_attribute("d").split("M")[1:]
        assert [float(tick.split()[0]) for tick in ticks] == [1000 * ms / offsets[-1] for ms in offsets]
        expect(page.locator(".call")).to_contain_text("3 frames from")
        expect(page.locator(".call")).to_contain_text("first token after")


def test_text_from_a_model_or_a_name_stays_text(server, send, tmp_path, report):
    markup = "</script><!-- <img src=x onerror=console.log(1)> <b>$data</b>"
    server.reply(answer(markup), answer(f"{markup} \x1b[2J \u202e"))
    with cuemark.use_cassette(tmp_path / "cassettes/<img src=x>.json", record="all"):
        for body in turns(f"A {markup} {LONG}", f"B {markup} {LONG}", model=markup):
            send(server.chat_url, body)
    with opened(report()) as page:
        assert page.locator(".answer pre").all_text_contents() == [markup, rf"{markup} \x1b[2J \u202e"]
        expect(page.locator("h2")).to_have_text("<img src=x>")
        expect(page.locator(".diff")).to_contain_text("<img src=x")
        assert page.locator("img").count() == 0


def test_a_thousand_tests_can_be_filtered_sorted_scrolled_and_linked_to(agent, report, tmp_path):
    agent("sound")
    agent("worst", broken=True)
    for number in range(998):
        shutil.copy(tmp_path / "cassettes/sound.json", tmp_path / f"cassettes/copy's {number:03}.json")
    with opened(report()) as page:
        names = page.locator(".test .name")
        expect(page.locator("#size")).to_have_text("1,000 tests · 3,000 calls")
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


def test_a_phone_need_not_scroll_sideways(agent, report):
    agent("a_long_name_" * 8, broken=True)
    with opened(report(), width=375) as page:
        assert page.evaluate(
            "[document.documentElement, document.querySelector('main')].map(e => e.scrollWidth)"
        ) == [375, 375]


def test_every_file_of_the_corpus_is_drawn(corpus, report):
    with opened(report(corpus)) as page:
        drawn = page.evaluate(DRAW_EACH)
    assert drawn == [[True, False]] * 118
