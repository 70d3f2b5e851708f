"""Rows of old Claude Code and Codex, and rare ones. `test_agent_logs.py` runs the real agents."""

import pytest
from log_rows import calls_in, log_of, written

import cuemark


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.jsonl"


def row(number, parent, kind, **fields):
    ids = {"uuid": f"row-{number}", "parentUuid": parent and f"row-{parent}", "sessionId": "one"}
    return {"type": kind, "timestamp": f"2026-05-01T10:00:{number:02}Z", **ids, **fields}


def user(number, parent, content, **fields):
    return row(number, parent, "user", message={"role": "user", "content": content}, **fields)


def answer(number, parent, said, id=None, *, read=0, model="claude-sonnet-4-5", **fields):
    usage = {"input_tokens": 3, "cache_read_input_tokens": read, "cache_creation_input_tokens": 20_000 - read}
    content = [{"type": "text", "text": said} if isinstance(said, str) else said]
    message = {"id": id or said, "model": model, "content": content, "stop_reason": None}
    return row(
        number,
        parent,
        "assistant",
        message={**message, "usage": {**usage, "output_tokens": number}},
        **fields,
    )


def use(id):
    return {"type": "tool_use", "id": id, "name": "Read", "input": {}}


def result(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": "42"}]


def outline(call):
    return [
        [block.get("text") or block.get("id") or block["tool_use_id"] for block in message["content"]]
        for message in call.request["messages"]
    ]


DESCRIBED = {"type": "api-request", "timestamp": 1, "shapeHash": "s", "params": {"model": "claude"}}
START = [{"type": "summary", "summary": "A talk"}, user(1, None, "Hi"), answer(2, 1, "Hello")]


def test_an_answer_in_several_rows_is_one_call(path):
    rows = [
        user(1, None, "Hi"),
        answer(2, 1, "Reading", "first"),
        answer(3, 2, use("a"), "first"),
        user(4, 3, result("a")),
        answer(5, 3, use("b"), "first"),
        user(6, 5, result("b")),
        answer(9, 6, "Done", read=19_900),
    ]
    first, second = calls_in(written(path, rows))
    assert outline(first) == [["Hi"]]
    assert outline(second) == [["Hi"], ["Reading", "a", "b"], ["a", "b"]]
    assert second.request["messages"][0] is first.request["messages"][0]
    assert (second.sent_s - first.sent_s, first.duration_ms, second.duration_ms) == (5, 4000, 3000)
    assert first.lacks == {"system", "tools", "markers", "settings"}
    usages = [call.usage for call in cuemark.load(path).calls]
    assert [(usage.input_tokens, usage.output_tokens) for usage in usages] == [(20_003, 5), (20_003, 9)]


def test_a_rewind_leaves_out_what_was_taken_back(path):
    rows = [*START, user(3, 2, "Left"), answer(4, 3, "Went left"), user(5, 2, "Right"), answer(6, 5, "Went")]
    assert outline(calls_in(written(path, rows))[-1]) == [["Hi"], ["Hello"], ["Right"]]


def test_a_sidechain_and_a_compaction_are_conversations_of_their_own(path):
    rows = [
        *START,
        user(3, None, "Count", isSidechain=True),
        user(4, 2, "More"),
        answer(5, 3, "One", isSidechain=True),
        answer(6, 4, "Here"),
        row(7, None, "system", subtype="compact_boundary"),
        user(8, 7, "Summary"),
        answer(9, 8, "Going on"),
    ]
    first, side, second, compacted = calls_in(written(path, rows))
    assert (outline(side), outline(compacted)) == ([["Count"]], [["Summary"]])
    assert first.session == second.session == "one"
    assert len({first.session, side.session, compacted.session}) == 3


def test_a_row_that_no_model_wrote_is_no_call(path):
    rows = [*START, user(3, 2, "More"), answer(4, 3, "API Error", model="<synthetic>")]
    calls = calls_in(written(path, [*rows, user(5, 4, "Again"), answer(6, 5, "Here")]))
    assert list(map(outline, calls)) == [[["Hi"]], [["Hi"], ["Hello"], ["More", "Again"]]]


def test_what_a_resumed_session_repeats_counts_once(path, tmp_path):
    resumed = written(tmp_path / "resumed.jsonl", [*START, user(3, 2, "More"), answer(4, 3, "Here")])
    assert [len(outline(call)) for call in calls_in(written(path, START), resumed)] == [1, 3]


def test_a_bad_row_is_named_and_the_history_before_it_is_kept(path):
    log = log_of(written(path, [*START, user(3, 2, 42), user(4, 3, "More"), answer(5, 4, "Here")]))
    assert outline([*log][-1]) == [["Hi"], ["Hello"], ["More"]]
    assert ["line 4" in problem for problem in log.problems] == [True]


def test_a_message_that_no_row_gives_is_lacking_and_stays_the_same(path):
    rows = [
        {"type": "api-request-shape", "shapeHash": "s", "shape": {"system": [], "tools": []}},
        {**DESCRIBED, "id": "r1", "keep": 0, "tail": ["a"]},
        answer(1, None, "One", requestRef="r1"),
        {**DESCRIBED, "id": "r2", "keep": 0, "tail": ["a", "b", "c"]},
        answer(2, 1, "Two", requestRef="r2"),
    ]
    first, second = calls_in(written(path, rows))
    assert "text" in first.lacks & second.lacks
    assert first.request["messages"] == second.request["messages"][:1]
    assert [message["role"] for message in second.request["messages"]] == ["user", "assistant", "user"]


def test_a_call_whose_request_is_a_bad_row_still_counts(path):
    rows = [
        {"type": "api-request-shape", "shapeHash": "s", "shape": {}},
        {**DESCRIBED, "id": "r1", "keep": 0, "tail": []},
        {**DESCRIBED, "id": "r2", "keep": 1, "base": "unknown", "tail": []},
        user(1, None, "Hi"),
        answer(2, 1, "Hello", requestRef="r2"),
    ]
    log = log_of(written(path, rows))
    assert [(outline(call), "system" in call.lacks) for call in log] == [([["Hi"]], True)]
    assert log.bad_rows == 1


def codex(*rows):
    meta = ("session_meta", {"id": "one", "cli_version": "0.46.0", "instructions": None})
    rows = [meta, ("turn_context", {"model": "gpt-5-codex"}), *rows]
    return [{"timestamp": at, "type": kind, "payload": payload} for at, (kind, payload) in enumerate(rows)]


def said(role, text):
    return "response_item", {"type": "message", "role": role, "content": [{"type": "text", "text": text}]}


def asked(text):
    return said("user", text), ("event_msg", {"type": "user_message"})


def counted(total):
    last = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 1}
    info = total and {"total_token_usage": {"total_tokens": total}, "last_token_usage": last}
    return "event_msg", {"type": "token_count", "info": info}


def texts(items):
    return [item["content"][0]["text"] for item in items]


def test_an_old_codex_counts_an_answer_before_it_logs_it(path):
    rows = codex(
        *asked("Hi"),
        *(counted(None), counted(101), said("assistant", "One")),
        *(counted(101), counted(202), said("assistant", "Two")),
    )
    first, second = calls_in(written(path, rows))
    assert (texts(first.request["input"]), texts(first.response["output"])) == (["Hi"], ["One"])
    assert (texts(second.request["input"]), texts(second.response["output"])) == (["Hi", "One"], ["Two"])
    assert second.request["input"][0] is first.request["input"][0]
    assert first.lacks == {"system", "tools", "settings"}


def test_codex_keeps_an_interrupted_answer_and_drops_a_turn_that_is_rolled_back(path):
    rows = codex(
        *(*asked("Hi"), said("assistant", "Interrupted")),
        *(*asked("Left"), said("assistant", "Went left"), counted(101)),
        ("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
        *(*asked("Right"), said("assistant", "Went right"), counted(202)),
    )
    assert [texts(call.request["input"]) for call in calls_in(written(path, rows))] == [
        ["Hi", "Interrupted", "Left"],
        ["Hi", "Interrupted", "Right"],
    ]
