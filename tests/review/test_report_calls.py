"""What the page says of each call, read in real Chromium."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from foreign_files import URL, interaction, write
from pages import contents
from playwright.sync_api import expect
from scripted import chat, completion, sse

import cuemark

HERE = Path(__file__).parent
SSE = {"content-type": ["text/event-stream"]}
ANTHROPIC = "https://api.anthropic.com/v1/messages"
RESPONSES = "https://api.openai.com/v1/responses"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse"
CONVERSE = "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse"
YES = {"type": "text", "text": "Yes"}
ROWS = """calls => calls.map(call => [...call.querySelectorAll('.row:has(pre):not(.settings)')].map(
    row => `${row.firstChild.textContent}| ${row.querySelector('pre').textContent}`))"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The report of a replay of reported_suite.py."""
    folder = tmp_path_factory.mktemp("run")
    shutil.copy(HERE / "reported_suite.py", folder / "test_it.py")
    (folder / "pyproject.toml").write_text("[tool.cuemark]\ninclude_hosts = ['127.0.0.1']")
    paths = [str(HERE.parent / "support"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    variables = {"PYTHONPATH": os.pathsep.join(paths), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for word, flag, outcome in [
        ("recorded", "--cassette-record=missing", "17 passed"),
        ("new", "--cassette-report=report.html", "2 failed, 15 passed"),
    ]:
        ran = subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "cuemark", flag],
            cwd=folder,
            env=os.environ | variables | {"WORD": word},
            capture_output=True,
            text=True,
        )
        assert outcome in ran.stdout, ran.stdout
    return folder / "report.html"


def of(test):
    return f"#test_it.py%3A%3Atest_{test}"


def rows(page):
    return page.locator(".call").evaluate_all(ROWS)


def streamed(sent, url, *events):
    return interaction(sent, b"".join(map(sse, events)).decode(), url=url, response_headers=SSE)


@pytest.fixture
def read(report, first_test, tmp_path):
    """The rows of each of these calls."""
    return lambda *calls: rows(first_test(report(write(tmp_path / "a.yaml", *calls))))


SEEN = {
    "stalled": ["failure| Injected: stall(seconds=60)", "failure| The call timed out before any answer."],
    "stalled_midway": [
        "answer| Once",
        "failure| Injected: stall(seconds=60, after=2)",
        "failure| The call timed out after 2 frames.",
    ],
    "waited_out": ["answer| Once upon a time", "failure| Injected: stall(seconds=5, after=2)"],
    "cancelled": [
        "answer| Once upon",
        "failure| Injected: stall(seconds=60, after=3)",
        "failure| The app cancelled the call after 3 frames.",
    ],
    "disconnected": [
        "answer| Once",
        "failure| Injected: disconnect(after=2)",
        "failure| The connection broke after 2 frames.",
    ],
    "limited": ["failure| Injected: rate_limit(message='Slow down')", "failure| Status 429: Slow down"],
}


@pytest.mark.parametrize("test", SEEN)
def test_a_fault_is_shown_as_the_app_saw_it(run, visit, test):
    first, *retries = rows(visit(run, of(test)))
    assert first == ["user| Hi", *SEEN[test]]
    assert retries == [["answer| Hello"]] * (test in ("stalled", "limited"))


def test_a_paced_replay_that_times_out_shows_no_answer(run, visit):
    [[_, fault]] = rows(visit(run, of("too_slow")))
    assert fault.startswith("failure| The call timed out")


def test_the_first_token_is_the_first_frame_with_content(run, visit):
    [call] = cuemark.load(next(run.parent.rglob("test_stream.json"))).calls
    role, content = (frame.offset_ms for frame in call.frames[:2])
    said = visit(run, of("stream")).locator(".call").inner_text()
    figure, unit = re.search(r"First token after ([\d.,]+) (m?s)", said).groups()
    assert float(figure.replace(",", "")) * (1000 if unit == "s" else 1) == pytest.approx(content, abs=6)
    assert content > role


def test_a_missed_call_stands_at_its_place_without_its_secret(run, visit):
    page = visit(run, of("missed"))
    assert page.locator(".call h3").all_inner_texts() == ["Call 0", "Missed call", "Call 1"]
    asked, miss = rows(page)[1]
    assert asked.startswith("user| Two new") and miss.startswith("miss| No recording matches")
    expect(page.locator(".call").nth(1)).to_contain_text("Continues call 0")
    assert "4f9c1e7b2d8a6053" not in json.dumps(contents(run))


def test_the_list_narrows_by_provider_and_to_misses_and_faults(run, visit):
    page = visit(run)
    expect(page.locator("#size")).to_contain_text("17 tests")
    page.select_option("#order", "name")
    for provider, only, names in [
        ("openai", "Show all", ["scripted"]),
        ("", "Misses", ["expected_misses", "missed", "socket_missed"]),
        ("", "Failed calls", sorted({*SEEN, "too_slow", "socket_dropped"} - {"waited_out"})),
        ("openai", "Misses", []),
        ("", "Accepted calls", ["accepted"]),
    ]:
        page.select_option("#provider", provider)
        page.select_option("#only", label=only)
        assert page.locator(".test .name").all_inner_texts() == [f"test_{name}" for name in names]


def test_accepted_and_scripted_calls_say_so(run, visit):
    for test, words in [("accepted", "the model never saw this one"), ("scripted", "simulated usage")]:
        call = visit(run, of(test)).locator(".call")
        expect(call.locator(".tag")).to_have_text(test)
        expect(call).to_contain_text(words)


def test_a_socket_is_shown_turn_by_turn_and_up_to_its_fault(run, visit):
    page = visit(run, of("socket"))
    assert list(filter(None, rows(page))) == [
        ["user| one", "answer| you said one "],
        ["user| two", "answer| you said two "],
    ]
    expect(page.locator(".call").last).to_contain_text("WebSocket turn")
    [[asked, injected, broke]] = filter(None, rows(visit(run, of("socket_dropped"))))
    assert (asked, injected) == ("user| one", "failure| Injected: disconnect(after=1)")
    assert broke.startswith("failure| The connection broke")


def test_each_result_of_parallel_calls_is_beside_its_call(read):
    tools = [("a", "weather", "Oslo"), ("b", "weather", "Rome"), ("c", "clock", "Lima")]
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps({"city": city})}}
        for id, name, city in tools
    ]
    asking = completion(None)
    asking["choices"][0]["message"]["tool_calls"] = calls
    results = [{"role": "tool", "tool_call_id": id, "content": f"Of {city}"} for id, _, city in tools[::-1]]
    history = [*chat()["messages"], asking["choices"][0]["message"], *results]
    assert read(interaction(chat(), asking), interaction(chat() | {"messages": history})) == [
        [
            "user| Hi",
            'tool call| weather({"city":"Oslo"})',
            "tool result| weather: Of Oslo",
            'tool call| weather({"city":"Rome"})',
            "tool result| weather: Of Rome",
            'tool call| clock({"city":"Lima"})',
            "tool result| clock: Of Lima",
        ],
        ["answer| Hello"],
    ]


