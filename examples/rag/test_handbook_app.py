"""A whole app from a script: embeddings, a tool, structured output and a judge, with no key or recording."""

import json

import openai
import pytest

pytest.importorskip("fastapi")

from fastapi.testclient import TestClient
from handbook_app import Answer, create_app
from pydantic import BaseModel

import cuemark

QUESTION = "When do I get my refund?"
HANDBOOK = {
    "shipping": "Parcels leave the warehouse each morning.",
    "refunds": "Refunds are paid within five days.",
    "support": "The help desk answers by phone and by mail.",
}


class Verdict(BaseModel):
    is_grounded: bool
    reason: str


def judge(answer):
    pages = [HANDBOOK[name] for name in answer["sources"]]
    prompt = f"Does this answer follow from these pages?\n{answer['text']}\n{pages}"
    return openai.OpenAI().responses.parse(model="gpt-5", input=prompt, text_format=Verdict).output_parsed


def found_by_the_search(cassette):
    [result] = cassette.calls[-1].messages[-1].tool_results
    return json.loads(result.text)


@pytest.fixture
def client(cassette):
    with TestClient(create_app()) as client:
        yield client


def test_an_answer_rests_on_the_handbook(cassette, client):
    cassette.embed()
    cassette.reply(tool_calls=[cuemark.ToolCall("search", {"query": "days until refunds are paid"})])
    cassette.reply(Answer(text="Within five days.", sources=["refunds"]))
    client.put("/documents", json=HANDBOOK)

    answer = client.post("/ask", json={"question": QUESTION}).json()

    assert answer == {"text": "Within five days.", "sources": ["refunds"]}
    assert found_by_the_search(cassette) == {"refunds": HANDBOOK["refunds"]}

    cassette.reply({"is_grounded": True, "reason": "The handbook says so."})
    with cassette.aside():
        assert judge(answer).is_grounded

    cassette.assert_budget(calls=4)  # two for embeddings and two for the agent
    cassette.prompt_cache.assert_prefix_stable()


def test_a_question_in_other_words(cassette, client):
    cassette.embed(lambda text: [1, 0] if "Refunds" in text or "money back" in text else [0, 1])
    cassette.reply(tool_calls=[cuemark.ToolCall("search", {"query": "money back"})])
    cassette.reply({"text": "Within five days.", "sources": ["refunds"]})
    client.put("/documents", json=HANDBOOK)

    client.post("/ask", json={"question": QUESTION})

    assert found_by_the_search(cassette) == {"refunds": HANDBOOK["refunds"]}


def test_a_made_up_source_does_not_reach_the_user(cassette, client):
    cassette.reply(Answer(text="Never.", sources=["small print"]))

    assert client.post("/ask", json={"question": QUESTION}).status_code == 502
