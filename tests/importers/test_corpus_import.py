"""Every file of the corpus imports, replays and exports. No call leaves the process."""

import json
import re

import httpx2
import pytest
import vcr

import cuemark
from cuemark.cli import main
from cuemark.storage.importers.reading import stem

# One tracing call and one loopback server, which a cassette answers only when told to.
HOSTS = ["os-api.agno.com", "localhost"]


@pytest.fixture(scope="module")
def manifest(corpus):
    return json.loads((corpus / "manifest.json").read_text())


@pytest.fixture(scope="module")
def converted(corpus, manifest, corpus_reader, tmp_path_factory):
    """For each file: its calls by the corpus's own reader, its import, and the export of that."""
    folder = tmp_path_factory.mktemp("corpus")
    assert main(["import", str(corpus), "--to", str(folder / "ours")]) == 0
    assert main(["export", str(folder / "ours"), "--to", str(folder / "theirs")]) == 0
    files = []
    for listed in manifest:
        path = corpus / listed["file"]
        name = f"{path.parent.name}/{stem(path)}"
        files.append((corpus_reader.read(path), folder / f"ours/{name}.json", folder / f"theirs/{name}.yaml"))
    return files


def sent(client, call):
    framing = ("content-length", "content-encoding", "transfer-encoding", "host")
    headers = {name: value for name, value in call.request_headers.items() if name not in framing}
    return client.request(call.method, call.url, headers=headers, content=call.request_body)


def meaning(body, call):
    """The bytes; or the data, where the file holds parsed JSON and so has no bytes."""
    if call.response_body.startswith((b"{", b"[")):
        # The reader takes this number, from YAML 1.2, for text.
        body = body.replace(b'"1.0176929106694746e19"', b"1.0176929106694746e19")
        try:
            data = json.loads(call.response_body)
        except ValueError:
            return body
        if json.dumps(data).encode() == call.response_body:
            return json.loads(body)
    return body


def test_every_call_replays_with_its_recorded_body(converted):
    replayed = 0
    for calls, ours, _ in converted:
        with (
            cuemark.use_cassette(ours, include_hosts=HOSTS) as cassette,
            httpx2.Client(proxy="http://127.0.0.1:9") as client,
        ):
            for call in calls:
                response = sent(client, call)
                assert response.status_code == call.status, ours
                assert meaning(response.content, call) == meaning(call.response_body, call), ours
                assert "content-encoding" not in response.headers
                assert "REDACTED" not in response.headers.get("content-type", "")
        replayed += cassette.stats.hits
    assert (len(converted), replayed) == (118, 240)


def test_vcrpy_replays_every_exported_call(converted):
    for calls, _, theirs in converted:
        scrubbed = re.findall(
            r"/projects/([^/]+)/locations/|%3A(\d{12})%3A", " ".join(call.url for call in calls)
        )
        restored = {"REDACTED": "".join(scrubbed[0])} if scrubbed else {}
        with vcr.use_cassette(str(theirs), record_mode="none", filter_sensitive_data=restored) as cassette:
            for call in calls:
                response = cassette.play_response(vcr.request.Request(call.method, call.url, b"", {}))
                assert response["status"]["code"] == call.status
                assert meaning(response["body"]["string"], call) == meaning(call.response_body, call), theirs
            assert cassette.all_played


def test_load_gives_the_usage_and_frames_without_inventing_timing(corpus, manifest):
    for listed in manifest:
        for call, expected in zip(cuemark.load(corpus / listed["file"]).calls, listed["calls"], strict=True):
            if listed["file"].endswith("builtin_code_execution_stream.yaml"):
                expected = expected | {"input_tokens": 947}  # with `toolUsePromptTokenCount`
            assert call.usage.input_tokens == expected["input_tokens"], listed["file"]
            assert call.usage.output_tokens == expected["output_tokens"], listed["file"]
            assert all(frame.offset_ms is None for frame in call.frames)
            if expected["stream"] and call.status == 200:
                assert call.response.framing not in ("whole", "raw"), listed["file"]


def test_check_finds_the_labelled_breaks_and_takes_no_placeholder_for_a_secret(corpus, manifest, command):
    report = command("check", corpus, "--json").json
    broken = {file["file"] for file in report["files"] if any(f["is_break"] for f in file["findings"])}
    assert broken >= {str(corpus / listed["file"]) for listed in manifest if listed.get("moves_prefix")}
    assert (report["totals"]["cassettes"], report["totals"]["secrets"], report["errors"]) == (118, 0, [])


def test_an_import_shows_and_compares_as_its_original_does(corpus, converted, command):
    ours = converted[0][1].parents[1]
    assert command("diff", corpus, ours).out == "No differences.\n"
    shown = command("show", corpus)
    assert (shown.status, shown.out.count("\nCall ")) == (0, 240)
