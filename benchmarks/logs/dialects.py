"""How an app writes its requests for each API, and how the provider answers."""

import json
from typing import NamedTuple


class Reply(NamedTuple):
    text: str
    tool: str = ""
    call_id: str = ""
    arguments: dict | None = None


def _marker(lifetime):
    return {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if lifetime == "1h" else {})}


class Claude:
    name, model, url = "claude", "claude-sonnet-4-5", "https://api.anthropic.com/v1/messages"

    def request(self, system, messages, tools=(), *, marked=0, tail="automatic", lifetime=None, after=""):
        """`marked` is the part of `system` with a marker, or None. `after` is text that follows all markers.

        `tail` is how the last message is marked: "automatic", at its "first" or "last" block, or None.
        """
        body = {"model": self.model, "max_tokens": 1024}
        if tools:
            body["tools"] = [{"name": n, "description": text, "input_schema": s} for n, text, s in tools]
        body["system"] = [
            {"type": "text", "text": text} | (_marker(lifetime) if index == marked else {})
            for index, text in enumerate(system)
        ]
        blocks = list(messages[-1]["content"])
        if tail == "automatic":
            body |= _marker(lifetime)
        elif tail:
            index = 0 if tail == "first" else -1
            blocks[index] = blocks[index] | _marker(lifetime)
        if after:
            blocks.append({"type": "text", "text": after})
        return body | {"messages": [*messages[:-1], messages[-1] | {"content": blocks}]}

    def user(self, *texts):
        return {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}

    def assistant(self, reply):
        content = [{"type": "text", "text": reply.text}]
        if reply.tool:
            call = {"id": f"toolu_{reply.call_id}", "name": reply.tool, "input": reply.arguments}
            content.append({"type": "tool_use", **call})
        return {"role": "assistant", "content": content}

    def result(self, reply, text):
        block = {"type": "tool_result", "tool_use_id": f"toolu_{reply.call_id}", "content": text}
        return {"role": "user", "content": [block]}

    def answer(self, provider, call, **options):
        if call.reply is None:
            return {"type": "error", "error": {"type": "api_error", "message": "Internal server error"}}
        return {
            "id": f"msg_{call.id}",
            "type": "message",
            "model": f"{self.model}-20250929",
            **self.assistant(call.reply),
            "stop_reason": "tool_use" if call.reply.tool else "end_turn",
            "stop_sequence": None,
            "usage": provider.claude_usage(call.request, call.sent_s, **options),
        }


class Chat:
    name, model, url = "openai", "gpt-4.1", "https://api.openai.com/v1/chat/completions"

    def request(self, system, messages, tools=(), *, marked=0, tail=None, lifetime=None, after=""):
        """This cache has no markers."""
        body = {
            "model": self.model,
            "messages": [{"role": "system", "content": "\n\n".join(system)}, *messages],
        }
        if after:
            body["messages"].append({"role": "system", "content": after})
        if tools:
            functions = [{"name": n, "description": text, "parameters": s} for n, text, s in tools]
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        if lifetime:
            body["prompt_cache_retention"] = "in_memory" if lifetime == "5m" else "24h"
        return body

    def user(self, *texts):
        return {"role": "user", "content": "\n\n".join(texts)}

    def assistant(self, reply):
        message = {"role": "assistant", "content": reply.text}
        if reply.tool:
            function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
            message["tool_calls"] = [
                {"id": f"call_{reply.call_id}", "type": "function", "function": function}
            ]
        return message

    def result(self, reply, text):
        return {"role": "tool", "tool_call_id": f"call_{reply.call_id}", "content": text}

    def answer(self, provider, call, **options):
        if call.reply is None:
            return {"error": {"type": "server_error", "message": "The server had an error", "code": None}}
        finish = "tool_calls" if call.reply.tool else "stop"
        return {
            "id": f"chatcmpl-{call.id}",
            "object": "chat.completion",
            "created": int(call.sent_s),
            "model": f"{self.model}-2025-04-14",
            "choices": [{"index": 0, "message": self.assistant(call.reply), "finish_reason": finish}],
            "usage": provider.chat_usage(call.request, call.sent_s, **options),
        }


CLAUDE, CHAT = Claude(), Chat()
