"""A user's tests of the Claude Agent SDK and the Codex SDK, and the models that they are recorded from.

`test_agent_sdks.py` copies this into a project, and runs it where loopback is the only network.
"""

import asyncio
import base64
import json
import os
import re
import ssl
import tempfile
from pathlib import Path

import pytest
import trustme
import zstandard
from scripted import Server, json_reply, sse, sse_reply

PROMPT = os.environ.get("PROMPT", "Copy notes.txt")
LOGIN = os.environ.get("LOGIN")
ACCOUNT = "account-of-ada"


def secure_server():
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    os.environ["SSL_CERT_FILE"] = os.path.abspath("ca.pem")
    return Server(tls)


PROVIDER = secure_server()  # one that a fixture opens would count as the app's own


def events(*each):
    return sse_reply(*(sse(event, event["type"]) for event in each))


def claude_model(request):
    sent = request.body.decode()
    folder = re.search(r"Primary working directory: ([^\\]+)", sent)[1]
    steps = [
        ("Read", {"file_path": f"{folder}/notes.txt"}),
        ("Agent", {"description": "Count", "prompt": "Count to one", "run_in_background": False}),
        ("Write", {"file_path": f"{folder}/copy.txt", "content": "42"}),
    ][sent.count('"tool_result"') :]
    block, deltas = {"type": "text", "text": ""}, [{"type": "text_delta", "text": "Done"}]
    if steps and PROMPT in sent:
        name, arguments = steps[0]
        block = {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": {}}
        pieces = re.findall(".{1,20}", json.dumps(arguments))
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    usage = {"input_tokens": 5, "output_tokens": 1}
    message = {"id": f"msg_{len(sent)}", "role": "assistant", "model": "m", "content": [], "usage": usage}
    reason = "tool_use" if "name" in block else "end_turn"
    return events(
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    )


def codex_model(request):
    sent = request.body
    if request.headers.get("content-encoding") == "zstd":
        sent = zstandard.ZstdDecompressor().decompressobj().decompress(sent)
    folder = re.search(r"<cwd>(.+?)</cwd>", sent.decode())[1]
    approval = {"sandbox_permissions": "require_escalated", "justification": "To copy"}
    copy = json.dumps({"cmd": f"cp -v {folder}/notes.txt {folder}/copy.txt", **approval})
    script = "text(await tools.exec_command({cmd: 'cat notes.txt'}))"
    item = [
        {"type": "custom_tool_call", "name": "exec", "call_id": "call_1", "input": script},
        {"type": "function_call", "name": "exec_command", "call_id": "call_2", "arguments": copy},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]},
    ][sent.count(b'_call_output"')]
    if request.headers.get("x-openai-subagent") == "guardian":
        allow = {"type": "output_text", "text": '{"outcome": "allow"}'}
        item = {"type": "message", "role": "assistant", "content": [allow]}
    response = {"id": "resp_1", "safety_identifier": ACCOUNT if LOGIN else None}
    return events(
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    )


def respond(request):
    model = {"/v1/messages?beta=true": claude_model, "/v1/responses": codex_model}.get(request.path)
    return model(request) if model and request.method == "POST" else json_reply({"of": ACCOUNT}, 404)


@pytest.fixture
def url(request):
    with PROVIDER:
        PROVIDER.respond = respond
        if not request.config.getoption("--cassette-record"):
            PROVIDER.stop()
        yield PROVIDER.url


@pytest.fixture
def folder():
    """Neither pytest's nor the project's."""
    with tempfile.TemporaryDirectory(dir=os.environ["WORK"]) as name:
        Path(name, "notes.txt").write_text(os.environ.get("NOTES", "42"))
        yield Path(name)


@pytest.mark.cassette
def test_claude(url, folder):
    from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

    options = ClaudeAgentOptions(
        cwd=folder,
        env={"ANTHROPIC_BASE_URL": url},
        system_prompt={"type": "preset", "preset": "claude_code"},
        allowed_tools=["Read", "Write", "Agent"],
    )

    async def talk():
        async with ClaudeSDKClient(options) as client:
            for prompt in PROMPT, "Thanks":
                await client.query(prompt)
                assert [message async for message in client.receive_response()][-1].result == "Done"

    asyncio.run(talk())
    assert (folder / "copy.txt").read_text() == "42"


def log_in_with_chatgpt(codex):
    claims = {"https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": ACCOUNT}}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims, "x"))
    token = b".".join(parts).decode().replace("=", "")
    # The SDK's own ways to log in need a browser.
    codex._client._request_raw(
        "account/login/start",
        {"type": "chatgptAuthTokens", "accessToken": token, "chatgptAccountId": ACCOUNT},
    )


@pytest.mark.cassette
def test_codex(url, folder):
    from openai_codex import Codex, CodexConfig, Sandbox

    settings = f'openai_base_url="{url}/v1"', f'chatgpt_base_url="{url}/backend-api"'
    config = CodexConfig(config_overrides=(*settings, "analytics.enabled=false"), cwd=str(folder))
    with Codex(config) as codex:
        if LOGIN:
            log_in_with_chatgpt(codex)
        thread = codex.thread_start(sandbox=Sandbox.workspace_write)
        assert [thread.run(prompt).final_response for prompt in (PROMPT, "Thanks")] == ["Done", "Done"]
    assert (folder / "copy.txt").read_text() == "42"
