"""Calls are grouped into conversations, so that only a real break is reported."""

import itertools
import json

import pytest
from cache_calls import (
    BRIEF,
    agent_requests,
    as_recorded,
    assistant,
    call,
    chat,
    kinds,
    system,
    tool,
    tool_turn,
    user,
)
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from cuemark import Call, PromptCache
from cuemark.llm.apis.registry import APIS


def conversations(calls):
    cache = PromptCache(calls)
    assert cache.breaks == []
    return [row.conversation for row in cache.rows]


def test_a_parent_and_its_sub_agents_interleave():
    parent = as_recorded(agent_requests(3))
    helper = [system("You search files."), user("Find the slow query")]
    other = [system("You search files."), user("Find the lock")]
    calls = [
        parent[0],
        chat(helper, 0),
        chat(other, 0),
        chat(other + tool_turn(1), 0),
        parent[1],
        chat(helper + tool_turn(1), 0),
        parent[2],
    ]
    assert conversations(calls) == [0, 1, 2, 2, 0, 1, 0]
    assert PromptCache(calls).findings == []


@pytest.mark.parametrize(
    ("prompt", "fields", "found"),
    [
        ("You write titles.", {}, []),
        (BRIEF, {"tools": [tool("title")]}, [(1, "tools")]),
        (BRIEF, {"model": "gpt-4.1-nano"}, []),
    ],
    ids=["system", "tools", "model"],
)
def test_a_side_call_with_the_whole_history_is_no_break_if_it_has_a_job_of_its_own(prompt, fields, found):
    requests = agent_requests(2)
    first, second = as_recorded(requests)
    fork = chat([system(prompt), *requests[0][1:], user("Give this a title")], **fields)
    calls = [first, fork]
    cache = PromptCache(calls)
    assert len(cache.breaks) == 1
    calls.append(second)
    assert [(finding.call, finding.kind) for finding in cache.findings] == found == kinds(calls)


def test_users_who_say_the_same_things_in_parallel():
    def says(name):
        lines = [system(), user("Hi"), assistant("Name?"), user(name), assistant("ok"), user("Go on")]
        return [chat(lines[:count]) for count in (2, 4, 6)]

    calls = list(itertools.chain.from_iterable(zip(says("Ada"), says("Bo"), strict=True)))
    assert conversations(calls)[2:] == [0, 1, 0, 1]


@pytest.mark.parametrize(("chars", "found"), [(400, []), (8000, [(2, "clock")])])
def test_a_start_time_for_each_conversation_counts_once_what_follows_could_be_cached(chars, found):
    calls = []
    for start in ("09:15", "09:16"):
        opening = [system(f"Began {start}. {BRIEF[:chars]}"), user("Hi")]
        calls += [chat(opening), chat([*opening, assistant("ok"), user("Go on")])]
    assert kinds(calls) == found
    assert [row.conversation for row in PromptCache(calls).rows] == [0, 0, 1, 1]


def test_a_retry_a_regenerated_answer_and_an_edited_question_are_no_breaks():
    start = [system(), user("Hi"), assistant("Hello")]
    calls = [chat(start[:2]), chat([*start, user("A")], status=429), chat([*start, user("A")])]
    calls += [chat([*start, user("B")]), chat([*start[:2], assistant("Hey"), user("A")])]
    assert conversations(calls) == [0, 0, 0, 1, 2]


def test_a_break_is_found_in_the_one_conversation_of_many_that_has_it():
    def requests(name):
        return [[m[0], user(f"Task of {name}"), *m[2:]] for m in agent_requests(3)]

    everyone = [requests(name) for name in range(100)]
    everyone[7][2][3]["content"] = "(cleared)"
    calls = itertools.chain.from_iterable(zip(*map(as_recorded, everyone), strict=True))
    [finding] = PromptCache(list(calls)).breaks
    assert (finding.call, finding.previous, finding.conversation) == (207, 107, 7)


