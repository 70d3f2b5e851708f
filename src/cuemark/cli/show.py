"""`cuemark show`: conversations as a person reads them.

Each call shows only what its prompt adds to an earlier one. Text from the cassette is always
indented or on a labelled line, so none of it can pass for a heading.
"""

from __future__ import annotations

import argparse
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from cuemark.cli import OK, add_json_option, print_json
from cuemark.cli.batch import Batch
from cuemark.errors import CassetteError
from cuemark.loading import load
from cuemark.prompt_cache.blocks import Block
from cuemark.prompt_cache.labels import Shown, labelled, tool_call_text
from cuemark.prompt_cache.prompts import Prompt, PromptReader, shared
from cuemark.providers.calls import Call
from cuemark.wire.jsonio import as_text
from cuemark.wire.text import as_utf8, one_line, printable

_RECENT = 16  # earlier calls that a call may continue
_BODY_CHARS = 2000
_LABEL = 12


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="cassettes, or folders of them")
    parser.add_argument("--full", action="store_true", help="show every prompt and body whole")
    parser.add_argument(
        "--textconv",
        action="store_true",
        help="for git: leave out timing, and print a file that cannot be read as it is",
    )
    add_json_option(parser)


def _body(data: bytes, full: bool) -> str:
    if (text := as_utf8(data)) is None:
        return f"({len(data):,} bytes that are not text)"
    return text if full or len(text) <= _BODY_CHARS else f"{text[:_BODY_CHARS]}… ({len(data):,} bytes)"


def _settings(call: Call) -> dict[str, Any]:
    """The fields of a request that are not its prompt."""
    body = call.request.json
    layout = call.api.layout(body, call.provider, call.model or "")
    prompt = {s.path for s in (layout.sections if layout else ()) if s.kind != "setting"}
    # Bedrock keeps the tools and the tool choice in one field.
    rest = {
        name: {inner: item for inner, item in value.items() if f"{name}.{inner}" not in prompt}
        if isinstance(value, dict)
        else value
        for name, value in sorted(body.items())
        if name not in prompt and name != "model"
    }
    return {name: value for name, value in rest.items() if value != {}}


def _news(prompt: Prompt, recent: deque[Shown]) -> tuple[dict[str, Any], list[Block]]:
    """How a prompt relates to an earlier one, and the blocks that have not been shown."""
    blocks = prompt.blocks
    common, earlier = max(
        ((shared(earlier.prompt.blocks, blocks), earlier) for earlier in reversed(recent)),
        key=lambda pair: pair[0],
        default=(0, None),
    )
    if earlier is None or not any(block.size for block in blocks[:common]):
        return {}, blocks
    if common < len(earlier.prompt.blocks):
        return {"begins_like": earlier.index}, blocks[common:]
    if common == len(blocks):
        return {"repeats": earlier.index}, []
    rest = blocks[common:]
    echo = next((at for at, block in enumerate(rest) if block.role != "assistant"), len(rest))
    fresh = [block for block in rest[:echo] if not earlier.answered(block)]
    return {"continues": earlier.index}, fresh + rest[echo:]


def transcript(calls: list[Call], full: bool) -> Iterator[dict[str, Any]]:
    reader, recent = PromptReader(), deque[Shown](maxlen=0 if full else _RECENT)
    for index, call in enumerate(calls):
        response, text, tool_calls = call.response, call.text, call.tool_calls
        shown: dict[str, Any] = {
            "call": index,
            "key": call.key,
            "provider": call.provider,
            "model": call.model,
        }
        shown |= {"method": call.request.method, "url": call.request.url, "recorded_at": call.recorded_at}
        if prompt := reader.of_call(call):
            relation, blocks = _news(prompt, recent)
            parts = [labelled(block) for block in blocks if block.role != "setting"]
            shown |= relation | {"settings": _settings(call)}
            shown["prompt"] = [{"role": role, "text": content} for role, content in parts]
            recent.append(Shown(index, prompt, text, tool_calls))
        elif call.request.body:
            shown["request_body"] = _body(call.request.body, full)
        shown |= {"status": call.status, "ending": call.ending, "accepted": call.accepted, "text": text}
        shown["expect_break"] = list(dict.fromkeys(one.reason for one in call.excuses if one.reason))
        shown["allow_breaks"] = sorted({kind for one in call.excuses for kind in one.kinds})
        shown["tool_calls"] = [{"name": t.name, "arguments": t.arguments, "id": t.id} for t in tool_calls]
        if not text and not tool_calls and response.chunks:
            shown["response_body"] = _body(response.body, full)
        yield shown | {
            "usage": asdict(call.usage),
            "frames": len(response.chunks),
            "first_frame_ms": response.offsets_ms[0] if response.offsets_ms else None,
            "end_ms": response.end_ms,
        }


