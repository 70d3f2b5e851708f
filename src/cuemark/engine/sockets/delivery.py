"""A turn's messages on their way to the app: in time, and through an injected fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cuemark.engine.state import SessionState
from cuemark.providers.base import Api
from cuemark.providers.calls import Call
from cuemark.providers.sockets import SocketApi
from cuemark.wire import jsonio
from cuemark.wire.conversation import Batch
from cuemark.wire.messages import Cue, Delivery, Response
from cuemark.wire.websocket import BINARY, DROPPED, FAILED, NORMAL, TEXT, Close

if TYPE_CHECKING:
    from cuemark.engine.faults import Fault


def batches(response: Response, cue: Cue, end: int, scale: float) -> list[Batch]:
    """The frames from `cue` to `end`. Each keeps its distance from the client's last message."""
    opcode, start = BINARY if cue.binary else TEXT, cue.frame
    if start == len(response.chunks):
        delay_s = ((response.end_ms or 0) - cue.at_ms) * scale / 1000
        return [Batch(opcode, (), delay_s, Close.of(response))]
    if not scale or not response.offsets_ms:
        return [Batch(opcode, response.chunks[start:end])]
    frames = zip(response.chunks[start:end], response.offsets_ms[start:end], strict=True)
    return [Batch(opcode, [chunk], (offset_ms - cue.at_ms) * scale / 1000) for chunk, offset_ms in frames]


def answer_start(api: Api, response: Response, count: int) -> int:
    """The first frame of the answer proper. Those before it greet the client or confirm its settings."""
    if isinstance(api, SocketApi):
        for index, chunk in enumerate(response.chunks):
            if type(event := jsonio.parse(chunk)) is dict and (
                api.is_first(event) or api.is_last(b"", event)
            ):
                return index
    elif response.turn:
        return next((cue.frame for cue in response.turn.cues if cue.after > count), len(response.chunks))
    return len(response.chunks)


@dataclass(slots=True)
class Strike:
    """A fault that comes after `left` more frames."""

    fault: Fault
    call: Call
    left: int

    @classmethod
    def of(cls, session: SessionState, fault: Fault, call: Call, start: int, served: int) -> Strike | None:
        """Its position counts from frame `start`. `served` frames have gone to the app."""
        from cuemark.engine.faults import Misfit

        answer = replace(call.response, chunks=call.response.chunks[start:])
        try:
            at = start + (fault.position(call.endpoint, answer) or 0)
        except Misfit as misfit:
            if timing := session.timing:
                timing.misfired(fault, str(misfit))
            return None
        call.delivery = Delivery(fault=fault.label)
        if fault.kind != "stall":
            call.delivery.frames = at
            call.delivery.ending = "complete" if fault.kind == "truncate" else "dropped"
        return cls(fault, call, at - served)

    def _ending(self, batch: Batch) -> Batch:
        from cuemark.providers import errors

        fault, endpoint = self.fault, self.call.endpoint
        if fault.kind != "stream_error":
            return batch._replace(messages=(), close=Close(DROPPED if fault.kind == "disconnect" else NORMAL))
        body = jsonio.parse(errors.response(endpoint, fault.trouble, message=fault.message).body)
        # Gemini Live says what went wrong only as it closes.
        events = [] if endpoint.api.name == "gemini-live" else [jsonio.dump({"type": "error", **body})]
        return Batch(TEXT, events, batch.delay_s, Close(FAILED, str(jsonio.dig(body, "error", "message"))))

    def applied(self, good: Sequence[Batch]) -> list[Batch]:
        made: list[Batch] = []
        for index, batch in enumerate(good):
            before = self.left
            if before < 0 or (len(batch.messages) <= before and not batch.close):
                self.left -= len(batch.messages)
                made.append(batch)
                continue
            made.append(batch._replace(messages=batch.messages[:before], close=None))
            self.left = -1
            if self.fault.kind != "stall":
                return [*made, self._ending(batch)]
            rest = [batch._replace(messages=batch.messages[before:]), *good[index + 1 :]]
            return made + [b._replace(delay_s=b.delay_s + self.fault.seconds, is_stall=True) for b in rest]
        return made