def test_providers_and_tenants_have_their_own_marks():
    first, second = agent_requests(2)
    calls = [chat(first, 1024), chat(second, 0, base="https://api.groq.com"), chat(second, 0, tenant="b")]
    cache = PromptCache(calls)
    assert (cache.marks(), cache.marks("groq"), cache.marks("localhost")) == ([1024, 0, 0], [0], [1024, 0])


def responses(number, said, **fields):
    usage = {
        "input_tokens": 2000 + number * 50,
        "input_tokens_details": {"cached_tokens": 1920 * (number > 0)},
    }
    body = {"model": "gpt-5", "instructions": BRIEF, "input": said, **fields}
    return call("/v1/responses", body, {"id": f"resp_{number}", "usage": usage})


@pytest.mark.parametrize(
    "held", [lambda n: {"previous_response_id": f"resp_{n - 1}"}, lambda n: {"conversation": "c"}]
)
def test_history_that_the_server_holds_is_recognised(held):
    calls = [responses(n, f"Question {n}", **held(n)) for n in range(3)]
    assert conversations(calls) == [0, 0, 0]
    PromptCache(calls).assert_suffix_only()
    [finding] = PromptCache([*calls, responses(3, "More", **held(3), instructions="Be brief.")]).breaks
    assert (finding.call, finding.path, finding.before_mark) == (3, "instructions", True)


def test_a_completion_prompt_that_grows_is_no_break():
    calls = [
        call("/v1/completions", {"model": "m", "prompt": BRIEF + more}, {}) for more in ("", " Thought: 1")
    ]
    assert kinds(calls) == []


def test_other_calls_and_calls_in_flight_keep_their_place():
    first, second, third = as_recorded(agent_requests(3))
    flying = Call(None, third.endpoint, third.request)
    calls = [call("/v1/embeddings", {"input": "x"}, {}), first, call("/v1/chat/completions", "?", {}), second]
    cache = PromptCache(calls)
    assert [row.call for row in cache.rows] == [1, 3]
    calls.append(flying)
    assert cache.marks()[-1] == second.usage.cache_read
    flying.response = third.response
    assert cache.marks()[-1] == third.usage.cache_read


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from("ab"), st.sampled_from("xy")), max_size=30))
def test_histories_that_only_grow_never_break_however_alike_and_interleaved(steps):
    histories = [[system(prompt), user("Hi")] for prompt in (BRIEF, BRIEF, f"{BRIEF} Or not.", "Be brief.")]
    calls = [chat(history) for history in histories]
    for who, answer, question in steps:
        histories[who] = [*histories[who], assistant(answer), user(question)]
        calls.append(chat(histories[who]))
    assert PromptCache(calls).breaks == []


FIELDS = st.sampled_from(
    [
        "role",
        "content",
        "parts",
        "text",
        "type",
        "tool_calls",
        "function",
        "name",
        "id",
        "cache_control",
        "cachePoint",
        "toolResult",
        "functionResponse",
        "functionDeclarations",
        "input",
        "tools",
        "user",
        "assistant",
        "system",
        "tool",
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2**70) | FIELDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=10,
)
PATHS = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/m:generateContent", "/v2/chat"]
PATHS += ["/model/claude/converse", "/model/m/invoke", "/api/chat", "/v1/interactions"]
PATHS += ["/xai_api.Chat/GetCompletion", "/google.ai.v1.GenerativeService/GenerateContent"]


@seed(2)
@settings(max_examples=250, deadline=None, database=None)
@given(st.sampled_from(PATHS), st.lists(st.tuples(JUNK, JUNK), min_size=2, max_size=3))
def test_a_body_of_any_shape_is_audited_without_an_error(path, junk):
    assert len(PATHS) == len(APIS)
    history, calls = [user("Hi")], []
    for message, other in junk:
        history = [*history, assistant("ok"), message]
        fields = dict.fromkeys(("messages", "input", "contents", "chat_history"), history)
        fields |= dict.fromkeys(("tools", "system", "thinking", "toolConfig"), other)
        calls.append(call(path, fields, other))
    cache = PromptCache(calls)
    assert len(cache.rows) == len(calls)
    assert all(str(finding) for finding in cache.findings)


