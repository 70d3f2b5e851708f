"""Claude Code, Codex and LiteLLM each hold a conversation and log it, while a cassette records it.

    python logging_agents.py claude|codex|litellm

`test_agent_logs.py` runs this in an empty folder, with a temporary home and loopback as the only network.
It leaves `cassette.json`, and `received.json` with each request that the provider got, by its answer's text.
"""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from coding_agents import PROVIDER, events
from logging_apps import ToyProvider
from scripted import json_reply

import cuemark

CACHE = ToyProvider()
RECEIVED = {}


def claude_model(body, text):
    asked = json.dumps([message for message in body["messages"] if message["role"] == "user"][-1])
    uses = []
    if "Go read" in asked:
        uses = [("Read", {"file_path": os.path.abspath(name)}) for name in ("a.txt", "b.txt")]
    elif "Go delegate" in asked:
        uses = [("Agent", {"description": "Read", "prompt": "Go read", "run_in_background": False})]
    usage = CACHE.claude_usage(body, time.time())
    message = {"id": f"msg_{len(RECEIVED)}", "type": "message", "role": "assistant", "model": body["model"]}
    if not body.get("stream"):
        content = [{"type": "text", "text": text}]
        return json_reply({**message, "content": content, "stop_reason": "end_turn", "usage": usage})
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
    for name, arguments in uses:
        use = {"type": "tool_use", "id": f"toolu_{len(RECEIVED)}_{len(blocks)}", "name": name, "input": {}}
        blocks.append((use, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    stream = [{"type": "message_start", "message": {**message, "content": [], "usage": usage}}]
    for index, (block, delta) in enumerate(blocks):
        stream += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    end = {"type": "message_delta", "delta": {"stop_reason": "tool_use" if uses else "end_turn"}}
    return events(*stream, {**end, "usage": {"output_tokens": 1}}, {"type": "message_stop"})


def codex_model(body, text):
    items = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
    if "Go read" in json.dumps(body["input"][-1]):
        call = {"type": "function_call", "name": "exec_command", "arguments": '{"cmd": "cat a.txt"}'}
        items.append({**call, "call_id": f"call_{len(RECEIVED)}"})
    response = {"id": f"resp_{len(RECEIVED)}", "usage": CACHE.responses_usage(body, time.time())}
    return events(
        {"type": "response.created", "response": {"id": response["id"]}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {**response, "status": "completed", "output": items}},
    )


def respond(request):
    model = {"/v1/messages": claude_model, "/v1/responses": codex_model}.get(request.path.partition("?")[0])
    if not model or request.method != "POST":
        return json_reply({}, 404)
    if b"Go fail" in request.body:
        return json_reply({"type": "error", "error": {"type": "rate_limit_error", "message": "Later"}}, 429)
    RECEIVED[text := f"Answer number {len(RECEIVED) + 1}."] = request.json
    return model(request.json, text)


def claude(cassette):
    from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

    async def talk(*prompts, **settings):
        options = ClaudeAgentOptions(
            cwd=Path.cwd(),
            env={"ANTHROPIC_BASE_URL": PROVIDER.url, "ANTHROPIC_API_KEY": "dummy"},
            system_prompt={"type": "preset", "preset": "claude_code"},
            allowed_tools=["Read", "Agent"],
            **settings,
        )
        async with ClaudeSDKClient(options) as client:
            for prompt in prompts:
                await client.query(prompt)
                result = [message async for message in client.receive_response()][-1]
        return result.session_id

    with cassette:
        session = asyncio.run(talk("Go read", "Go delegate", "Thanks"))
        asyncio.run(talk("Go on", "Thanks again", resume=session, disallowed_tools=["Write"]))
    asyncio.run(
        talk(
            "/compact",
            "What now?",
            "And then?",
            resume=session,
            fork_session=True,
            disallowed_tools=["Write"],
        )
    )


def codex(cassette):
    from openai_codex import Codex, CodexConfig

    settings = (
        'model_provider="toy"',
        f'model_providers.toy={{name="toy", base_url="{PROVIDER.url}/v1"}}',
        f'chatgpt_base_url="{PROVIDER.url}/backend-api"',
        "analytics.enabled=false",
        "features.plugins=false",
    )
    config = CodexConfig(config_overrides=settings, cwd=os.getcwd())
    with cassette, Codex(config) as agent:
        thread = agent.thread_start()
        for prompt, effort in ("Go read", "low"), ("Thanks", "low"), ("Think", "high"), ("Good", "high"):
            thread.run(prompt, effort=effort)
    with Codex(config) as agent:
        fork = agent.thread_fork(thread.id)
        fork.run("Go on")
        fork.compact()
        while not any(b'"context_compacted"' in file.read_bytes() for file in Path.home().rglob("rollout-*")):
            time.sleep(0.05)
    with Codex(config) as agent:  # the last one may still be ending that turn, and would lose a prompt
        resumed = agent.thread_resume(fork.id)
        for prompt in "What now?", "And then?":
            resumed.run(prompt)


def litellm(cassette):
    import litellm
    from litellm.integrations.custom_logger import CustomLogger

    rows = []

    class Logger(CustomLogger):
        async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
            rows.append(json.dumps(kwargs["standard_logging_object"], default=str))

        async_log_failure_event = async_log_success_event

    litellm.callbacks = [Logger()]
    rules = " ".join(f"Rule {number} is to be kind." for number in range(400))
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
    marker = {"cache_control": {"type": "ephemeral"}}

    async def ask(messages, **settings):
        logged = len(rows)
        try:
            return await litellm.acompletion(
                "anthropic/claude-sonnet-4-5", messages, api_base=PROVIDER.url, api_key="dummy", **settings
            )
        finally:
            while len(rows) == logged:
                await asyncio.sleep(0.01)

    async def talk(name, dates, marker, **settings):
        history = []
        for turn, date in enumerate(dates):
            system = {"role": "system", "content": f"You are {name}. It is {date}. {rules}"}
            question = {"type": "text", "text": f"Question {turn} for {name}"}
            last = {"role": "user", "content": [question | marker]}
            answer = await ask([system, *history, last], tools=tools, litellm_session_id=name, **settings)
            said = {"role": "assistant", "content": answer.choices[0].message.content}
            history += [{"role": "user", "content": [question]}, said]

    def save(name):
        Path(name).write_text("\n".join(rows))
        rows.clear()

    async def main():
        with cassette:
            await talk("marked", ["Monday", "Monday", "Tuesday", "Tuesday"], marker)
        save("marked.jsonl")
        last_message = [{"location": "message", "index": -1}]
        await talk("injected", ["Monday"] * 3, {}, cache_control_injection_points=last_message)
        save("injected.jsonl")
        litellm.turn_off_message_logging = True
        await talk("redacted", ["Monday"] * 3, marker)
        save("redacted.jsonl")
        litellm.turn_off_message_logging, litellm.cache = False, litellm.Cache()
        for _ in range(2):
            await ask([{"role": "user", "content": "Hello"}], caching=True)
        with suppress(litellm.RateLimitError):
            await ask([{"role": "user", "content": "Go fail"}])
        save("others.jsonl")

    asyncio.run(main())


if __name__ == "__main__":
    for name in "a.txt", "b.txt":
        Path(name).write_text(f"This is {name}")
    with PROVIDER:
        PROVIDER.respond = respond
        app = {"claude": claude, "codex": codex, "litellm": litellm}[sys.argv[1]]
        app(cuemark.use_cassette("cassette.json", record="all"))
    Path("received.json").write_text(json.dumps(RECEIVED))
