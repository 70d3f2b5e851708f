import asyncio
import socket
from asyncio import proactor_events
from unittest.mock import Mock

import pytest

import cuemark


def test_a_request_on_windows_event_loop_is_stopped(replay):
    """The Proactor loop hands its bytes to the system without `socket.send`."""
    loop = Mock(spec=proactor_events.BaseProactorEventLoop, _proactor=Mock())
    with socket.socket() as connection:
        transport = proactor_events._ProactorSocketTransport(loop, connection, asyncio.Protocol())
        with pytest.raises(cuemark.CassetteMiss, match="does not intercept"), replay():
            transport.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1:9\r\n\r\n")
        transport._sock = None
    loop._proactor.send.assert_not_called()
