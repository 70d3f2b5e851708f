"""An agent that reads one service's log on each turn and asks the model what it shows."""

import json
import os
import uuid

import openai

SERVICES = ["gateway", "auth", "orders", "billing", "search", "mail", "reports", "backup"]


def read_log(service):
    """About 500 tokens."""
    steps = ["accepted a request", "checked the session", "loaded the settings", "wrote the response"]
    lines = [f"INFO {service} worker {steps[n % 4]} and is ready for the next one" for n in range(36)]
    if service == "billing":
        lines[17] = "ERROR billing timed out on the invoice lock"
    return "\n".join(lines)


def ask(messages):
    server = os.environ.get("CUEMARK_TEST_PROVIDER", "http://127.0.0.1:8089")
    with openai.OpenAI(base_url=f"{server}/v1", api_key="unused") as client:
        return client.chat.completions.create(model="smollm2", messages=messages, max_tokens=8, temperature=0)


def investigate(prepare=list, turns=8):
    """Run the agent and return each turn's usage. `prepare` makes the messages to send from the history."""
    history = [
        # The case id also keeps one run from reading what an earlier one cached.
        {"role": "system", "content": f"Case {uuid.uuid4()}. You are on call."},
        {"role": "user", "content": "Which service is failing?"},
    ]
    usages, said = [], ""
    for service in SERVICES[:turns]:
        function = {"name": "read_log", "arguments": json.dumps({"service": service})}
        tool_call = {"id": f"call_{service}", "type": "function", "function": function}
        history.append({"role": "assistant", "content": said, "tool_calls": [tool_call]})
        history.append({"role": "tool", "tool_call_id": tool_call["id"], "content": read_log(service)})
        response = ask(prepare(history))
        said = response.choices[0].message.content
        usages.append(response.usage)
    return usages
