import math

import openai
from pydantic import BaseModel

PAGES = ["Parcels leave each morning.", "Refunds are paid within five days."]


class Answer(BaseModel):
    text: str


def answer(question):
    client = openai.OpenAI()
    embedded = client.embeddings.create(model="text-embedding-3-small", input=[question, *PAGES])
    wanted, *vectors = (item.embedding for item in embedded.data)
    _, page = min(zip((math.dist(wanted, vector) for vector in vectors), PAGES, strict=True))
    return client.responses.parse(model="gpt-4.1", input=f"{page}\n{question}", text_format=Answer)


def test_the_right_page_reaches_the_model(cassette):
    cassette.embed()
    cassette.reply(Answer(text="Within five days."))
    assert answer("When are refunds paid?").output_parsed.text == "Within five days."
    assert PAGES[1] in cassette.calls[-1].messages[-1].text
