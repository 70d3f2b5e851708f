"""An agent that lets the model ask for what compression left out. The model's answers are scripted."""

import json
import re

import openai
from log_agent import read_log

import cuemark

READ_LOG = {"type": "function", "function": {"name": "read_log", "parameters": {"type": "object"}}}


def run_tool(name, arguments, history):
    if name == "cuemark_expand":
        try:
            return cuemark.expand(arguments["handle"], history)
        except LookupError as error:
            return str(error)
    return read_log(**arguments)


def run_agent(client, ledger, history):
    tools = [READ_LOG, cuemark.expand_tool("openai")]
    while True:
        messages = cuemark.project(history, ledger=ledger, provider_id="openai")
        response = client.chat.completions.create(model="gpt-4.1", messages=messages, tools=tools)
        ledger.apply_usage("openai", response.usage)
        history.append(message := response.choices[0].message)
        if not message.tool_calls:
            return messages
        for call in message.tool_calls:
            output = run_tool(call.function.name, json.loads(call.function.arguments), history)
            history.append({"role": "tool", "tool_call_id": call.id, "content": output})


def test_the_model_reads_what_was_left_out(cassette, ledger):
    log = read_log("auth")
    [shortened] = cuemark.project([{"role": "tool", "content": log}], ledger=ledger, provider_id="preview")
    note = re.search(r"\[(cuemark:\w+) .*?\]", shortened["content"])
    cassette.reply(tool_calls=[cuemark.ToolCall("read_log", {"service": "auth"})])
    cassette.reply(tool_calls=[cuemark.ToolCall("cuemark_expand", {"handle": note[1]})])
    cassette.reply("Nothing is wrong with auth.")

    with openai.OpenAI(api_key="unused") as client:
        sent = run_agent(client, ledger, [{"role": "user", "content": "Is auth failing?"}])

    assert sent[2]["content"].replace(note[0], sent[4]["content"]) == log
