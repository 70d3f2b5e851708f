"""One scripted tool loop in each agent framework, plain and streamed, on both of OpenAI's APIs."""

import asyncio

import pytest

import cuemark

# The frameworks leave connections open and use deprecated parts of each other.
pytestmark = pytest.mark.filterwarnings("ignore")

QUESTION = "What time is it in Oslo?"


def get_time(city: str) -> str:
    """Tell the time in a city."""
    return f"noon in {city}"


async def openai_agents(api, is_streamed):
    agents = pytest.importorskip("agents")
    provider = agents.OpenAIProvider(use_responses=api == "responses")
    config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
    agent = agents.Agent(name="Clock", model="gpt-5-mini", tools=[agents.function_tool(get_time)])
    if not is_streamed:
        return (await agents.Runner.run(agent, QUESTION, run_config=config)).final_output
    events = agents.Runner.run_streamed(agent, QUESTION, run_config=config).stream_events()
    raw = [event.data async for event in events if event.type == "raw_response_event"]
    return "".join(event.delta for event in raw if event.type == "response.output_text.delta")


async def langgraph(api, is_streamed):
    graphs, prebuilt = pytest.importorskip("langgraph.graph"), pytest.importorskip("langgraph.prebuilt")
    chat = pytest.importorskip("langchain_openai").ChatOpenAI
    model = chat(model="gpt-5-mini", use_responses_api=api == "responses").bind_tools([get_time])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = graphs.StateGraph(graphs.MessagesState).add_node(think)
    graph.add_node("tools", prebuilt.ToolNode([get_time])).add_edge("tools", "think")
    graph.set_entry_point("think").add_conditional_edges("think", prebuilt.tools_condition)
    agent, start = graph.compile(), {"messages": [("user", QUESTION)]}
    if not is_streamed:
        return (await agent.ainvoke(start))["messages"][-1].text
    pieces = agent.astream(start, stream_mode="messages")
    return "".join([piece.text async for piece, step in pieces if step["langgraph_node"] == "think"])


async def pydantic_ai(api, is_streamed):
    agent = pytest.importorskip("pydantic_ai").Agent(f"openai-{api}:gpt-5-mini", tools=[get_time])
    if not is_streamed:
        return (await agent.run(QUESTION)).output
    async with agent.run_stream(QUESTION) as result:
        return "".join([piece async for piece in result.stream_text(delta=True)])


@pytest.mark.parametrize("is_streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("framework", [openai_agents, langgraph, pydantic_ai])
def test_a_tool_loop(cassette, prompt_cache, framework, api, is_streamed):
    cassette.reply(reasoning="I need the clock.", tool_calls=[cuemark.ToolCall("get_time", {"city": "Oslo"})])
    cassette.reply("It is noon.", when=lambda call: b"noon in Oslo" in call.request.body)

    assert asyncio.run(framework(api, is_streamed)) == "It is noon."

    sent = [(call.endpoint.api.name, bool(call.request.json.get("stream"))) for call in cassette.calls]
    assert sent == [(f"openai-{api}", is_streamed)] * 2
    prompt_cache.assert_prefix_stable()
