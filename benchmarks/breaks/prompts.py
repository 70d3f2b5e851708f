"""An editable request in each API's own shape. It shares no code with cuemark, which it is there to judge."""

import json
import re
from dataclasses import dataclass, replace
from itertools import groupby

MARKERS = ("cache_control", "cachePoint")
# Fields that no provider's cache depends on.
FREE = {"stream", "stream_options", "temperature", "top_p", "max_tokens", "max_completion_tokens", "metadata"}


@dataclass
class Slot:
    """A place in a request that holds a value."""

    holder: dict
    key: str

    @property
    def value(self):
        return self.holder[self.key]

    @value.setter
    def value(self, value):
        self.holder[self.key] = value


def dicts_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from dicts_in(item)


def texts_in(holder, key):
    """The texts of a content that is a string or a list of parts."""
    content = holder.get(key)
    if isinstance(content, str):
        return [Slot(holder, key)] if content else []
    return [Slot(part, "text") for part in content or [] if part.get("text") and not part.get("thought")]


def unmarked(block):
    return {key: value for key, value in block.items() if key not in MARKERS}


class Prompt:
    """`history` and `tools` are lists to edit in place. `exchange()` puts the request together again."""

    history_key, content_key, assistant_role = "messages", "content", "assistant"
    tool_key, schema_key = "function", "parameters"
    id_keys = ()
    starts_with_user = False  # whether the provider refuses a history that opens with an answer
    takes_strings = True  # whether a content may be a string in place of a list of parts

    def __init__(self, exchange, origin):
        self.source, self.url = exchange, exchange.url
        self.origin = origin  # the recorded call that this was made from
        self.body = json.loads(json.dumps(exchange.body))
        messages = self.body[self.history_key]
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        self.head = []  # the system messages that open the list
        while messages and messages[0].get("role") in ("system", "developer"):
            self.head.append(messages.pop(0))
        self.history = messages

    def exchange(self):
        body = self.body | {self.history_key: self.head + self.history}
        return replace(self.source, url=self.url, body=body)

    def copy(self):
        return type(self)(self.exchange(), self.origin)

    def say(self, text):
        """Replaces the recorded answer."""
        self.source = self.source.answered(self.answer(text))

    @property
    def model(self):
        return self.body.get("model") or re.search(r"/models?/([^/:]+)", self.url)[1]

    def set_model(self, name):
        if "model" in self.body:
            self.body["model"] = name
        else:
            self.url = self.url.replace(self.model, name)

    @property
    def tools(self):
        return self.body.get("tools") or []

    def set_tools(self, tools):
        self.body["tools"] = tools
        if not tools:
            del self.body["tools"]

    def spec(self, tool):
        return tool.get(self.tool_key, {}) if self.tool_key else tool

    def specs(self):
        """The definitions of the app's own tools."""
        return [self.spec(tool) for tool in self.tools if self.schema_key in self.spec(tool)]

    def tool(self, name, description):
        schema = {"type": "object", "properties": {"query": {"type": "string"}}}
        return self.wrap_tool({"name": name, "description": description, self.schema_key: schema})

    def system_parts(self):
        return [part for message in self.head for part in self.parts(message)]

    def system_texts(self):
        return [slot for message in self.head for slot in self.texts(message)]

    def add_system(self, text):
        self.head.append(self.message("system", text))

    def part(self, text):
        return {"type": "text", "text": text}

    def message(self, role, text):
        return {"role": role, self.content_key: text if self.takes_strings else [self.part(text)]}

    def parts(self, message):
        content = message.get(self.content_key) or []
        return [self.part(content)] if isinstance(content, str) else content

    def add_text(self, message, text):
        message[self.content_key] = [*self.parts(message), self.part(text)]

    def texts(self, message):
        return [] if message.get("role") == "tool" else texts_in(message, self.content_key)

    def is_answer(self, message):
        return message.get("role") == self.assistant_role

    def is_question(self, message):
        return message.get("role") == "user" and bool(self.texts(message)) and not self.results(message)

    def runs(self):
        """The history in runs of one side's messages: the task, an answer, what came back, an answer..."""
        return [list(run) for _, run in groupby(self.history, self.is_answer)]

    def set_runs(self, runs):
        self.history = [message for run in runs for message in run]

    def set_option(self, name, value):
        self.body[name] = value

    def settings(self):
        """For each setting that the cache depends on, fields that change it."""
        return {}

    def blocks(self):
        """What the provider reads, in order, each with whether a marker follows it."""
        elsewhere = {self.history_key, "model", "tools", "system", "systemInstruction", "instructions"}
        rest = {key: value for key, value in unmarked(self.body).items() if key not in FREE | elsewhere}
        if "toolConfig" in rest:
            rest["toolConfig"] = {key: value for key, value in rest["toolConfig"].items() if key != "tools"}
        pieces = [("model", {"name": self.model})]
        pieces += [("tool", tool) for tool in self.tools]
        pieces += [("system", part) for part in self.system_parts()]
        pieces.append(("settings", dict(sorted(rest.items()))))
        for message in self.history:
            fields = {key: value for key, value in message.items() if key != self.content_key}
            pieces += [("message", fields), *(("part", part) for part in self.parts(message))]
        blocks = []
        for place, piece in pieces:
            if "cachePoint" not in piece:
                blocks.append(Block(place, json.dumps(unmarked(piece))))
            blocks[-1].marker = piece.get("cache_control") or piece.get("cachePoint") or blocks[-1].marker
        blocks[-1].marker = blocks[-1].marker or self.body.get("cache_control")
        return blocks


