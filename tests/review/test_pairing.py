"""`diff` compares each call with its counterpart."""

import random

import pytest
from scripted import chat, completion, json_reply

import cuemark
from cuemark.review import pairing


def request(system, *texts, model="m"):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"model": model, "messages": [{"role": "system", "content": system}, *turns]}


def row(number):
    """No word of it is rare."""
    return f"Is shop s{number % 50} open on day d{number // 50}?"


EDITS = {
    "model and system": (
        lambda n: request("Be kind.", row(n)),
        lambda n: request("Be brief.", row(n), model="n"),
    ),
    "template": (
        lambda n: request("Judge.", f"Q: {row(n)} A: Ask our staff."),
        lambda n: request("Judge well.", f"Question: {row(n)} A: Ask our team.", model="n"),
    ),
    "row in the system prompt": (
        lambda n: request(f"Be kind. {row(n)}", "Go"),
        lambda n: request(f"Be brief. {row(n)}", "Go"),
    ),
    "each quotes another answer": (
        lambda n: request("Judge.", f"Order {n}x", f"It is w{n % 7} w{n % 11}.", "Sure?"),
        lambda n: request("Judge.", f"Order {n}x", f"It is w{n % 5} w{n % 13}.", "Sure?", model="n"),
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_thousands_of_changed_rows_pair_up_in_any_order(edit):
    old, new = EDITS[edit]
    order = random.Random(1).sample(range(2000), 2000)
    pairs = pairing.counterparts([old(n) for n in range(2000)], [new(n) for n in order])
    assert pairs == [(number, at) for at, number in enumerate(order)]


def test_a_removed_row_does_not_shift_the_others():
    old, new = EDITS["template"]
    pairs = pairing.counterparts([old(n) for n in (0, 51, 102)], [new(n) for n in (102, 51)])
    assert set(pairs) == {(0, None), (2, 0), (1, 1)}


def test_two_paths_take_markdown_and_full(command, server, send):
    server.respond = lambda _: json_reply(completion("Hi"))
    for name in "ab":
        with cuemark.use_cassette(f"{name}.json", record="all"):
            send(server.chat_url, chat(**{f"field{n}": f"{name}{n}" for n in range(15)}))
    for flags in ([], ["--markdown"]):
        short, full = (command("diff", "a.json", "b.json", *flags, *more) for more in ([], ["--full"]))
        assert (short.status, full.status) == (1, 1)
        assert "--full lists them" in short.out
        assert "b14" not in short.out
        assert "+ b14" in full.out
    assert full.out.startswith("1 cassette changed.\n\n### Prompts\n\n```diff\n")
    assert "Renamed" not in full.out
    assert command("diff", "a.json", "a.json", "--markdown").out == "No differences.\n"