def test_a_second_try_does_not_hide_a_later_rewrite():
    said = "The nightly job waits for a lock on the invoice table."
    start, second = [system(), user("Why?")], [assistant("Where?"), user("At night.")]
    calls = [chat(start), chat(start), chat(start + second, says=said)]
    calls.append(chat([*start, second[0], user("(cleared)"), assistant(said), user("Thanks")]))
    assert kinds(calls) == [(3, "rewrite")]


def test_keeping_only_the_task_and_the_newest_tool_turn_is_a_break():
    requests = agent_requests(4)
    sent = [requests[0][:2], *requests[:3], requests[3][:2] + requests[3][-2:]]
    answers = [{"choices": [{"message": tool_turn(number)[0]}]} for number in range(1, 6)]
    calls = [
        call("/v1/chat/completions", {"model": "m", "messages": messages}, answer)
        for messages, answer in zip(sent, answers, strict=True)
    ]
    assert kinds(calls) == [(4, "sliding-window")]


def test_a_stock_answer_does_not_tie_a_second_user_to_the_first():
    stock = "Thank you, I have noted that. Is there anything else?"
    start = [system(), user("Hi")]
    calls = [chat(start, says=stock)]
    calls += [chat([*start, assistant(stock), user(name)], says=stock) for name in ("Ada", "Bo")]
    assert conversations(calls) == [0, 0, 1]


def test_tool_calls_that_get_new_ids_on_every_turn_are_a_break():
    requests = [
        json.loads(json.dumps(messages).replace('"call_', f'"turn{turn}_'))
        for turn, messages in enumerate(agent_requests(3))
    ]
    assert kinds(as_recorded(requests)) == [(1, "random-id"), (2, "random-id")]


def test_reordered_keys_are_found_in_tool_calls_that_have_no_id():
    history, calls = [{"role": "user", "parts": [{"text": "Why so slow?"}]}], []
    for number in range(4):
        saved = json.loads(json.dumps(history, sort_keys=number == 3))
        calls.append(call("/m:generateContent", {"contents": saved}, {}))
        use = {"name": "read", "args": {"tail": 50, "path": f"{number}.log"}}
        result = {"name": "read", "response": {"text": "Fine", "lines": number}}
        history += [
            {"role": "model", "parts": [{"functionCall": use}]},
            {"role": "user", "parts": [{"functionResponse": result}]},
        ]
    assert kinds(calls) == [(3, "key-order")]


def test_two_runs_that_differ_only_in_their_tool_call_ids_are_no_break():
    runs = [json.dumps(agent_requests(3)).replace('"call_', f'"{name}_') for name in "ab"]
    first, second = (as_recorded(json.loads(run)) for run in runs)
    assert conversations(first + second) == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("gap", ["\N{NO-BREAK SPACE}", "\N{IDEOGRAPHIC SPACE}", "\N{FULLWIDTH COMMA}"])
def test_a_short_question_is_known_again_with_a_gap_that_is_not_ascii(gap):
    first = chat([system(), user("What is 2 times 3?")], says="Action: multiply")
    edited = [system(), user(f"What{gap}is 2 times 3?"), assistant("I multiply."), user("Observation: 6")]
    assert kinds([first, chat(edited)]) == [(1, "rewrite")]


@pytest.mark.parametrize(("line", "found"), [("It is 09:31:07.", [(2, "clock")]), ("Write a title.", [])])
def test_a_clock_in_the_system_prompt_does_not_make_a_side_call(line, found):
    first, task = system(f"It is 09:30:00. {BRIEF}"), user("Why is the job slow?")
    other = [system(f"{line} {BRIEF}"), task, *tool_turn(2)]
    assert kinds([chat([first, task]), chat([first, task, *tool_turn(1)]), chat(other)]) == found
