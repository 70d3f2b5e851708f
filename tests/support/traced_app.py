"""An agent that a real tracer watches. It is a program, so that the tracer's patches stay out of the tests.

    traced_app.py TRACER URL FOLDER

For each of `FAULTS` it writes a cassette, and the spans unless the tracer uploads them to `URL`.
"""

import json
import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import cuemark

FAULTS = ("sound", "clock", "tools")
QUESTIONS = ("Where is order 17?", "And order 18?")
MARKER = {"type": "ephemeral"}
INSTRUMENTATIONS = {
    "genai": "opentelemetry.instrumentation.genai.anthropic",
    "openinference": "openinference.instrumentation.anthropic",
}
SETUPS = {  # the instrumentations, and the SDK's limits on a span
    "genai": (["genai"], {}),
    "openinference": (["openinference"], {}),
    "both": (["genai", "openinference"], {}),
    "genai-cut": (["genai"], {"max_attribute_length": 1500}),
    "openinference-cut": (["openinference"], {"max_attribute_length": 1500}),
    "openinference-dropped": (["openinference"], {"max_span_attributes": 45}),
    "openinference-cut-dropped": (
        ["openinference"],
        {"max_attribute_length": 1500, "max_span_attributes": 45},
    ),
}


def system_prompt(fault, turn):
    clock = f"It is 2026-03-01 10:0{turn}:00. " if fault == "clock" else ""
    return f"You are the {fault} shop's agent. {clock}" + "Answer from the order's own record. " * 250


def tools(fault, turn):
    names = ["find_order", "refund"][:: -1 if fault == "tools" and turn >= 2 else 1]
    schema = {"type": "object", "properties": {"number": {"type": "integer"}}}
    return [{"name": name, "description": f"For the {fault} shop.", "input_schema": schema} for name in names]


def functions(fault, turn):
    for tool in tools(fault, turn):
        tool["parameters"] = tool.pop("input_schema")
        yield {"type": "function", "function": tool}


def claude_agent(client, fault):
    """Its marker moves to the end of the history."""
    history = []
    for turn in range(2 * len(QUESTIONS)):
        block = {"type": "text", "text": QUESTIONS[turn // 2]}
        if turn % 2:
            use = history[-1]["content"][-1]
            block = {"type": "tool_result", "tool_use_id": use.id, "content": "Shipped. " * 100}
        answer = client.messages.create(
            model="claude-sonnet-4-5",
            max_tokens=100,
            system=[{"type": "text", "text": system_prompt(fault, turn), "cache_control": MARKER}],
            tools=tools(fault, turn),
            messages=[*history, {"role": "user", "content": [block | {"cache_control": MARKER}]}],
        )
        history += [{"role": "user", "content": [block]}, {"role": "assistant", "content": answer.content}]


def chat_agent(ask, fault):
    """`ask` gives the answer's message and the id of its tool call."""
    history, call_id = [], None
    for turn in range(2 * len(QUESTIONS)):
        result = {"role": "tool", "tool_call_id": call_id, "content": "Shipped. " * 100}
        history.append(result if call_id else {"role": "user", "content": QUESTIONS[turn // 2]})
        system = {"role": "system", "content": system_prompt(fault, turn)}
        message, call_id = ask([system, *history], list(functions(fault, turn)))
        history.append(message)


@contextmanager
def spans_in(path, tracers, limits):
    """One line of OTLP JSON for each span. Protobuf's JSON has the ids in Base64, as Tempo's API has."""
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(span_limits=SpanLimits(**limits)), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentors = [import_module(INSTRUMENTATIONS[name]).AnthropicInstrumentor() for name in tracers]
    for instrumentor in instrumentors:
        instrumentor.instrument(tracer_provider=provider)
    yield
    for instrumentor in reversed(instrumentors):
        instrumentor.uninstrument()
    rows = (MessageToDict(encode_spans([span])) for span in exporter.get_finished_spans())
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def with_opentelemetry(url, folder):
    import anthropic

    for setup, (tracers, limits) in SETUPS.items():
        if "openinference" in tracers and sys.version_info >= (3, 15):
            continue
        for fault in ["sound"] if limits else FAULTS:
            name = f"{setup}-{fault}"
            with spans_in(folder / f"{name}.jsonl", tracers, limits), recorded(folder, name):
                claude_agent(anthropic.Anthropic(base_url=url, api_key=name), fault)


def with_langsmith(url, folder):
    import anthropic
    import langsmith
    import openai
    from langchain_openai import ChatOpenAI
    from langsmith.wrappers import wrap_anthropic, wrap_openai

    def by_anthropic(name, fault):
        claude_agent(wrap_anthropic(anthropic.Anthropic(base_url=url, api_key=name)), fault)

    def by_openai(name, fault):
        def ask(messages, tools):
            answer = client.chat.completions.create(model="gpt-4.1", messages=messages, tools=tools)
            message = answer.choices[0].message
            return message, message.tool_calls and message.tool_calls[0].id

        client = wrap_openai(openai.OpenAI(base_url=f"{url}/v1", api_key=name))
        chat_agent(ask, fault)

    def by_langchain(name, fault):
        def ask(messages, tools):
            message = model.bind_tools(tools).invoke(messages)
            return message, message.tool_calls and message.tool_calls[0]["id"]

        model = ChatOpenAI(model="gpt-4.1", base_url=f"{url}/v1", api_key=name, use_responses_api=False)
        chat_agent(ask, fault)

    for wrapper, agent in {"anthropic": by_anthropic, "openai": by_openai, "langchain": by_langchain}.items():
        for fault in FAULTS:
            name = f"{wrapper}-{fault}"
            client = langsmith.Client(api_url=f"{url}/{name}", api_key="dummy")
            with langsmith.tracing_context(client=client, enabled=True), recorded(folder, name):
                langsmith.traceable(agent)(name, fault)
                client.flush()


def recorded(folder, name):
    return cuemark.use_cassette(folder / f"{name}.json", record="all")


if __name__ == "__main__":
    run = {"opentelemetry": with_opentelemetry, "langsmith": with_langsmith}[sys.argv[1]]
    run(sys.argv[2], Path(sys.argv[3]))