def gemini(*parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **candidate}]}


@pytest.mark.parametrize("given", [{}, {"id": "made-up-by-the-sdk"}])
def test_a_streamed_gemini_tool_call_is_shown_once(read, given):
    asked, call = {"role": "user", "parts": [{"text": "Hi"}]}, {"name": "roll", "args": {"sides": 6}}
    history = [
        asked,
        {"role": "model", "parts": [{"functionCall": call | given, "thoughtSignature": "c2ln"}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "roll", "response": {"n": 4}} | given}]},
    ]
    assert read(
        streamed({"contents": [asked]}, GEMINI, gemini({"functionCall": call}), gemini({"text": ""})),
        streamed({"contents": history}, GEMINI, gemini({"text": "Fo"}), gemini({"text": "ur"})),
    ) == [["user| Hi", 'tool call| roll({"sides":6})', 'tool result| roll: {"n":4}'], ["answer| Four"]]


def anthropic_events():
    found = {"type": "web_search_result", "title": "Rain", "url": "u", "encrypted_content": "xyz"}
    blocks = [
        ({"type": "thinking", "thinking": ""}, "thinking", ["Let me", " look"]),
        (
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
            "partial_json",
            ["[", "1]"],
        ),
        ({"type": "web_search_tool_result", "tool_use_id": "s", "content": [found]}, "", []),
        ({"type": "text", "text": ""}, "text", ["Wet"]),
    ]
    for index, (block, field, pieces) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": {field: p}} for p in pieces)


