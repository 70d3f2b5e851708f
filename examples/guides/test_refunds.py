import json

import openai

import cuemark

TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]


def run_agent(question, refund=print):
    client, messages = openai.OpenAI(), [{"role": "user", "content": question}]
    while True:
        answer = client.chat.completions.create(model="gpt-4.1", messages=messages, tools=TOOLS)
        messages.append(message := answer.choices[0].message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            refund(json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "Refunded."})


def test_an_order_is_refunded(cassette):
    cassette.reply(tool_calls=[cuemark.ToolCall("refund", {"order": 7})])
    cassette.reply("Done.")
    refunds = []
    assert run_agent("Refund order 7", refunds.append) == "Done."
    assert refunds == [{"order": 7}]


def test_answers_that_depend_on_the_request(cassette):
    cassette.reply("No.", when=lambda call: b"order 13" in call.request.body)
    cassette.reply(lambda call: f"You said: {call.request.json['messages'][-1]['content']}", times=None)
    assert run_agent("Hello") == "You said: Hello"
    assert run_agent("Refund order 13") == "No."


def test_a_refund_takes_two_calls(cassette):
    cassette.reply(tool_calls=[cuemark.ToolCall("refund", {"order": 7})])
    cassette.reply("Done.")
    run_agent("Refund order 7")
    cassette.assert_budget(calls=2, input_tokens=500)
