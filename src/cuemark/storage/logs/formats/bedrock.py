"""Amazon Bedrock's model invocation logs, from S3 or in the events of CloudWatch Logs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from cuemark.llm.apis.bedrock_invoke import METRICS, BedrockInvoke
from cuemark.storage.logs.logged import BadRow, Json, LogFormat, LoggedCall, document, seconds
from cuemark.storage.logs.shapes import no_prompt
from cuemark.wire.jsonio import dig

_SCHEMA = "ModelInvocationLog"
_ACTIONS = {  # for an answer that is logged whole, and for one that is logged as events
    **dict.fromkeys(("Converse", "ConverseStream"), ("converse", "converse-stream")),
    **dict.fromkeys(
        ("InvokeModel", "InvokeModelWithResponseStream"), ("invoke", "invoke-with-response-stream")
    ),
}
_STATUSES = {
    "AccessDeniedException": 403,
    "ResourceNotFoundException": 404,
    "ModelTimeoutException": 408,
    "ThrottlingException": 429,
    "InternalServerException": 500,
    "ServiceUnavailableException": 503,
}
_NAMING_ARN = re.compile(r"arn:.*:(?:foundation-model|inference-profile)/")
_ROLE_SESSION = re.compile(r"(:assumed-role/[^/]+)/.*")  # each run of an app has another


def _events(row: Json) -> list[Any]:
    """A subscription has `logEvents`, and the answer of `FilterLogEvents` or `GetLogEvents` has `events`."""
    events = row.get("logEvents", row.get("events"))
    return events if isinstance(events, list) else [row]


def _message(event: Any) -> Any:
    return dig(event, "message") or dig(event, "@message") or event


def _model(entry: Json, answer: Any) -> str:
    """The ARN of an application's profile does not name its model, but Claude's answers do."""
    model = _NAMING_ARN.sub("", entry["modelId"])
    answered = dig(answer, "model") or dig(answer, 0, "message", "model")
    return f"anthropic.{answered}" if model.startswith("arn:") and "claude" in str(answered) else model


def _answer(entry: Json) -> Any:
    """Where the body is in S3, or was not logged, one as from Converse has the entry's own counts."""
    if error := entry.get("errorCode"):
        return {"message": error}
    counts = {
        "inputTokens": dig(entry, "input", "inputTokenCount"),
        "outputTokens": dig(entry, "output", "outputTokenCount"),
        "cacheReadInputTokens": dig(entry, "input", "cacheReadInputTokenCount"),
        "cacheWriteInputTokens": dig(entry, "input", "cacheWriteInputTokenCount"),
    }
    body = document(dig(entry, "output", "outputBodyJson"))
    if not isinstance(dig(body, 0) if isinstance(body, list) else body, dict):
        return {"output": {"message": {"role": "assistant", "content": []}}, "usage": counts}
    if entry["operation"].startswith("Converse") and isinstance(body, dict):
        body["usage"] = counts | body.get("usage", {})
    return body


def _duration_ms(answer: Any) -> float | None:
    last = answer[-1] if isinstance(answer, list) else answer
    found = dig(last.get("metadata", last), "metrics", "latencyMs") or dig(last, METRICS, "invocationLatency")
    return None if found is None else float(found)


class BedrockLog(LogFormat):
    name = "Bedrock's invocation logs"

    @staticmethod
    def has(row: Json) -> bool:
        return any(dig(document(_message(event)), "schemaType") == _SCHEMA for event in _events(row)[:3])

    def records(self, row: Json) -> Iterable[Any]:
        return _events(row)

    def calls(self, record: Json) -> Iterator[LoggedCall]:
        message = _message(record)
        if isinstance(message, str) and _SCHEMA not in message and not message.startswith("{"):
            return  # AWS writes a sentence to check its permissions
        if not isinstance(entry := document(message), dict):
            raise BadRow("its message is not a JSON object")
        if not (actions := _ACTIONS.get(entry["operation"])):
            return
        answer = _answer(entry)
        model, body = _model(entry, answer), document(dig(entry, "input", "inputBodyJson"))
        has_prompt = isinstance(body, dict) and bool(body)
        request = body if has_prompt else no_prompt(model, "")
        if "invoke" in actions and not BedrockInvoke().generates("", model, request):
            return
        if not re.fullmatch(r"[a-z0-9-]+", region := entry["region"]):
            raise BadRow("its region is not the name of one")
        path = f"/model/{quote(model, safe='')}/{actions[isinstance(answer, list)]}"
        caller, error = dig(entry, "identity", "arn"), entry.get("errorCode")
        yield LoggedCall(
            url=f"https://bedrock-runtime.{region}.amazonaws.com{path}",
            request=request,
            response=answer,
            sent_s=seconds(entry["timestamp"]),
            duration_ms=_duration_ms(answer),
            status=_STATUSES.get(error, 400) if error else 200,
            id=str(entry.get("requestId") or ""),
            headers={"authorization": _ROLE_SESSION.sub(r"\1", caller)} if caller else {},
            lacks=frozenset() if has_prompt else frozenset({"prompt"}),
        )
