"""An OpenAI Agents SDK agent whose tools run side by side and call the model themselves."""

import asyncio

import openai
import pytest
from agents import Agent, OpenAIResponsesModel, Runner, function_tool

QUESTION = "Compare three cities."


def research_on_a_thread(city: str) -> str:
    """Describe a city."""
    with openai.OpenAI() as client:
        facts, mood = (client.responses.create(model="m", input=text) for text in (city, "Pick a mood."))
    return f"{city} is {facts.output_text}, {mood.output_text}"


def planner(client, tools_are):
    model = OpenAIResponsesModel("m", client)
    writer = Agent(name="writer", model=model)

    async def research_in_a_task(city: str) -> str:
        """Describe a city."""
        facts, mood = [await Runner.run(writer, text) for text in (city, "Pick a mood.")]
        return f"{city} is {facts.final_output}, {mood.final_output}"

    research = research_on_a_thread if tools_are == "sync" else research_in_a_task
    return Agent(name="planner", model=model, tools=[function_tool(research, name_override="research")])


@pytest.mark.parametrize("tools_are", ["sync", "async"])
@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_agent(tools_are, streamed, same_as_recorded):
    async def work():
        async with openai.AsyncOpenAI() as client:
            agent = planner(client, tools_are)
            if not streamed:
                return (await Runner.run(agent, QUESTION)).final_output
            events = Runner.run_streamed(agent, QUESTION).stream_events()
            raw = [event.data async for event in events if event.type == "raw_response_event"]
            return "".join(data.delta for data in raw if data.type == "response.output_text.delta")

    same_as_recorded(asyncio.run(work()))
