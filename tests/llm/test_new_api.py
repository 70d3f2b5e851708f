"""A new API takes one file and one registration, here in a copy of the package."""

import os
import shutil
from pathlib import Path

import toy_api
from pages import contents

import cuemark

SUITE = """
import httpx
from cuemark import Message, Tool, ToolCall, ToolResult

CREED = "Speak in riddles. " * 200


def consult(scroll, hour):
    rites = [{"rite": "augur", "purpose": "Reads birds.", "form": {"type": "object"}}]
    body = {"creed": f"It is {hour}:00:00. {CREED}", "rites": rites, "scroll": scroll}
    answer = httpx.post("https://delphi.invalid/oracle/pythia/consult", json=body).json()
    scroll.append({"speaker": "oracle", "utterances": answer["utterances"]})


def test_toy(cassette, prompt_cache):
    asked = ToolCall("augur", {"bird": "owl"}, "t1")
    cassette.reply("Wait.", tool_calls=[asked])
    cassette.reply("Rain.")
    cassette.reply("Because", finish="length")

    scroll = [{"speaker": "pilgrim", "utterances": [{"words": "Tomorrow?"}]}]
    consult(scroll, 10)
    scroll.append({"speaker": "pilgrim", "utterances": [{"tidings": {"ticket": "t1", "news": "It hoots."}}]})
    consult(scroll, 10)
    scroll.append({"speaker": "pilgrim", "utterances": [{"words": "Why?"}]})
    consult(scroll, 11)

    first, second, _ = cassette.calls
    assert (first.model, first.text, first.tool_calls) == ("pythia", "Wait.", [asked])
    assert second.system.endswith(CREED)
    assert second.tools == [Tool("augur", "Reads birds.", {"type": "object"})]
    assert second.messages == [
        Message("user", "Tomorrow?"),
        Message("assistant", "Wait.", [asked]),
        Message("tool", tool_results=[ToolResult("augur", "It hoots.", "t1")]),
    ]
    assert second.usage.cache_read > 800
    assert [(one.call, one.kind, one.path) for one in prompt_cache.findings] == [(2, "clock", "creed")]
"""


def test_a_toy_api_is_read_scripted_judged_and_reported(pytester, tmp_path, monkeypatch):
    apis = Path(shutil.copytree(Path(cuemark.__file__).parent, tmp_path / "cuemark"), "llm", "apis")
    shutil.copy(toy_api.__file__, apis / "toy.py")
    registry = (apis / "registry.py").read_text("utf-8")
    start = "APIS: tuple[Api, ...] = ("
    (apis / "registry.py").write_text(
        registry.replace(start, f"from cuemark.llm.apis.toy import Toy\n{start}Toy(),"), "utf-8"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    pytester.makepyfile(test_it=SUITE)
    pytester.runpytest_subprocess("--cassette-report=page.html").assert_outcomes(passed=1)

    _, [shown] = contents(pytester.path / "page.html")
    lines = [line["text"] for call in shown["calls"] for line in call["lines"]]
    assert {"Tomorrow?", "Wait.", 'augur({"bird":"owl"})', "augur: It hoots.", "Rain."} <= set(lines)
    assert "early: breathless" in str(shown["calls"][2])
    assert "early" not in str(shown["calls"][1])
    assert [finding["kind"] for finding in shown["findings"]] == ["clock"]
