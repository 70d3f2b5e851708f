"""Claude Code's transcripts, whose format is not documented.

Each row names the one before it, and an answer has a row for each of its blocks. That gives the messages, but
not the system prompt, the tools, the markers or the reminders that Claude Code adds.

Newer versions also describe each request. Its messages are the first `keep` of the request `base`, and then
those of `tail`, by hash. A message has a row of its own only if the other rows do not give it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from cuemark.llm.conversation.values import Lack
from cuemark.storage.logs.logged import Json, LogFormat, LoggedCall, seconds
from cuemark.storage.logs.shapes import url_of

_ONLY_MESSAGES = frozenset[Lack]({"system", "tools", "markers", "settings"})
_NO_MODEL = "<synthetic>"  # of an answer that Claude Code wrote itself
_ANSWER_FIELDS = ("id", "model", "usage", "stop_reason", "diagnostics")


class _Branch(NamedTuple):
    """The conversation up to a row. The rows of an answer and of its tools' results share one list."""

    messages: list[Json]
    time_s: float
    session: str


class _Described(NamedTuple):
    body: Json
    unmarked: list[Json]
    sent_s: float
    headers: dict[str, str]


class _Answered(NamedTuple):
    call: LoggedCall
    answer: Json
    messages: list[Json]
    precedes_requests: bool  # it names a request, and the file has had none


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else [*content]


def _session(first: Json) -> str:
    """A sub-agent has a conversation of its own, and a compaction begins another."""
    is_apart = first.get("isSidechain") or first.get("subtype") == "compact_boundary"
    return f"{first['sessionId']}/{first['uuid'][:8]}" if is_apart else str(first["sessionId"])


def _marked(value: Any, path: Sequence[Any], marker: Json) -> Any:
    """A copy of only what is on the path, since other requests share the rest."""
    if not path:
        return {**value, "cache_control": marker}
    copy = value.copy()
    copy[path[0]] = _marked(value[path[0]], path[1:], marker)
    return copy


class ClaudeCodeTranscript(LogFormat):
    name = "Claude Code's transcripts"
    is_transcript = True

    def __init__(self) -> None:
        self._branches: dict[str | None, _Branch] = {}
        self._answered: dict[str, _Answered] = {}
        self._described: dict[str | None, _Described] = {}
        self._shapes: dict[str, Json] = {}
        self._by_hash: dict[str, Json] = {}
        self._unhashed: list[Json] = []
        self._lost: set[int] = set()  # the identities of the placeholders for messages

    @staticmethod
    def has(row: Json) -> bool:
        return row.keys() >= {"type", "uuid", "parentUuid", "sessionId"}

    def calls(self, record: Json) -> Iterable[LoggedCall]:
        match record.get("type"):
            case "api-request-shape":
                self._shapes[record["shapeHash"]] = record["shape"]
            case "api-request-blob":
                message = record["message"]
                self._by_hash[record["hash"]] = {**message, "content": _blocks(message["content"])}
            case "api-request":
                self._described[record["id"]] = self._request(record)
            case _ if "parentUuid" in record:
                self._link(record)
        return ()

    def last_calls(self) -> Iterable[LoggedCall]:
        # A fork begins with a copy of another session's answers, without their requests.
        return [
            one.call for one in self._answered.values() if not (one.precedes_requests and self._described)
        ]

    def _link(self, row: Json) -> None:
        time_s = seconds(row["timestamp"])
        before = self._branches.get(row["parentUuid"]) or _Branch([], time_s, _session(row))
        messages = before.messages
        try:
            if row["type"] == "user":
                messages = self._add_input(row, messages)
            elif row["type"] == "assistant" and row["message"]["model"] != _NO_MODEL:
                messages = self._add_answer(row, before, time_s)
        finally:  # the rows after a bad one still have their history
            self._branches[row["uuid"]] = _Branch(messages, time_s, before.session)

    def _add_input(self, row: Json, messages: list[Json]) -> list[Json]:
        content = _blocks(row["message"]["content"])
        if not any(block["type"] == "tool_result" for block in content):
            messages = messages.copy()  # the user may go back and say something else
        if messages and messages[-1]["role"] == "user":
            self._unhashed.append({"role": "user", "content": content})
            content = messages.pop()["content"] + content
        messages.append({"role": "user", "content": content})
        self._unhashed.append(messages[-1])
        return messages

    def _add_answer(self, row: Json, before: _Branch, time_s: float) -> list[Json]:
        message, request_id = row["message"], row.get("requestRef")
        blocks = _blocks(message["content"])
        key = f"{message['id']} {request_id or row.get('requestId')}"
        if key not in self._answered:
            answer: Json = {"type": "message", "role": "assistant", "content": [], "stop_reason": None}
            messages = [*before.messages, {"role": "assistant", "content": answer["content"]}]
            self._unhashed.append(messages[-1])
            call = self._call(key, row, before, answer)
            self._answered[key] = _Answered(call, answer, messages, bool(request_id and not self._described))
        call, answer, messages, _ = self._answered[key]
        answer["content"].extend(blocks)
        answer.update((name, message[name]) for name in _ANSWER_FIELDS if message.get(name))
        call.duration_ms = max(0, time_s - (call.sent_s or time_s)) * 1000
        return messages

    def _call(self, key: str, row: Json, before: _Branch, answer: Json) -> LoggedCall:
        model = row["message"]["model"]
        call = LoggedCall(
            url=url_of("", model, answer),
            request={"model": model, "messages": before.messages.copy()},
            response=answer,
            sent_s=before.time_s,
            id=key,
            session=before.session,
            lacks=_ONLY_MESSAGES,
        )
        if described := self._described.get(row.get("requestRef")):
            call.request, unmarked, call.sent_s, call.headers = described
            is_whole = not self._lost or self._lost.isdisjoint(map(id, unmarked))
            call.lacks = frozenset() if is_whole else frozenset({"text", "markers"})
        return call

    def _request(self, row: Json) -> _Described:
        for message in self._unhashed:
            data = orjson.dumps(message, option=orjson.OPT_SORT_KEYS)
            self._by_hash.setdefault(hashlib.sha256(data).hexdigest(), message)
        self._unhashed.clear()
        messages = self._described[row["base"]].unmarked[: row["keep"]] if row["keep"] else []
        for digest in row["tail"]:
            messages.append(self._by_hash.get(digest) or self._placeholder(digest, messages))
        body = {**row["params"], **self._shapes[row["shapeHash"]], "messages": messages}
        betas = ",".join(body.pop("betas", ()))
        for marker in row.get("cacheControl", ()):
            with suppress(IndexError):  # a placeholder has one block
                body = _marked(body, marker["path"], marker["value"])
        return _Described(
            body, messages, seconds(row["timestamp"]), {"anthropic-beta": betas} if betas else {}
        )

    def _placeholder(self, digest: str, before: list[Json]) -> Json:
        role = "assistant" if before and before[-1]["role"] != "assistant" else "user"
        message = {"role": role, "content": _blocks(f"(The log lacks the message {digest[:12]}.)")}
        self._lost.add(id(message))
        return self._by_hash.setdefault(digest, message)
