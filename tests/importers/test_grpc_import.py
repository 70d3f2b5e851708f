"""cassetter's gRPC calls, in a file that cassetter 0.17 recorded from the servers in `grpc_servers`."""

from pathlib import Path

import pytest
import xai_sdk
from grpc_servers import call_aio, call_sync, echo, serving

import cuemark

FILE = Path(__file__).parents[1] / "golden" / "cassetter-grpc.yaml"


@pytest.fixture
def stopped():
    with serving(echo) as server:
        return server.target


@pytest.fixture
def imported(command, tmp_path):
    assert command("import", FILE, "--to", "ours").status == 0
    return cuemark.use_cassette(tmp_path / "ours" / "cassetter-grpc.json", include_hosts=["127.0.0.1"])


@pytest.mark.parametrize("call", [call_sync, call_aio])
def test_each_kind_of_call_imports_and_replays(imported, stopped, call):
    with imported:
        assert call(stopped, "unary_unary", "b").names == ["B"]
        assert call(stopped, "unary_unary", "a", metadata=[("x-region", "eu")]).names == ["A"]
        assert call(stopped, "unary_stream", "a").names == ["A"] * 3
        assert call(stopped, "stream_unary", "a", "b").names == ["AB"]
        assert call(stopped, "stream_stream", "a", "b").names == ["A", "A", "B", "B", "bye"]


@pytest.mark.parametrize(("name", "region"), [("c", "eu"), ("a", "us")])
def test_another_message_or_other_metadata_is_a_miss(imported, stopped, name, region):
    with pytest.raises(cuemark.CassetteMiss), imported:
        call_sync(stopped, "unary_unary", name, metadata=[("x-region", region)])


def test_xai_s_calls_are_readable_and_replay(imported, stopped):
    assert [call.text for call in cuemark.load(FILE).calls[-2:]] == ["Hello there"] * 2
    with imported, xai_sdk.Client("key", api_host=stopped, use_insecure_channel=True) as client:
        chat = client.chat.create("grok-4", messages=[xai_sdk.chat.user("Hi")])
        assert chat.sample().content == list(chat.stream())[-1][0].content == "Hello there"


@pytest.mark.parametrize(
    "text",
    [
        "services: {}\n",
        "version: 1\ninteractions:\n- request_sample: {}\n",
        "interactions:\n- greet\n",
        "responses:\n  ok: !include ok.yaml\n---\n",
    ],
)
@pytest.mark.parametrize("name", ["check", "show", "import", "export"])
@pytest.mark.parametrize("given", [".", "other.yaml"])
def test_yaml_that_is_no_cassette_is_skipped_with_one_line(command, tmp_path, text, name, given):
    (tmp_path / "other.yaml").write_text(text)
    ran = command(name, given)
    assert (ran.status, ran.err) == (0, "cuemark: Skipped other.yaml: it is not a cassette.\n")
