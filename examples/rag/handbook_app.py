"""An agent on FastAPI that answers from a handbook, which it searches by embeddings."""

import json

import openai
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

MAX_TURNS = 4
INSTRUCTIONS = "Search the handbook, and answer from what you find. Give the names of your sources."


class Question(BaseModel):
    question: str


class Search(BaseModel):
    """Find the page of the handbook that is nearest to a query."""

    query: str


class Answer(BaseModel):
    text: str
    sources: list[str]


class Handbook:
    def __init__(self, llm):
        self.llm, self.pages, self.vectors = llm, {}, {}

    def embed(self, texts):
        answer = self.llm.embeddings.create(model="text-embedding-3-small", input=texts)
        return [item.embedding for item in answer.data]

    def add(self, pages):
        self.vectors |= zip(pages, self.embed(list(pages.values())), strict=True)
        self.pages |= pages

    def search(self, query):
        [wanted] = self.embed([query])

        def nearness(name):
            return sum(a * b for a, b in zip(wanted, self.vectors[name], strict=True))

        return {name: self.pages[name] for name in sorted(self.pages, key=nearness)[-1:]}


def create_app():
    app, llm = FastAPI(), openai.OpenAI()
    handbook, tools = Handbook(llm), [openai.pydantic_function_tool(Search, name="search")]

    @app.put("/documents")
    def add_documents(pages: dict[str, str]) -> None:
        handbook.add(pages)

    @app.post("/ask")
    def ask(asked: Question) -> Answer:
        messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": asked.question}]
        for _ in range(MAX_TURNS):
            completion = llm.chat.completions.parse(
                model="gpt-4.1", messages=messages, tools=tools, response_format=Answer
            )
            messages.append(message := completion.choices[0].message)
            if answer := message.parsed:
                if not set(answer.sources) <= handbook.pages.keys():
                    raise HTTPException(502, "The model made up a source.")
                return answer
            for call in message.tool_calls or ():
                found = handbook.search(call.function.parsed_arguments.query)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(found)})
        raise HTTPException(502, "The model gave no answer.")

    return app
