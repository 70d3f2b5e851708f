"""One recording as JSON data, and back. A response comes back byte for byte."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, get_args

import orjson

from cuemark.wire import jsonio
from cuemark.wire.messages import (
    USUAL,
    Context,
    Cue,
    Ending,
    Excuse,
    Framing,
    Recording,
    Request,
    Response,
    Turn,
    grouped,
)
from cuemark.wire.text import as_utf8, common_ends

Entry = dict[str, Any]
# What reading an entry raises when someone has edited it into another shape.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)

_FRAMINGS = frozenset(get_args(Framing))
_ENDINGS = frozenset(get_args(Ending))
_LAYOUTS: dict[str, Callable[[Any], bytes]] = {
    "compact": orjson.dumps,
    "indented": partial(orjson.dumps, option=orjson.OPT_INDENT_2),
    "spaced": lambda value: json.dumps(value, ensure_ascii=False).encode(),
    "compact-ascii": lambda value: json.dumps(value, separators=(",", ":")).encode(),
    "indented-ascii": lambda value: json.dumps(value, indent=2).encode(),
    "spaced-ascii": lambda value: json.dumps(value).encode(),
}
_MIN_SHARED = 32  # characters that frames must have in common for it to be stored once


def _document(data: bytes) -> Any:
    """The JSON object or array in `data`, if it can stand inside a cassette unharmed."""
    value = jsonio.parse(data)
    try:
        orjson.dumps([[[[[[value]]]]]])  # refuses huge integers, NaN, surrogates and deep nesting
    except orjson.JSONEncodeError:
        return None
    return value if isinstance(value, dict | list) else None


def _opaque(data: bytes) -> Entry:
    text = as_utf8(data)
    if text is None:
        return {"base64": base64.b64encode(data).decode()}
    return {"text": text.splitlines(keepends=True)} if text else {}


def _body(part: Entry) -> bytes:
    if "json" in part:
        return _LAYOUTS[part.get("layout", "compact")](part["json"]) + str.encode(part.get("tail", ""))
    if "base64" in part:
        return base64.b64decode(part["base64"], validate=True)
    return "".join(part.get("text", ())).encode()


def _exact(data: bytes) -> Entry:
    if (value := _document(data)) is not None:
        core = data.rstrip()
        for name, write in _LAYOUTS.items():
            if write(value) == core:
                tail = data[len(core) :].decode()
                return {"json": value} | _given(layout=name if name != "compact" else "", tail=tail)
    return _opaque(data)


def _given(**fields: Any) -> Entry:
    return {name: value for name, value in fields.items() if value not in (None, "", {})}


def _shared_start(texts: Sequence[str]) -> str:
    first = min(texts)
    return first[: common_ends(first, max(texts))[0]]


def _shared_ends(texts: Sequence[str]) -> tuple[str, str]:
    """What the middle frames of a stream, which are nearly always deltas, start and end with."""
    if len(texts) < 8:
        return "", ""
    middle = texts[len(texts) // 4 : -(len(texts) // 4)]
    start = _shared_start(middle)
    end = _shared_start([text[len(start) :][::-1] for text in middle])[::-1]
    return (start, end) if len(start) + len(end) >= _MIN_SHARED else ("", "")


def _indented(chunk: bytes) -> tuple[str, Any] | None:
    """The separator and the object, if that is what an item of a streamed array is made of."""
    at = chunk.find(b"{\n")
    if at < 0 or chunk[:at].strip(b"[, \r\n") or (value := _document(chunk[at:])) is None:
        return None
    return (chunk[:at].decode(), value) if _LAYOUTS["indented"](value) == chunk[at:] else None


def _frames(response: Response) -> Entry:
    from cuemark.wire.protocols import eventstream

    readable = eventstream.to_text if response.framing == "eventstream" else bytes
    texts = [None if (data := readable(chunk)) is None else as_utf8(data) for chunk in response.chunks]
    items = [_indented(chunk) if response.framing == "array" else None for chunk in response.chunks]
    start, end = ("", "") if any(items) else _shared_ends([text for text in texts if text is not None])

    def content(text: str | None, chunk: bytes) -> Any:
        if text is None:
            return {"base64": base64.b64encode(chunk).decode()}
        if (start or end) and text.startswith(start) and text.endswith(end, len(start)):
            return [text[len(start) : len(text) - len(end)]]
        return text

    offsets: Sequence[float | None] = response.offsets_ms or [None for _ in texts]
    frames = [
        [at, *item] if item else [at, content(text, chunk)]
        for at, item, text, chunk in zip(offsets, items, texts, response.chunks, strict=True)
    ]
    return _given(frame_start=start, frame_end=end) | {"frames": frames}


def _aws_message(text: str) -> bytes:
    from cuemark.wire.protocols import eventstream

    return eventstream.from_text(str.encode(text))


def _chunks(part: Entry, framing: str) -> list[bytes]:
    ends = part.get("frame_start", ""), part.get("frame_end", "")
    build: Callable[[str], bytes] = _aws_message if framing == "eventstream" else str.encode

    def spelled_out(content: Any, item: Any = None) -> bytes:
        if item is not None:
            return build(content) + _LAYOUTS["indented"](item)
        return base64.b64decode(content["base64"], validate=True) if type(content) is dict else build(content)

    return [
        build(content[0].join(ends)) if type(content := frame[1]) is list else spelled_out(*frame[1:])
        for frame in part["frames"]
    ]


def _encode_context(context: Context) -> Entry:
    given = _given(
        sender=context.sender,
        delay_ms=context.delay_ms or None,
        done_ms=context.done_ms or None,
        via=context.via,
        accepted=context.accepted or None,
        ignored=list(context.ignored) or None,
        earlier_body=context.earlier_body,
    )
    if context.credentials is not None:
        given["credentials"] = " ".join(context.credentials)
    return given | ({} if context.format == USUAL.format else {"format": context.format})


def context_of(entry: Entry) -> Context:
    names = entry.get("credentials")
    context = _context(
        entry.get("format", USUAL.format),
        entry.get("sender", ""),
        entry.get("delay_ms", 0),
        entry.get("done_ms", 0),
        entry.get("via", ""),
        bool(entry.get("accepted")),
        names,
    )
    if "ignored" in entry or "earlier_body" in entry:
        rules = entry.get("ignored", [])
        ignored = tuple(map(str, rules if isinstance(rules, list) else [rules]))
        return replace(context, ignored=ignored, earlier_body=str(entry.get("earlier_body", "")))
    return context


@lru_cache(maxsize=256)  # most calls of a suite have the same
def _context(
    format: int, sender: str, delay_ms: float, done_ms: float, via: str, accepted: bool, names: str | None
) -> Context:
    credentials = None if names is None else tuple(names.split())
    return Context(
        format=int(format),
        sender=str(sender),
        delay_ms=float(delay_ms),
        done_ms=float(done_ms),
        via=str(via),
        accepted=accepted,
        credentials=credentials,
    )


def encode_excuses(excuses: Sequence[Excuse]) -> Entry:
    notes = [
        _given(
            test=one.test,
            expect_break=one.reason,
            allow_breaks=" ".join(one.kinds),
            aside=one.is_aside or None,
        )
        for one in excuses
    ]
    return {"excuses": notes} if notes else {}


def excuses_of(entry: Entry) -> tuple[Excuse, ...]:
    if "excuses" not in entry:
        return ()
    return tuple(
        Excuse(
            test=str(note.get("test", "")),
            reason=str(note.get("expect_break", "")),
            kinds=tuple(note.get("allow_breaks", "").split()),
            is_aside=note.get("aside") is True,
        )
        for note in entry["excuses"]
    )


def _encode_turn(turn: Turn) -> Entry:
    cues = [[*cue[:4], "binary" if cue.binary else "text"] for cue in turn.cues]
    return {"connection": turn.connection, "link": turn.link, "cues": cues}


def _decode_turn(part: Entry) -> Turn:
    cues = (Cue(int(a), int(b), float(c), int(d), kind == "binary") for a, b, c, d, kind in part["cues"])
    return Turn(str(part["connection"]), str(part["link"]), tuple(cues))


def encode_request(request: Request) -> Entry:
    value = _document(request.body)
    body = _opaque(request.body) if value is None else {"json": value}
    return {"method": request.method, "url": request.url} | _given(headers=dict(request.headers)) | body


def encode(recording: Recording) -> Entry:
    entry: Entry = {"key": recording.key} | _given(
        exact=recording.exact,
        provider=recording.provider,
        tenant=recording.tenant,
        recorded_at=recording.recorded_at,
    )
    entry |= _encode_context(recording.context) | encode_excuses(recording.excuses)
    if request := recording.request:
        entry["request"] = encode_request(request)
    response = recording.response
    headers = grouped(response.headers)
    whole = response.framing == "whole" and len(response.chunks) <= 1
    entry["response"] = _given(
        status=response.status,
        headers={name: values[0] if len(values) == 1 else values for name, values in headers.items()},
        framing=None if whole else response.framing,
        ending=None if response.ending == "complete" else response.ending,
        head_ms=response.head_ms,
        body_ms=response.offsets_ms[0] if whole and response.offsets_ms else None,
        end_ms=response.end_ms,
        turn=response.turn and _encode_turn(response.turn),
    ) | (_exact(response.body) if whole else _frames(response))
    return entry


def decode_request(part: Entry) -> Request:
    headers = {str.lower(name): str(value) for name, value in part.get("headers", {}).items()}
    return Request(str.upper(part["method"]), str.strip(part["url"]), headers, _body(part))


def decode_response(part: Entry) -> Response:
    framing, ending = part.get("framing", "whole"), part.get("ending", "complete")
    if framing not in _FRAMINGS or ending not in _ENDINGS:
        raise ValueError(f"unknown framing {framing!r} or ending {ending!r}")
    if "frames" in part:
        chunks = _chunks(part, framing)
        offsets = [float(frame[0]) for frame in part["frames"] if frame[0] is not None]
    else:
        body = _body(part)
        chunks = [body] if body else []
        offsets = [float(part["body_ms"])] if "body_ms" in part else []
    headers = [
        (str.lower(name), str(value))
        for name, values in part.get("headers", {}).items()
        for value in (values if type(values) is list else (values,))
    ]
    return Response(
        int(part["status"]),
        headers,
        chunks,
        framing,
        ending,
        offsets if offsets and len(offsets) == len(chunks) else None,
        None if (head_ms := part.get("head_ms")) is None else float(head_ms),
        None if (end_ms := part.get("end_ms")) is None else float(end_ms),
        _decode_turn(part["turn"]) if "turn" in part else None,
    )


def decode(
    entry: Entry, request: Callable[[], Request] | None = None, context: Context | None = None
) -> Recording:
    """The recording in `entry`. `request` rebuilds a request that the entry does not hold whole.

    `context` is its `context_of`, if the caller has that already.
    """
    source = (request or decode_request(entry["request"])) if "request" in entry else None
    recorded_at = entry.get("recorded_at")
    return Recording(
        decode_response(entry["response"]),
        source,
        entry["key"],
        str(entry.get("provider", "")),
        str(entry.get("tenant", "")),
        recorded_at and str(recorded_at),
        context or context_of(entry),
        str(entry.get("exact", "")),
        excuses_of(entry),
    )
