import gzip
import json
import re
from itertools import pairwise

import botocore.eventstream
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuemark import Call, Request, Response
from cuemark.llm.endpoints import APIS, OTHER, resolve
from cuemark.matching.config.options import DEFAULTS
from cuemark.secrets.redaction import Redactor
from cuemark.session.record.recorder import Recorder
from cuemark.wire import codings, edits, framing
from cuemark.wire.protocols import eventstream

AWS = eventstream.encode({":event-type": "chunk", ":message-type": "event"}, b'{"bytes":"eyJhIjoxfQ=="}')
STREAMS = {
    "sse": (
        "text/event-stream",
        [b": ping\n\n", b'event: a\r\ndata: {"a":\r\ndata: 1}\r\n\r\n', b"data: \xc3\xa9\r\r", b"data: cut"],
    ),
    "ndjson": ("application/x-ndjson", [b'{"a":1}\n', b'{"b":"\\n"}\n']),
    "array": ("application/json", [b'[{"a":1}', b',\r\n{"b":"}\\"]","c":[{}]}', b"\n]"]),
    "eventstream": ("application/vnd.amazon.eventstream", [AWS, AWS, AWS[:20]]),
}


def recorded(pieces, headers):
    call = Call("stream:k", resolve("http://localhost/x"), Request("POST", "", {}))
    recorder = Recorder(call, DEFAULTS, id)
    recorder.head(200, headers.items())
    for piece in pieces:
        recorder.feed(piece)
    recorder.end("complete")
    return call.response


@pytest.mark.parametrize("kind", STREAMS)
@given(cuts=st.lists(st.integers(0, 200)), labelled=st.booleans(), compressed=st.booleans())
def test_any_chunking_gives_the_same_frames(kind, cuts, labelled, compressed):
    content_type, frames = STREAMS[kind]
    body = gzip.compress(b"".join(frames)) if compressed else b"".join(frames)
    headers = {
        "content-type": content_type if labelled else "",
        "content-encoding": "gzip" if compressed else "",
    }
    response = recorded([body[start:end] for start, end in pairwise([0, *sorted(cuts), 999])], headers)
    assert (response.framing, response.chunks) == (kind, frames)
    assert list(response.offsets_ms) == sorted(response.offsets_ms)
    assert framing.events(response)[0] in ({"a": 1}, {"chunk": {"bytes": {"a": 1}}})


def test_botocore_accepts_our_event_stream_messages():
    buffer = botocore.eventstream.EventStreamBuffer()
    buffer.add_data(AWS)
    [message] = buffer
    assert (message.headers, message.payload) == eventstream.decode(AWS)


def mutated(data):
    edit = st.tuples(st.integers(0, len(data)), st.integers(0, 5), st.binary(max_size=5))

    def apply(changes):
        result = data
        for at, removed, added in changes:
            result = result[:at] + added + result[at + removed :]
        return result

    return st.lists(edit, max_size=4).map(apply)


@given(
    st.sampled_from(list(STREAMS.values())).flatmap(
        lambda s: st.tuples(st.just(s[0]), mutated(b"".join(s[1])))
    )
)
def test_a_damaged_stream_loses_no_byte(case):
    content_type, body = case
    response = recorded([body], {"content-type": content_type})
    assert Redactor().response(response, llm=True).body == body


FORM = b'--b\r\nContent-Disposition: form-data; name="f"; filename="a"\r\nA: x\r\n\r\ndata\r\n--b--\r\n'


@given(mutated(FORM))
def test_a_damaged_form_is_a_form_or_its_own_bytes(body):
    steady = codings.steady(Request("POST", "", {"content-type": "multipart/form-data; boundary=b"}, body))
    assert steady.body == body or isinstance(steady.json, dict)


NAMES = """choices delta message content text usage type index output response candidates parts tool_calls
function name arguments chunk bytes content_block input id item tokens meta toolUse contentBlockDelta"""
EVENTS = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["tool_use", "message", "function_call", ""]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=5)
    ),
)


@given(st.lists(EVENTS, max_size=3))
def test_any_json_can_be_read_as_any_api(documents):
    events = framing.events(
        Response(chunks=[json.dumps(item).encode() for item in documents], framing="ndjson")
    )
    for api in (*APIS, OTHER):
        assert isinstance(api.read(events).text, str)
        assert isinstance(api.read(events).tool_calls, list)
        assert isinstance(api.usage(events).input_tokens, int | None)


@given(st.lists(st.text("ab", max_size=4), max_size=6))
def test_an_edit_across_pieces_equals_the_edit_of_the_whole(pieces):
    edited = edits.splice(pieces, lambda text: [(*match.span(), "X") for match in re.finditer("aba", text)])
    assert ("".join(edited), len(edited)) == ("".join(pieces).replace("aba", "X"), len(pieces))


def test_a_byte_order_mark_does_not_hide_the_first_event():
    body = b'\xef\xbb\xbfdata: {"a":1}\n\ndata: {"a":2}\n\n'
    assert framing.events(recorded([body], {"content-type": "text/event-stream"})) == [{"a": 1}, {"a": 2}]