@dataclass
class Block:
    place: str
    text: str
    marker: dict | None = None


class Chat(Prompt):
    api = "chat"
    id_keys = ("id", "tool_call_id")

    def wrap_tool(self, spec):
        return {"type": "function", "function": spec}

    def results(self, message):
        return texts_in(message, "content") if message.get("role") == "tool" else []

    def arguments(self, message):
        calls = message.get("tool_calls") or []
        return [Slot(call["function"], "arguments") for call in calls if "function" in call]

    def drop_reasoning(self, message):
        for key in ("reasoning", "reasoning_content", "reasoning_details"):
            if message.get(key):
                del message[key]

    def settings(self):
        effort = "low" if self.body.get("reasoning_effort") == "high" else "high"
        schema = {"name": "report", "schema": {"type": "object"}}
        return {
            "effort": {"reasoning_effort": effort},
            "format": {"response_format": {"type": "json_schema", "json_schema": schema}},
        }

    def answer(self, text):
        return {
            "choices": [{"index": 0, "message": self.message("assistant", text), "finish_reason": "stop"}]
        }


class Cohere(Chat):
    api = "cohere"

    def settings(self):
        return {}

    def answer(self, text):
        return {"message": {"role": "assistant", "content": [self.part(text)]}, "finish_reason": "COMPLETE"}


class Responses(Prompt):
    api, history_key, tool_key = "responses", "input", None
    id_keys = ("call_id",)

    def wrap_tool(self, spec):
        return {"type": "function", **spec}

    def part(self, text):
        return {"type": "input_text", "text": text}

    def system_parts(self):
        return [self.part(slot.value) for slot in self.system_texts()]

    def system_texts(self):
        return texts_in(self.body, "instructions") + super().system_texts()

    def texts(self, message):
        return super().texts(message) if "role" in message else []

    def is_answer(self, message):
        if "role" in message:
            return super().is_answer(message)
        return not message.get("type", "").endswith(("_output", "_response"))

    def results(self, message):
        return texts_in(message, "output") if message.get("type") == "function_call_output" else []

    def arguments(self, message):
        return [Slot(message, "arguments")] if message.get("type") == "function_call" else []

    def drop_reasoning(self, message):
        if message.get("type") == "reasoning":
            self.history.remove(message)

    def set_option(self, name, value):
        self.body[name.replace("max_tokens", "max_output_tokens")] = value

    def settings(self):
        reasoning, text = self.body.get("reasoning") or {}, self.body.get("text") or {}
        effort = "low" if reasoning.get("effort") == "high" else "high"
        shape = {"type": "json_schema", "name": "report", "schema": {"type": "object"}}
        return {
            "effort": {"reasoning": reasoning | {"effort": effort}},
            "format": {"text": text | {"format": shape}},
        }

    def answer(self, text):
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        return {"object": "response", "status": "completed", "output": [said]}


class Anthropic(Prompt):
    api, tool_key, schema_key = "anthropic", None, "input_schema"
    id_keys = ("id", "tool_use_id")

    def wrap_tool(self, spec):
        return spec

    def system_parts(self):
        return self.parts({"content": self.body.get("system")})

    def system_texts(self):
        return texts_in(self.body, "system")

    def add_system(self, text):
        self.body["system"] = [*self.system_parts(), self.part(text)]

    def results(self, message):
        found = [part for part in self.parts(message) if part.get("type") == "tool_result"]
        return [slot for part in found for slot in texts_in(part, "content")]

    def arguments(self, message):
        return [Slot(part, "input") for part in self.parts(message) if part.get("type") == "tool_use"]

    def drop_reasoning(self, message):
        kinds = ("thinking", "redacted_thinking")
        message["content"] = [part for part in self.parts(message) if part.get("type") not in kinds]

    def settings(self):
        config = self.body.get("output_config") or {}
        shape = {"type": "json_schema", "schema": {"type": "object"}}
        return {
            "effort": {"thinking": {"type": "enabled", "budget_tokens": 2345}},
            "format": {"output_config": config | {"format": shape}},
            "tool choice": {"tool_choice": {"type": "any"}},
        }

    def mark(self, parts, **lifetime):
        """Puts a marker at the end of a list of tools or parts."""
        parts[-1]["cache_control"] = {"type": "ephemeral", **lifetime}

    def answer(self, text):
        return {
            "type": "message",
            "role": "assistant",
            "content": [self.part(text)],
            "stop_reason": "end_turn",
        }

    def usage(self, fresh, read, written):
        cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        return {"input_tokens": fresh, "output_tokens": 20, **cached}