def test_thinking_the_providers_tools_media_and_refusals_are_shown(read):
    ran = {"type": "code_interpreter_call", "id": "c", "code": "1+1", "outputs": "2"}
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Add"}]}
    refused = {"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}
    pondered = [{"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "s"}}}, {"text": "Yes"}]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "AAAA" * 100}}
    assert read(
        streamed(chat("A"), ANTHROPIC, *anthropic_events()),
        interaction({"model": "m", "input": "B"}, {"output": [thought, ran, refused]}, url=RESPONSES),
        streamed(
            {"contents": [{"parts": [{"text": "C"}]}]},
            GEMINI,
            gemini({"text": "Draw", "thought": True}, {"executableCode": {"code": "plot()"}}),
            gemini({"codeExecutionResult": {"output": "ok"}}, {"inlineData": {"mimeType": "image/png"}}),
        ),
        interaction(chat("D"), {"output": {"message": {"content": pondered}}}, url=CONVERSE),
        streamed(
            chat([picture]),
            URL,
            *({"choices": [{"delta": {"reasoning_content": word}}]} for word in ("A ", "cat")),
            {"error": {"message": "Overloaded"}},
        ),
    ) == [
        [
            "user| A",
            "thinking| Let me look",
            "provider call| web_search([1])",
            "provider result| web_search: Rain u",
            "answer| Wet",
        ],
        [
            "user| B",
            "thinking| Add",
            "provider call| code_interpreter(1+1)",
            "provider result| code_interpreter: 2",
            "refusal| No",
        ],
        [
            "user| C",
            "thinking| Draw",
            "provider call| code_execution(plot())",
            "provider result| code_execution: ok",
            "media| image/png",
        ],
        ["user| D", "thinking| Hm", "answer| Yes"],
        ["media| image", "thinking| A cat", "failure| The provider sent an error: Overloaded"],
    ]


def test_the_thinking_of_the_other_apis_is_shown(read):
    steps = [{"type": "thought", "summary": [{"text": "Hm"}]}, {"type": "model_output", "content": [YES]}]
    assert (
        read(
            interaction(
                chat("A"),
                {"message": {"content": [{"type": "thinking", "thinking": "Hm"}, YES]}},
                url="https://api.cohere.com/v2/chat",
            ),
            interaction(
                chat("A"),
                {"message": {"thinking": "Hm", "content": "Yes"}},
                url="https://ollama.com/api/chat",
            ),
            interaction(
                {"model": "m", "input": "A"},
                {"steps": steps},
                url="https://generativelanguage.googleapis.com/v1beta/interactions",
            ),
        )
        == [["user| A", "thinking| Hm", "answer| Yes"]] * 3
    )


def test_a_grpc_call_reads_as_any_other(report, first_test):
    page = first_test(report(HERE.parent / "golden" / "cassetter-grpc.yaml"))
    assert rows(page)[-2:] == [["user| Hi", "answer| Hello there"], ["answer| Hello there"]]
    expect(page.locator(".call .heading").last).to_contain_text("gRPC")


def test_a_missed_socket_turn_shows_its_message_and_none_of_our_own_fields(run, visit):
    page = visit(run, of("socket_missed"))
    assert rows(page)[-1][0] == "user| two new"
    assert not any("after=" in text for text in page.locator(".settings").all_inner_texts())


def test_misses_that_a_test_expects_are_shown(run, visit):
    expect(visit(run, of("expected_misses")).locator("main")).to_contain_text("2 calls had no answer")


def test_a_failed_test_has_a_scrubbed_reason_and_a_row_for_each_cassette(run, visit):
    page = visit(run, of("wrong"))
    expect(page.locator(".reason")).to_have_text(re.compile(r"^AssertionError: \S+ or … is wrong$"))
    assert not re.search("0d5e8a1f|6e2a9c4f", json.dumps(contents(run)))
    homes = page.locator(".test", has_text="test_wrong").locator(".home").all_inner_texts()
    assert sorted(Path(home).name for home in homes) == ["inner.json", "test_wrong.json"]


def test_a_stop_that_is_not_known_to_be_normal_is_shown_with_the_providers_message(read):
    answers = [
        gemini(finishReason="NEW_FILTER", finishMessage="Not allowed "),
        {"promptFeedback": {"blockReason": "OTHER", "blockReasonMessage": "Rude."}},
        gemini({"text": "Yes"}, finishReason="STOP"),
    ]
    shown = read(*(streamed({"contents": [{"parts": [{"text": "A"}]}]}, GEMINI, one) for one in answers))
    assert [call[-1] for call in shown] == [
        "stopped| early: NEW_FILTER. Not allowed",
        "stopped| early: OTHER. The prompt was blocked. Rude.",
        "answer| Yes",
    ]


def test_a_background_answer_is_shown_and_priced_once(report, first_test, tmp_path):
    queued = {"id": "resp_1", "object": "response", "model": "gpt-4o-2024-08-06", "status": "queued"}
    output = [{"type": "message", "content": [{"type": "output_text", "text": "Four"}]}]
    done = queued | {"status": "completed", "output": output, "usage": {"input_tokens": 1000}}
    polls = [interaction("", answer, url=f"{RESPONSES}/resp_1") for answer in (queued, done, done)]
    download = interaction("", "A file", url="https://files.example.com/responses/7")
    for call in (*polls, download):
        call["request"]["method"] = "GET"
    asked = interaction({"model": "gpt-4o", "input": "A"}, queued, url=RESPONSES)
    page = first_test(path := report(write(tmp_path / "a.yaml", asked, *polls, download)))
    assert rows(page) == [["user| A"], [], ["answer| Four"], ["answer| Four"], []]
    expect(page.locator(".call").first).to_contain_text("pending")
    totals = contents(path)[0]["totals"]
    assert (totals["cost"], totals["unpriced_calls"]) == (pytest.approx(0.0025), 0)
    assert page.locator("#provider option").all_inner_texts() == ["Any provider", "openai"]


def test_a_providers_tool_is_named_and_shown_once_with_its_result(read):
    start = {"toolResult": {"toolUseId": "t", "type": "code_result", "status": "error"}}
    deltas = [{"contentBlockDelta": {"delta": {"toolResult": [{"text": text}]}}} for text in "12"]
    search = [{name: {"toolType": "FILE_SEARCH"}} for name in ("toolCall", "toolResponse")]
    assert read(
        streamed(chat("A"), CONVERSE, {"contentBlockStart": {"start": start}}, *deltas),
        streamed(
            {"contents": [{"parts": [{"text": "B"}]}], "tools": [{"fileSearch": {}}]},
            GEMINI,
            gemini(*search, groundingMetadata={"groundingChunks": ["Paris"]}),
        ),
    ) == [
        ["user| A", "provider result| code: (error) 1\n2"],
        [
            "tools| fileSearch",
            "user| B",
            "provider call| FILE_SEARCH()",
            'provider result| FILE_SEARCH: {"sources":["Paris"]}',
        ],
    ]


def test_a_failed_tool_says_so_and_an_answer_that_never_came_has_no_tokens(report, first_test, tmp_path):
    result = {"type": "tool_result", "tool_use_id": "t", "content": "No disk", "is_error": True}
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}
    call = streamed(chat([result]), ANTHROPIC, start, {"type": "error", "error": {"message": "Busy"}})
    page = first_test(path := report(write(tmp_path / "a.yaml", call)))
    assert rows(page)[0][0] == "tool result| (error) No disk"
    [shown] = contents(path)[1][0]["calls"]
    assert (shown["input_tokens"], shown["output_tokens"]) == (9, None)
    expect(page.locator("#totals")).to_contain_text("no call has a price")


def test_settings_are_shown_where_they_change(report, first_test, tmp_path):
    sent = [chat(temperature=0), chat(temperature=0), chat(temperature=1), chat()]
    page = first_test(report(write(tmp_path / "a.yaml", *map(interaction, sent))))
    shown = [call.locator(".settings pre").all_inner_texts() for call in page.locator(".call").all()]
    assert shown == [["temperature=0"], [], ["temperature=1"], ["(none)"]]
