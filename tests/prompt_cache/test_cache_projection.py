"""`project` compresses beyond the mark, and keeps what the provider has."""

import asyncio
import copy
import json
import logging
import sqlite3
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest
from cache_calls import agent_requests, as_recorded, assistant, chat, log, marked, system, tool_turn, user
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from cuemark import CacheMarkLedger, Usage, expand, project, strategies
from cuemark.compress.check import samples
from cuemark.strategies import SimulatedProvider, count_tokens

each_api = pytest.mark.parametrize("api", samples.SAMPLED)
THINKING = {"type": "thinking", "thinking": "Read on.", "signature": "c2ln"}


@pytest.fixture
def marks():
    with CacheMarkLedger() as ledger:
        yield ledger


def send(messages, ledger, **options):
    return project(messages, ledger=ledger, provider_id="localhost", **options)


def shortened(messages):
    return [at for at, message in enumerate(messages) if "left out]" in json.dumps(message)]


def signed_turn(number):
    use, result = tool_turn(number, api="anthropic")
    return [{**use, "content": [THINKING, *use["content"]]}, result]


@each_api
def test_at_mark_0_all_long_outputs_are_compressed_and_nothing_else(api, marks):
    messages = samples.conversation(api, 9000, [[("log", 3000)], [("json", 600)], [], [("code", 3000)]])
    before = copy.deepcopy(messages)
    sent = send(messages, marks)
    changed = [at - len(messages) for at in range(len(messages)) if sent[at] != messages[at]]
    assert changed == [-7, -1] and len(shortened(sent)) == 2
    assert messages == before
    assert send(sent, marks) == send(sent, CacheMarkLedger()) == send(messages, CacheMarkLedger()) == sent


def test_outputs_in_parts_and_as_json_data_are_found(marks):
    parts, rows = [{"type": "text", "text": log(1)}], {"rows": json.loads(samples.text("json", 5000))}
    messages = [
        {"role": "tool", "tool_call_id": "1", "content": parts},
        {
            "type": "custom_tool_call_output",
            "call_id": "2",
            "output": [{"type": "input_text", "text": log(1)}],
        },
        user([{"type": "tool_result", "tool_use_id": "3", "content": parts}]),
        user(
            [{"toolResult": {"toolUseId": "4", "content": [{"json": rows}, {"image": {"bytes": b"\xff"}}]}}]
        ),
        {"role": "user", "parts": [{"function_response": {"name": "read", "response": rows}}]},
    ]
    sent = send(messages, marks)
    assert all("left out]" in repr(message) for message in sent)
    assert sent[3]["content"][0]["toolResult"]["content"][1] == {"image": {"bytes": b"\xff"}}
    assert isinstance(sent[4]["parts"][0]["function_response"]["response"]["rows"], list)


def test_sdk_objects_may_stand_in_the_history(marks):
    from google.genai import types
    from openai.types.chat import ChatCompletionMessage

    use, result = tool_turn(1)
    said = ChatCompletionMessage(**use)
    sent = send([user("Hi"), said, result], marks)
    assert sent[1] is said and "left out]" in sent[2]["content"]
    part = types.Part.from_function_response(name="read", response={"output": log(1)})
    [content] = send([types.Content(role="user", parts=[part])], marks)
    assert "left out]" in content.parts[0].function_response.response["output"]
    assert part.function_response.response == {"output": log(1)}


def test_the_threshold_is_inclusive_and_disabled_changes_nothing(marks):
    messages = [user("Hi"), *tool_turn(1, log(1)[:2000]), *tool_turn(2, log(2)[:1999])]
    assert shortened(send(messages, marks)) == [2]
    assert shortened(send(messages, CacheMarkLedger(), min_output_chars=1000)) == [2, 4]
    assert send(messages, marks, enabled=False, usage=Usage(cache_read=9)) == messages
    assert marks.get_mark("localhost").mark_tokens == 9


def test_usage_is_applied_after_compressing(marks):
    assert shortened(send(agent_requests(2)[-1], marks, usage=Usage(cache_read=99_000))) == [3, 5]
    assert marks.get_mark("localhost").mark_tokens == 99_000


def test_the_providers_counts_place_the_mark_to_the_message(marks, caplog):
    requests = agent_requests(4)
    for call in as_recorded(requests[:3]):  # the third read all of the second
        marks.observe(call)
    with caplog.at_level(logging.INFO):
        assert shortened(send(requests[3], marks)) == [7, 9]
    assert caplog.text == ""