class Converse(Anthropic):
    api, tool_key, schema_key = "converse", "toolSpec", "inputSchema"
    id_keys = ("toolUseId",)
    starts_with_user, takes_strings = True, False

    @property
    def tools(self):
        return self.body.get("toolConfig", {}).get("tools", [])

    def set_tools(self, tools):
        self.body.setdefault("toolConfig", {})["tools"] = tools
        if not tools:
            del self.body["toolConfig"]

    def wrap_tool(self, spec):
        return {"toolSpec": spec | {"inputSchema": {"json": spec["inputSchema"]}}}

    def part(self, text):
        return {"text": text}

    def results(self, message):
        found = [part["toolResult"] for part in self.parts(message) if "toolResult" in part]
        return [slot for result in found for slot in texts_in(result, "content")]

    def arguments(self, message):
        return [Slot(part["toolUse"], "input") for part in self.parts(message) if "toolUse" in part]

    def drop_reasoning(self, message):
        message["content"] = [part for part in self.parts(message) if "reasoningContent" not in part]

    def set_option(self, name, value):
        if name == "metadata":
            self.body["requestMetadata"] = value
        else:
            self.body.setdefault("inferenceConfig", {})[name.replace("_tokens", "Tokens")] = value

    def settings(self):
        if "claude" not in self.model:
            return {}
        fields = self.body.get("additionalModelRequestFields", {}) | super().settings()["effort"]
        return {
            "effort": {"additionalModelRequestFields": fields},
            "tool choice": {"toolConfig": self.body.get("toolConfig", {}) | {"toolChoice": {"any": {}}}},
        }

    def mark(self, parts, **lifetime):
        parts.append({"cachePoint": {"type": "default", **lifetime}})

    def answer(self, text):
        return {"output": {"message": self.message("assistant", text)}, "stopReason": "end_turn"}

    def usage(self, fresh, read, written):
        cached = {"cacheReadInputTokens": read, "cacheWriteInputTokens": written}
        return {
            "inputTokens": fresh,
            "outputTokens": 20,
            "totalTokens": fresh + read + written + 20,
            **cached,
        }


class Gemini(Prompt):
    api, history_key, content_key, assistant_role = "gemini", "contents", "parts", "model"
    tool_key = None
    id_keys = ("id",)
    starts_with_user, takes_strings = True, False

    @property
    def tools(self):
        groups = self.body.get("tools") or []
        return [tool for group in groups for tool in group.get("functionDeclarations") or [group]]

    def set_tools(self, tools):
        own, built_in = [t for t in tools if "name" in t], [t for t in tools if "name" not in t]
        super().set_tools([{"functionDeclarations": own}, *built_in] if own else built_in)

    def specs(self):
        return [tool for tool in self.tools if "name" in tool]

    def wrap_tool(self, spec):
        return spec

    def part(self, text):
        return {"text": text}

    def system_parts(self):
        return self.parts(self.body.get("systemInstruction") or {})

    def system_texts(self):
        return self.texts(self.body.get("systemInstruction") or {})

    def add_system(self, text):
        self.body["systemInstruction"] = {"parts": [*self.system_parts(), self.part(text)]}

    def results(self, message):
        found = [part["functionResponse"] for part in self.parts(message) if "functionResponse" in part]
        holders = [holder for result in found for holder in dicts_in(result.get("response"))]
        return [Slot(holder, key) for holder in holders for key in holder if isinstance(holder[key], str)]

    def arguments(self, message):
        calls = [part["functionCall"] for part in self.parts(message) if "functionCall" in part]
        return [Slot(call, "args") for call in calls if "args" in call]

    def drop_reasoning(self, message):
        message["parts"] = [part for part in self.parts(message) if not part.get("thought")]
        for part in message["parts"]:
            part.pop("thoughtSignature", None)

    def set_option(self, name, value):
        if name == "metadata":
            self.body["labels"] = value
        else:
            self.body.setdefault("generationConfig", {})[name.replace("_tokens", "OutputTokens")] = value

    def answer(self, text):
        return {"candidates": [{"content": self.message("model", text), "finishReason": "STOP"}]}


PATHS = {
    "/chat/completions": Chat,
    "/v2/chat": Cohere,
    "/responses": Responses,
    "/v1/messages": Anthropic,
    "/converse": Converse,
    "/converse-stream": Converse,
    ":generateContent": Gemini,
    ":streamGenerateContent": Gemini,
}


def prompt_of(exchange, origin):
    """None for a call in no API that is known here."""
    path = exchange.url.partition("?")[0]
    shape = next((shape for end, shape in PATHS.items() if path.endswith(end)), None)
    shape = Anthropic if "anthropic_version" in exchange.body else shape
    return shape(exchange, origin) if shape and exchange.body.get(shape.history_key) else None
