"""A server that goes away cleanly has not failed."""

import pytest
from socket_servers import chat, realtime, serving


@pytest.mark.parametrize("code", [1000, 1001])
def test_a_clean_close_replaces_a_recorded_connection(code, record, replay):
    def leaving(ws, served):
        ws.recv(), ws.recv()
        ws.close(code)

    with serving(realtime) as server, record():
        chat(server.url(), "one")
    with serving(leaving) as server, record(record="all"):
        chat(server.url(), "one")
    with replay():
        assert chat(server.url(), "one") == [("", code)]
