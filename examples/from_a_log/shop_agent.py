"""A shop's support agent with one tool. It has a bug, which docs/logs.md finds and fixes."""

import json
from datetime import UTC, datetime

import openai

POLICY = "You work for a bicycle shop. Be brief, and look an order up before you speak of it. " * 90
PARAMETERS = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "order_status", "parameters": PARAMETERS}}]


def ask(client, request, session, log):
    started = datetime.now(UTC)
    response = client.chat.completions.create(**request)
    if log:
        row = {"request": request, "response": response.to_dict(), "timestamp": started.isoformat()}
        print(json.dumps(row | {"session": session}), file=log)
    return response.choices[0].message


def chat(questions, session=None, log=None):
    """Returns the last answer."""
    client, history = openai.OpenAI(), []
    for question in questions:
        history.append({"role": "user", "content": question})
        while history[-1]["role"] != "assistant":
            messages = [{"role": "system", "content": f"It is {datetime.now()}. {POLICY}"}, *history]
            answer = ask(client, {"model": "gpt-4.1", "tools": TOOLS, "messages": messages}, session, log)
            history.append(answer.to_dict())
            for call in answer.tool_calls or []:
                history.append({"role": "tool", "tool_call_id": call.id, "content": "Sent on Monday"})
    return history[-1]["content"]