def test_an_estimated_mark_protects_more_and_says_so(marks, caplog):
    messages = agent_requests(6)[-1]
    marks.apply_usage("localhost", Usage(cache_read=count_tokens(messages[:6])))
    with caplog.at_level(logging.INFO):
        assert shortened(send(messages, marks)) in ([9, 11, 13], [11, 13])
    assert "estimate that protects more" in caplog.text


def test_the_mark_does_not_apply_to_another_prompt_or_when_stale():
    now = [100.0]
    ledger, requests = CacheMarkLedger(max_idle_ms=1000, clock=lambda: now[0]), agent_requests(3)
    for call in as_recorded(requests):
        ledger.observe(call)
    assert shortened(send([system("Be brief."), *requests[2][1:]], ledger)) == [3, 5, 7]
    assert shortened(send(requests[2], ledger)) == [7]
    now[0] += 2
    assert shortened(send(requests[2], ledger)) == [3, 5, 7]


def test_a_longer_conversation_does_not_take_anothers_protection(marks):
    requests = agent_requests(3)
    for call in [*as_recorded(requests), chat([user("Other")], 90_000, tokens=90_001)]:
        marks.observe(call)
    assert shortened(send(requests[2], marks)) == [7]


def other(messages):
    return [system("Be brief."), *messages[1:]]


def test_a_conversation_that_goes_on_keeps_its_mark_and_lets_anothers_expire():
    now = [100.0]
    ledger, requests = CacheMarkLedger(max_idle_ms=60_000, clock=lambda: now[0]), agent_requests(3)
    for call in [*as_recorded(requests), *as_recorded(list(map(other, requests)))]:
        ledger.observe(call)
    for _ in range(3):
        now[0] += 50
        assert shortened(send(requests[2], ledger)) == [7]
    assert ledger.get_mark("localhost").mark_tokens > 0
    assert shortened(send(other(requests[2]), ledger)) == [3, 5, 7]


def test_an_unbound_mark_goes_to_the_first_conversation_that_it_protects(marks):
    requests = agent_requests(4)
    marks.apply_usage("localhost", Usage(cache_read=count_tokens(requests[1])))
    assert shortened(send([system("A new one."), *requests[0][1:]], marks)) == [3]
    assert shortened(send(requests[2], marks)) == [7]
    assert shortened(send(other(requests[2]), marks)) == [3, 5, 7]
    assert shortened(send(requests[3], marks)) == [7, 9]


def test_an_unbound_mark_leaves_a_conversation_that_is_too_short_for_it(marks):
    marks.apply_usage("localhost", Usage(cache_read=90_000))
    assert shortened(send(agent_requests(3)[-1], marks)) == [3, 5, 7]


def test_usage_that_is_observed_and_also_applied_stays_with_its_conversation(marks):
    requests = agent_requests(3)
    for call in as_recorded(requests):
        marks.observe(call)
        marks.apply_usage("localhost", call.usage)
    assert shortened(send(other(requests[2]), marks)) == [3, 5, 7]


@pytest.mark.parametrize("was_projected", [True, False], ids=["bound", "unbound"])
def test_what_the_provider_has_only_written_is_protected(marks, was_projected):
    *_, first, second = agent_requests(3, "anthropic")
    if was_projected:
        send(first, marks, enabled=False)
    tokens = count_tokens(first)
    marks.apply_usage("localhost", Usage(tokens, cache_read=0, cache_write=tokens))
    assert shortened(send(second, marks)) == [len(second) - 1]


def test_what_was_sent_compressed_stays_so_in_another_process_and_at_another_threshold(tmp_path):
    first, second = agent_requests(2)
    with CacheMarkLedger(tmp_path / "marks.db") as ledger:
        sent = send(first, ledger)
        ledger.apply_usage("localhost", Usage(cache_read=50_000))
    with CacheMarkLedger(tmp_path / "marks.db") as ledger:
        assert send(second, ledger, min_output_chars=9000)[:4] == sent != first
    assert b"INFO" not in (tmp_path / "marks.db").read_bytes()


def test_a_moving_marker_does_not_hide_what_was_sent(marks):
    first, second = agent_requests(2, "anthropic")
    sent = send(marked(first, 0, -1), marks)
    marks.apply_usage("localhost", Usage(cache_read=50_000))
    assert send(marked(second, -1), marks)[2]["content"][0]["content"] == sent[2]["content"][0]["content"]


