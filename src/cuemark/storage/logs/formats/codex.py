"""Codex's session files. They have the history, item by item, and a count of tokens after each answer.

They do not say where a request ends, so it is taken to end before the first item that the model made.
"""

from __future__ import annotations

from collections.abc import Iterable

from cuemark.llm.conversation.values import Lack
from cuemark.storage.logs.logged import Json, LogFormat, LoggedCall, seconds
from cuemark.storage.logs.shapes import no_prompt, url_of
from cuemark.wire.jsonio import dig

_NEVER_LOGGED = frozenset[Lack]({"tools", "settings"})
_NOT_SENT = "internal_chat_message_metadata_passthrough"


def _is_from_the_model(item: Json) -> bool:
    return item.get("role") == "assistant" or item["type"].endswith(("reasoning", "_call"))


def _as_sent(item: Json) -> Json:
    return {name: value for name, value in item.items() if value is not None and name != _NOT_SENT}


def _usage(counts: Json) -> Json:
    details = {
        "cached_tokens": counts.get("cached_input_tokens"),
        "cache_write_tokens": counts.get("cache_write_input_tokens"),
    }
    return {
        "input_tokens": counts["input_tokens"],
        "input_tokens_details": details,
        "output_tokens": counts["output_tokens"],
    }


class CodexSession(LogFormat):
    name = "Codex's sessions"
    is_transcript = True

    def __init__(self) -> None:
        self._meta: Json = {}
        self._first_thread = ""  # a fork's file has a copy of the thread that it came from
        self._context: Json = {}
        self._history: list[Json] = []
        self._turn_starts: list[int] = []
        self._compactions = 0
        self._calls: list[LoggedCall] = []
        self._total: Json | None = None
        self._sent_items = 0
        self._sent_s = self._answered_s = 0.0
        self._output: list[Json] = []
        self._late_output: list[Json] | None = None  # old versions count an answer before they log it

    @staticmethod
    def has(row: Json) -> bool:
        return row.get("type") == "session_meta" and dig(row, "payload", "cli_version") is not None

    def calls(self, record: Json) -> Iterable[LoggedCall]:
        payload = record.get("payload", {})
        match payload["type"] if record["type"] == "event_msg" else record["type"]:
            case "session_meta":
                self._meta, self._first_thread = self._meta or payload, payload["id"]
            case "turn_context":
                self._context = payload
            case "response_item" if payload["type"] != "ghost_snapshot":
                self._add(_as_sent(payload), seconds(record["timestamp"]))
            case "task_started":
                self._output = []
                self._await_answer(seconds(record["timestamp"]))
            case "user_message":
                self._turn_starts.append(len(self._history) - 1)
            case "thread_rolled_back":
                for _ in range(min(payload["num_turns"], len(self._turn_starts))):
                    del self._history[self._turn_starts.pop() :]
            case "compacted":
                self._compact(payload)
                self._await_answer(seconds(record["timestamp"]))
            case "token_count" if payload["info"]:
                self._count(payload["info"], seconds(record["timestamp"]))
        return ()

    def last_calls(self) -> Iterable[LoggedCall]:
        return self._calls

    def _await_answer(self, time_s: float) -> None:
        if not self._output:
            self._sent_items, self._sent_s = len(self._history), time_s

    def _add(self, item: Json, time_s: float) -> None:
        is_output = _is_from_the_model(item)
        self._history.append(item)
        if item.get("role") == "user":  # what was not counted by now was interrupted
            self._output, self._late_output = [], None
        elif is_output:
            (self._output if self._late_output is None else self._late_output).append(item)
            self._answered_s = time_s
        self._await_answer(time_s)

    def _count(self, info: Json, time_s: float) -> None:
        """A count is repeated when a rate limit changes, and estimated after a compaction."""
        total, usage = info["total_token_usage"], _usage(info["last_token_usage"])
        if total == self._total or not usage["input_tokens"]:
            return
        if not self._is_copied():
            self._calls.append(self._call(usage, f"{self._first_thread} {total}"))
        self._total, self._late_output = total, None if self._output else self._output
        self._output = []
        self._await_answer(time_s)

    def _is_copied(self) -> bool:
        """A fork's copies have the time of the fork. Ids are UUIDs that begin with their own time."""
        turn, thread = str(self._context.get("turn_id")), self._meta["id"]
        return "forked_from_id" in self._meta and len(turn) == len(thread) and turn < thread

    def _call(self, usage: Json, id: str) -> LoggedCall:
        model, thread = self._context["model"], self._meta["id"]
        request = {"model": model, "input": self._history[: self._sent_items], "prompt_cache_key": thread}
        if instructions := dig(self._meta, "base_instructions", "text"):
            request["instructions"] = instructions
        if effort := self._context.get("effort"):
            request["reasoning"] = {"effort": effort}
        answer = {"object": "response", "status": "completed", "output": self._output, "usage": usage}
        provider = self._meta.get("model_provider")  # any other is a name that the user made up
        return LoggedCall(
            url=url_of(provider if provider in ("openai", "azure") else "", model, answer),
            request=request,
            response=answer,
            sent_s=self._sent_s,
            duration_ms=max(0, self._answered_s - self._sent_s) * 1000 if self._output else None,
            id=id,
            session=f"{thread}/{self._compactions + 1}" if self._compactions else thread,
            lacks=_NEVER_LOGGED if instructions else _NEVER_LOGGED | {"system"},
        )

    def _compact(self, payload: Json) -> None:
        """It begins another conversation."""
        summary = payload.get("message") or ""
        last = self._calls[-1] if self._calls else None
        said = last and dig(last.response, "output", -1, "content", 0, "text")
        if last and said and summary.endswith(said):  # what was sent to ask for the summary is not logged
            last.request = {"model": last.request["model"], "input": no_prompt("", "")["messages"]}
            last.session, last.lacks = "", frozenset({"prompt"})
        kept = payload.get("replacement_history") or [{"type": "message", "role": "user", "content": summary}]
        self._history, self._turn_starts, self._output = list(map(_as_sent, kept)), [], []
        self._compactions += 1
