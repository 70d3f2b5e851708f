"""One tool-using agent in each framework, whose clients are layered on the SDKs'."""

import asyncio
import json

import needs
import provider_shapes as shapes
import pytest
from scripted import DONE, completion, delta, json_reply, sse_reply

# The frameworks leave connections open and use deprecated parts of each other.
pytestmark = pytest.mark.filterwarnings("ignore")


def get_time(city: str) -> str:
    """Tell the time in a city."""
    return f"noon in {city}"


def langchain_agent(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(
        ChatOpenAI(model="m", base_url=url, api_key="dummy", use_responses_api=False), [get_time]
    )
    return agent.invoke({"messages": [("user", "Time in Oslo?")]})["messages"][-1].content


def pydantic_ai_agent(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="dummy")), tools=[get_time]
    )
    return asyncio.run(agent.run("Time in Oslo?")).output


def litellm_agent(url):
    litellm = needs.before_python_3_15("litellm")

    async def work():
        given = {"model": "openai/m", "api_base": url, "api_key": "dummy"}
        history = [{"role": "user", "content": "Time in Oslo?"}]
        asked = (await litellm.acompletion(messages=history, **given)).choices[0].message
        result = get_time(**json.loads(asked.tool_calls[0].function.arguments))
        history += [
            asked.model_dump(),
            {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": result},
        ]
        stream = await litellm.acompletion(messages=history, stream=True, **given)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    return asyncio.run(work())


@pytest.mark.parametrize("agent", [langchain_agent, pydantic_ai_agent, litellm_agent])
def test_an_agent_replays_and_each_call_is_caught_once(server, record, replay, agent):
    def respond(request):
        if (last := request.json["messages"][-1])["role"] != "tool":
            return shapes.openai_chat(False)
        if request.json.get("stream"):
            return sse_reply(delta(last["content"]).replace(b"null", b'"stop"'), DONE)
        return json_reply(completion(last["content"]))

    server.respond = respond
    for cassette in (record, replay):
        with cassette() as used:
            assert agent(f"{server.url}/v1") == "noon in Oslo"
        assert [bool(call.tool_calls) for call in used.calls] == [True, False]
        server.stop()