@pytest.mark.parametrize("wiring", ["usage=", "apply_usage", "observe", "observe and usage="])
def test_a_system_prompt_outside_the_messages_does_not_shield_new_outputs(wiring, marks):
    usage, sent = None, []
    for messages in agent_requests(4):
        before, sent = sent, send(messages[1:], marks, usage=usage if "usage=" in wiring else None)
        call = chat([system(), *sent], count_tokens([system(), *before]))
        usage = call.usage
        if "observe" in wiring:
            marks.observe(call)
        elif wiring == "apply_usage":
            marks.apply_usage("localhost", usage)
    assert shortened(sent) == [2, 4, 6, 8]


@pytest.mark.parametrize(
    "signed",
    [
        assistant([THINKING]),
        assistant([{"type": "redacted_thinking", "data": "c2ln"}]),
        assistant([{"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "c2ln"}}}]),
        {"role": "model", "parts": [{"text": "Hm", "thoughtSignature": "c2ln"}]},
    ],
)
def test_history_under_a_signature_stays_whole_even_at_mark_0(signed, marks):
    assert shortened(send([user("Hi"), *tool_turn(1), signed, *tool_turn(2)], marks)) == [5]


def test_history_under_a_signature_stays_compressed_when_the_mark_is_stale_or_the_ledger_fails():
    now = [100.0]
    ledger = CacheMarkLedger(clock=lambda: now[0])
    history = [user("Hi"), *signed_turn(1)]
    first = send(history, ledger)
    now[0] += 86_400
    second = send(history + signed_turn(2), ledger)
    ledger.close()
    third = send(history + signed_turn(2) + signed_turn(3), ledger)
    assert third[:5] == second and second[:3] == first and shortened(third) == [2, 4, 6]


@pytest.mark.parametrize("failure", ["corrupt", "closed", "read-only", "no folder"])
def test_a_failing_ledger_is_logged_and_counts_as_mark_0(failure, tmp_path, caplog):
    path, messages = tmp_path / "marks.db", agent_requests(2)[-1]
    ledger = CacheMarkLedger(path)
    ledger.apply_usage("localhost", Usage(cache_read=99_000))
    if failure == "corrupt":
        path.write_bytes(b"not a database" * 1000)
    elif failure == "closed":
        ledger.close()
    elif failure == "read-only":  # by SQLite's own header, since permissions do not bind root
        path.write_bytes((data := path.read_bytes())[:18] + b"\x03" + data[19:])
        ledger = CacheMarkLedger(path)
    else:
        ledger = CacheMarkLedger(tmp_path / "absent" / "marks.db")
    assert shortened(send(messages, ledger, usage=Usage(cache_read=5))) == [3, 5]
    assert "the mark counts as 0" in caplog.text


@pytest.mark.parametrize("lock", ["EXCLUSIVE", "IMMEDIATE"])
def test_a_busy_ledger_protects_what_the_model_has_answered(lock, tmp_path, caplog):
    path, messages = tmp_path / "marks.db", agent_requests(2)[-1]
    ledger = CacheMarkLedger(path)
    ledger.apply_usage("localhost", Usage(cache_read=9_000))
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute(f"BEGIN {lock}")
        busy = send(messages, ledger)
    assert shortened(busy) == [5] and "is busy" in caplog.text
    assert send(messages, ledger) == busy


def test_no_output_is_compressed_while_the_ledger_is_held(tmp_path):
    """Another connection tries to take the file each time that the compressor is entered."""
    path, could_lock = tmp_path / "marks.db", []

    def try_to_lock(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "compress":
            with closing(sqlite3.connect(path, timeout=0)) as other, suppress(sqlite3.OperationalError):
                could_lock.append(False)
                could_lock[-1] = bool(other.execute("BEGIN EXCLUSIVE"))

    messages = agent_requests(2)[-1]
    for at in (3, 5):
        messages[at] = messages[at] | {"content": messages[at]["content"] + str(tmp_path)}
    sys.setprofile(try_to_lock)
    try:
        send(messages, CacheMarkLedger(path))
    finally:
        sys.setprofile(None)
    assert could_lock and all(could_lock)


@each_api
def test_without_a_ledger_the_mark_is_0(marks, api):
    history = [user("Go"), *tool_turn(1, api=api), *tool_turn(2, api=api)]
    sent = project(history)
    assert shortened(sent) == [2, 4]
    assert sent == send(history, marks)
    assert project(history, enabled=False) == history


def test_a_ledger_needs_a_provider_id(marks):
    with pytest.raises(TypeError, match="provider_id"):
        project([], ledger=marks)


def test_a_message_may_be_a_dataclass(marks, caplog):
    @dataclass(frozen=True)
    class Result:
        role: str
        content: str

    [sent] = send([Result("tool", log(1))], marks)
    assert isinstance(sent, Result)
    assert "left out]" in sent.content
    assert not caplog.records


def test_bad_arguments_are_named(marks):
    with pytest.raises(TypeError, match="list of messages, not str"):
        send("Hi", marks)
    with pytest.raises(TypeError, match="CacheMarkLedger, not NoneType"):
        send([], None)
    with pytest.raises(ValueError, match="min_output_chars"):
        send([], marks, min_output_chars=-1)


@each_api
@seed(6)
@settings(max_examples=25, deadline=None, database=None)
@given(data=st.data(), feeds_back=st.booleans(), passes_usage=st.booleans())
def test_each_projection_extends_the_one_before_byte_for_byte(api, data, feeds_back, passes_usage):
    provider, history, sent, usage = SimulatedProvider(api), [], [], None
    with CacheMarkLedger() as ledger:
        for added in strategies.turns(data.draw(strategies.conversations(api, min_turns=3, max_turns=10))):
            history = [*(sent if feeds_back else history), *added]
            before, sent = sent, send(history, ledger, usage=usage if passes_usage else None)
            assert json.dumps(sent[: len(before)]) == json.dumps(before)
            assert sent[len(before) :] == send(added, CacheMarkLedger())
            usage = provider.send(sent)
            if not passes_usage:
                ledger.apply_usage("localhost", usage)


def test_concurrent_conversations_each_get_their_own_usage(marks):
    async def converse(brief):
        provider = SimulatedProvider()
        for messages in agent_requests(5):
            sent = send([system(brief), *messages[1:]], marks)
            await asyncio.sleep(0)
            marks.apply_usage("localhost", provider.send(sent))
            await asyncio.sleep(0)
        return shortened(sent)

    async def all_at_once():
        return await asyncio.gather(*(converse(log(1, chars)) for chars in (40_000, 5000, 60_000, 6000)))

    assert asyncio.run(all_at_once()) == [[3, 5, 7, 9, 11]] * 4


def test_usage_may_be_applied_from_another_thread(marks):
    sent = asyncio.run(asyncio.to_thread(send, agent_requests(1)[0], marks))
    assert marks.apply_usage("localhost", Usage(count_tokens(sent), cache_read=2048)).prefix_hash


def test_values_that_an_sdk_would_convert_keep_their_meaning(marks):
    response = {"price": Decimal("1.50"), "tags": {"new"}, "log": log(1)}
    [sent] = send([{"role": "user", "parts": [{"functionResponse": {"response": response}}]}], marks)
    short = sent["parts"][0]["functionResponse"]["response"]
    assert (short["price"], short["tags"]) == ("1.50", ["new"]) and "left out]" in short["log"]


def test_changing_a_result_or_its_input_does_not_leak_into_the_next_projection(marks):
    rows = {"rows": list(range(2000))}
    messages = [{"role": "user", "parts": [{"functionResponse": {"response": rows}}]}]
    first = send(messages, marks)
    expected = copy.deepcopy(first)
    first[0]["parts"][0]["functionResponse"]["response"]["rows"].clear()
    assert send(messages, marks) == expected
    rows["rows"][0] = "changed"
    assert "changed" in json.dumps(send(messages, marks))


def test_langchains_messages_are_projected_and_expanded():
    messages = pytest.importorskip("langchain_core.messages")
    output = "INFO the worker is ready\n" * 500
    history = [
        messages.HumanMessage("Look"),
        messages.AIMessage("", tool_calls=[{"id": "c", "name": "read", "args": {}}]),
        messages.ToolMessage(output, tool_call_id="c"),
    ]
    short = project(history, ledger=CacheMarkLedger(), provider_id="p")[-1].content
    assert len(short) < 500 and history[-1].content == output
    assert len(cut := expand(short, history)) > 10_000 and cut in output
