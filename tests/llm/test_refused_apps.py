"""Real frameworks take a script's refusals, and injected ones, for the provider's own."""

import asyncio

import anthropic
import needs
import openai
import pytest

from cuemark import ToolCall, faults

pytestmark = pytest.mark.filterwarnings("ignore")

QUESTION = {"role": "user", "content": "What time is it in Oslo?"}


@pytest.fixture(autouse=True)
def _dummy_login(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def get_time(city: str) -> str:
    """Tell the time in a city."""
    return f"noon in {city}"


def langgraph(keep):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model="gpt-4.1").bind_tools([get_time])
    graph = StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"][-keep:])]})
    graph.add_node("tools", ToolNode([get_time])).add_edge("tools", "think")
    graph.set_entry_point("think").add_conditional_edges("think", tools_condition)
    return graph.compile().invoke({"messages": [QUESTION]})["messages"][-1].text


def openai_agents(keep):
    import agents
    from agents.run import ModelInputData

    def trim(call):
        return ModelInputData(call.model_data.input[-keep:], call.model_data.instructions)

    config = agents.RunConfig(call_model_input_filter=trim, tracing_disabled=True)
    agent = agents.Agent(name="Clock", model="gpt-4.1", tools=[agents.function_tool(get_time)])
    return asyncio.run(agents.Runner.run(agent, [QUESTION], run_config=config)).final_output


def plain_loop(keep):
    client, history = anthropic.Anthropic(), [QUESTION]
    given = {
        "model": "claude-haiku-4-5",
        "max_tokens": 99,
        "tools": [{"name": "get_time", "input_schema": {}}],
    }
    while (block := client.messages.create(messages=history[-keep:], **given).content[0]).type == "tool_use":
        result = {"type": "tool_result", "tool_use_id": block.id, "content": get_time(**block.input)}
        history += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
    return block.text


@pytest.mark.parametrize(
    ("app", "error", "words"),
    [
        (langgraph, openai.BadRequestError, "messages with role 'tool' must be a response"),
        (openai_agents, openai.BadRequestError, "No tool call found for function call output"),
        (plain_loop, anthropic.BadRequestError, "unexpected `tool_use_id` found"),
    ],
)
def test_a_trimmer_that_splits_a_call_from_its_result_gets_the_providers_error(replay, app, error, words):
    def run(keep):
        with replay() as cassette:
            cassette.reply(tool_calls=[ToolCall("get_time", {"city": "Oslo"})])
            cassette.reply("It is noon.")
            return app(keep)

    assert run(keep=3) == "It is noon."
    with pytest.raises(error) as raised:
        run(keep=1)
    assert words in raised.value.body.get("error", raised.value.body)["message"]
    assert "refused call 1" in raised.value.__notes__[-1]
    assert "rule result-without-call" in raised.value.__notes__[-1]


def test_an_overflow_in_responses_has_openais_code(replay):
    with replay() as cassette, pytest.raises(openai.BadRequestError, match="context window") as raised:
        cassette.inject(faults.context_overflow())
        openai.OpenAI(api_key="dummy").responses.create(model="gpt-4.1", input="Hi")
    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "input")


def test_langchain_recognises_an_overflow(replay):
    from langchain_core.exceptions import ContextOverflowError
    from langchain_openai import ChatOpenAI

    with replay() as cassette, pytest.raises(ContextOverflowError):
        cassette.inject(faults.context_overflow())
        ChatOpenAI(model="gpt-4.1", api_key="dummy").invoke("Hi")


@pytest.mark.parametrize(
    "model",
    [
        "openai/gpt-4.1",
        "anthropic/claude-haiku-4-5",
        "gemini/gemini-2.5-flash",
        "bedrock/converse/amazon.nova-pro-v1:0",
        "cohere_chat/command-r",
    ],
)
def test_litellm_recognises_an_overflow(replay, server, model):
    litellm = needs.before_python_3_15("litellm")
    with replay() as cassette, pytest.raises(litellm.ContextWindowExceededError):
        cassette.inject(faults.context_overflow())
        base = f"{server.url}/v2/chat" if "cohere" in model else server.url
        litellm.completion(model, [QUESTION], api_key="dummy", api_base=base)
