"""The answers in a log or a cassette as scripted replies, for `cassette.reply_from`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from cuemark.errors import CassetteError
from cuemark.llm.apis.common.base import Finish
from cuemark.llm.calls import Call
from cuemark.llm.conversation.values import Stop
from cuemark.llm.endpoints import OTHER
from cuemark.llm.generations import answer_of
from cuemark.session.files.calls import ids_of, read
from cuemark.session.replay.script import Reply
from cuemark.wire.jsonio import as_text

# Any other follows from whether the answer has tool calls.
_FINISHES: dict[Stop | None, Finish] = {Stop.LENGTH: "length", Stop.FILTERED: "content_filter"}


def _is_answered(call: Call) -> bool:
    """Whether a script could have been asked, and the app got what it asked for."""
    endpoint, body, answer = call.endpoint, call.request.json, answer_of(call)
    if endpoint.api is OTHER or not isinstance(body, dict):
        return False
    generates = endpoint.api.generates(endpoint.path, endpoint.model or "", body)
    return generates and answer.is_ok and not answer.error and call.ending in ("complete", "closed")


def _reply_of(call: Call) -> Reply | None:
    answer = answer_of(call)
    reasoning, refusal = (
        "".join(part.text for part in answer.parts if part.kind == kind) for kind in ("thinking", "refusal")
    )
    tool_calls = [
        tool if isinstance(tool.arguments, dict) else replace(tool, arguments=as_text(tool.arguments))
        for tool in answer.tool_calls
    ]
    finish = _FINISHES.get(answer.stop)
    if not (answer.text or tool_calls or reasoning or finish):
        return None
    is_refusal = bool(refusal) and refusal == answer.text and not tool_calls
    return Reply(
        text="" if is_refusal else answer.text,
        tool_calls=tool_calls,
        reasoning=reasoning or None,
        refusal=refusal if is_refusal else None,
        finish=finish,
        usage=None,
        when=None,
        times=1,
        waits_for_tools=False,  # the file has the order
    )


def _check_until(until: int, numbers: Collection[int], path: Path, *, is_whole: bool) -> None:
    """`numbers` are those of the whole file, or of the chosen conversations."""
    __tracebackhide__ = True
    first, last = min(numbers, default=0), max(numbers, default=-1)
    if first <= until <= last:
        return
    if is_whole or not numbers:
        raise CassetteError(
            f"{path} has no call {until}. Its calls count from 0, also if it was imported from a log, "
            "and `cuemark show` gives their numbers.",
            path=path,
        )
    verb, number, side = ("begins", first, "after") if until < first else ("ends", last, "before")
    raise CassetteError(
        f"The conversation {verb} at call {number} of {path}, which is {side} until={until}. "
        "Calls have the numbers that `cuemark check` and `cuemark show` give them.",
        path=path,
    )


def replies_in(path: Path, conversation: object, until: int | None) -> list[Reply]:
    __tracebackhide__ = True
    if until is not None and (type(until) is not int or until < 0):
        raise ValueError(f"reply_from(): until is the number of a call, from 0, not {until!r:.80}.")
    calls = read(path, ids_of(conversation)).calls
    if until is not None:
        _check_until(until, calls.keys(), path, is_whole=conversation is None)
    answered = (call for number, call in calls.items() if until is None or number <= until)
    if replies := list(filter(None, map(_reply_of, filter(_is_answered, answered)))):
        return replies
    limit = "" if until is None else f" up to call {until}"
    raise CassetteError(f"{path} has no answer of a model{limit}, so there is nothing to script.", path=path)
