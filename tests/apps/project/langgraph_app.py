"""A LangGraph agent whose tools run side by side and call the model themselves."""

import asyncio

import pytest
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

QUESTION = {"messages": [("user", "Compare three cities.")]}


@pytest.fixture(scope="module")
def model():
    return ChatOpenAI(model="m", use_responses_api=False)


@pytest.fixture
def graph(model):
    def research(city: str) -> str:
        """Describe a city."""
        return f"{city} is {model.invoke(city).text}, {model.invoke('Pick a mood.').text}"

    async def aresearch(city: str) -> str:
        return f"{city} is {(await model.ainvoke(city)).text}, {(await model.ainvoke('Pick a mood.')).text}"

    tools = [StructuredTool.from_function(research, aresearch)]
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": model.bind_tools(tools).invoke(state["messages"])})
    builder.add_node("tools", ToolNode(tools))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")
    return builder.compile()


@pytest.fixture(scope="module")
def run():
    """One loop for all tests, since the model's connections outlive each."""
    with asyncio.Runner() as runner:
        yield lambda work: runner.get_loop().run_until_complete(work)


def summary(parts):
    return "".join(message.text for message, about in parts if about["langgraph_node"] == "model")


def test_graph_sync(graph, same_as_recorded):
    same_as_recorded(graph.invoke(QUESTION)["messages"][-1].text)


def test_graph_sync_streamed(graph, same_as_recorded):
    same_as_recorded(summary(graph.stream(QUESTION, stream_mode="messages")))


def test_graph_async(graph, run, same_as_recorded):
    same_as_recorded(run(graph.ainvoke(QUESTION))["messages"][-1].text)


def test_graph_async_streamed(graph, run, same_as_recorded):
    async def parts():
        return [part async for part in graph.astream(QUESTION, stream_mode="messages")]

    same_as_recorded(summary(run(parts())))