def _labelled(label: str, text: str) -> str:
    first, *rest = printable(text.replace("\r\n", "\n")).split("\n")
    lines = [f"  {one_line(label, 30):<{_LABEL}} {first}", *(f"{'':<{_LABEL + 3}}{line}" for line in rest)]
    return "\n".join(line.rstrip(" ") if not line.strip() else line for line in lines)


def _tokens(usage: dict[str, int | None]) -> str:
    names = {
        "input_tokens": "in",
        "cache_read": "from cache",
        "cache_write": "to cache",
        "output_tokens": "out",
    }
    return ", ".join(
        f"{count:,} {label}" for name, label in names.items() if (count := usage[name]) is not None
    )


def _timing(call: dict[str, Any]) -> str:
    if call["end_ms"] is None:
        return f"{call['frames']:,} frames, timing unknown" if call["frames"] > 1 else "unknown"
    if call["frames"] < 2 or call["first_frame_ms"] is None:
        return f"{call['end_ms']:,.0f} ms"
    first, end = call["first_frame_ms"], call["end_ms"]
    return f"{call['frames']:,} frames, the first at {first:,.0f} ms, the end at {end:,.0f} ms"


def _lines(calls: list[dict[str, Any]], timing: bool) -> Iterator[str]:
    settings = None
    for call in calls:
        target = (
            f"{call['provider']} {call['model'] or ''}"
            if "prompt" in call
            else f"{call['method']} {call['url']}"
        )
        links = [
            f" ({how.replace('_', ' ')} call {call[how]})"
            for how in ("continues", "repeats", "begins_like")
            if how in call
        ]
        yield f"Call {call['call']}: {one_line(target.strip(), 400)}{''.join(links)}"
        if call.get("settings", settings) != settings and (settings := call["settings"]):
            yield _labelled(
                "settings", ", ".join(f"{name}={as_text(value)}" for name, value in settings.items())
            )
        parts = [(part["role"], part["text"]) for part in call.get("prompt", ())]
        parts += [
            ("request", call.get("request_body")),
            ("status", str(call["status"]) if call["status"] != 200 else ""),
            ("answer", call["text"]),
            *(("tool call", tool_call_text(tool["name"], tool["arguments"])) for tool in call["tool_calls"]),
            ("response", call.get("response_body")),
            ("ending", call["ending"] if call["ending"] != "complete" else ""),
            ("accepted", "for an earlier request" if call["accepted"] else ""),
            *(("expected", f"a break: {reason}") for reason in call["expect_break"]),
            ("allowed", f"breaks: {', '.join(call['allow_breaks'])}" if call["allow_breaks"] else ""),
            ("tokens", _tokens(call["usage"])),
            ("timing", _timing(call) if timing else ""),
        ]
        yield from (_labelled(label, text) for label, text in parts if text)
        yield ""


def _as_data(path: Path, full: bool) -> list[dict[str, Any]]:
    return list(transcript(load(path).calls, full))


def _as_text(path: Path, full: bool, timing: bool = True) -> str:
    return "\n".join(_lines(_as_data(path, full), timing))


def _textconv(path: Path, full: bool) -> str:
    """git gives up on the whole diff if this fails, as it would for a file in mid-merge."""
    try:
        return _as_text(path, full, timing=False)
    except (CassetteError, RecursionError):
        if not path.is_file():
            raise
        return printable(path.read_text("utf-8", errors="replace"))


def run(arguments: argparse.Namespace) -> int:
    if arguments.textconv:
        print(*(_textconv(Path(path), arguments.full) for path in arguments.paths), sep="\n", end="")
        return OK
    batch, files = Batch(arguments.paths), []
    show = partial(_as_data if arguments.json else _as_text, full=arguments.full)
    for source, shown in batch.map(show, "Reading"):
        if arguments.json:
            files.append({"file": str(source.path), "calls": shown})
        elif source.folder or len(arguments.paths) > 1:
            print(f"== {one_line(str(source.path), 4096)}\n{shown}")
        else:
            print(shown, end="")
    if arguments.json:
        print_json({"files": files, "errors": batch.errors})
    return batch.status
