"""`cuemark show`: conversations as a person reads them.

Each call shows only what its prompt adds to an earlier one. Text from the cassette is always
indented or on a labelled line, so none of it can pass for a heading.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from cuemark.cli import OK, add_json_option, conversations, print_json
from cuemark.cli.batch import Batch
from cuemark.errors import CassetteError
from cuemark.llm.calls import Call
from cuemark.llm.conversation.values import Usage
from cuemark.llm.generations import settings_of
from cuemark.prompt_cache.assertions import PromptCache
from cuemark.review.transcript import Line, ShownCall, in_reading_order, transcript
from cuemark.session.files import calls as files
from cuemark.session.files import logs
from cuemark.storage.logs.reading import Log, logs_in
from cuemark.wire.text import as_utf8, one_line, printable

_BODY_CHARS = 2000
_LABEL = 12


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="cassettes or logs, or folders of them")
    conversations.add_option(parser)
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


def _bodies(shown: ShownCall, full: bool) -> dict[str, str]:
    """What the transcript has no words for."""
    request, response = shown.call.request, shown.call.response
    bodies = {}
    if request.body and not shown.has_prompt:
        bodies["request_body"] = _body(request.body, full)
    if response.chunks and not shown.answer:
        bodies["response_body"] = _body(response.body, full)
    return bodies


def _listed(lines: list[Line]) -> list[dict[str, str]]:
    return [{"role": line.label, "text": line.text} for line in lines]


def _data(shown: ShownCall, full: bool) -> dict[str, Any]:
    call, response = shown.call, shown.call.response
    data: dict[str, Any] = {
        "call": shown.index,
        "key": call.key,
        "provider": call.provider,
        "model": call.model,
        "method": call.request.method,
        "url": call.request.url,
        "recorded_at": call.recorded_at,
    }
    if shown.earlier and shown.relation:
        data[shown.relation.replace(" ", "_")] = shown.earlier.index
    if shown.has_prompt:
        data |= {"settings": settings_of(call), "prompt": _listed(shown.prompt)}
    return data | {
        **_bodies(shown, full),
        "status": call.status,
        "ending": call.ending,
        "faults": shown.failures,
        "accepted": call.accepted,
        "aside": call.aside,
        "answer": _listed(shown.answer),
        "text": call.text,
        "tool_calls": [asdict(tool) for tool in call.tool_calls],
        "expect_break": list(dict.fromkeys(one.reason for one in call.excuses if one.reason)),
        "allow_breaks": sorted({kind for one in call.excuses for kind in one.kinds}),
        "usage": asdict(shown.usage),
        "frames": len(response.chunks),
        "first_frame_ms": response.offsets_ms[0] if response.offsets_ms else None,
        "first_token_ms": call.first_token_ms,
        "end_ms": response.end_ms,
    }


def _labelled(label: str, text: str) -> str:
    first, *rest = printable(text.replace("\r\n", "\n")).split("\n")
    lines = [f"  {one_line(label, 30):<{_LABEL}} {first}", *(f"{'':<{_LABEL + 3}}{line}" for line in rest)]
    return "\n".join(line.rstrip(" ") if not line.strip() else line for line in lines)


def _tokens(usage: Usage) -> str:
    counts = {
        "in": usage.input_tokens,
        "from cache": usage.cache_read,
        "to cache": usage.cache_write,
        "out": usage.output_tokens,
    }
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count is not None)


def _timing(call: Call) -> str:
    frames, end_ms = len(call.response.chunks), call.response.end_ms
    if end_ms is None:
        return f"{frames:,} frames, timing unknown" if frames > 1 else "unknown"
    if frames < 2:
        return f"{end_ms:,.0f} ms"
    first_ms = call.first_token_ms
    first = "" if first_ms is None else f"the first token after {first_ms:,.0f} ms, "
    return f"{frames:,} frames, {first}the end at {end_ms:,.0f} ms"


def _heading(shown: ShownCall) -> str:
    call = shown.call
    request = f"{call.request.method} {call.request.url}"
    target = f"{call.provider} {call.model or ''}".strip() if shown.has_prompt else request
    about = ", ".join(filter(None, [shown.transport, shown.link]))
    return f"Call {shown.index}: {one_line(target, 400)}{about and f' ({about})'}"


def _lines(shown_calls: list[ShownCall], full: bool, timing: bool) -> Iterator[str]:
    for shown in shown_calls:
        call, bodies = shown.call, _bodies(shown, full)
        yield _heading(shown)
        parts = [
            ("settings", shown.new_settings),
            *((line.label, line.text) for line in in_reading_order(shown.prompt)),
            ("request", bodies.get("request_body")),
            ("status", str(call.status) if 200 < call.status < 400 else ""),
            *((line.label, line.text) for line in in_reading_order(shown.answer)),
            ("response", bodies.get("response_body")),
            *(("failure", failure) for failure in shown.failures),
            *shown.notes,
            ("tokens", _tokens(shown.usage)),
            ("timing", _timing(call) if timing else ""),
        ]
        yield from (_labelled(label, text) for label, text in parts if text)
        yield ""


def _transcript(found: files.NumberedCalls, full: bool) -> list[ShownCall]:
    calls = list(found.calls.values())
    shown_calls = transcript(calls, PromptCache(calls), is_full=full)
    for number, shown in zip(found.calls, shown_calls, strict=True):
        shown.index = number
    return shown_calls


def _shown(found: files.NumberedCalls, arguments: argparse.Namespace) -> str | list[dict[str, Any]]:
    shown_calls = _transcript(found, arguments.full)
    if arguments.json and not arguments.textconv:
        return [_data(shown, arguments.full) for shown in shown_calls]
    return "\n".join(_lines(shown_calls, arguments.full, timing=not arguments.textconv))


def _of_cassette(path: Path, arguments: argparse.Namespace) -> str | list[dict[str, Any]]:
    return _shown(files.of_cassette(path, arguments.conversation), arguments)


def _of_log(log: Log, path: Path, arguments: argparse.Namespace) -> str | list[dict[str, Any]]:
    return _shown(files.of_log(logs.chosen(log, arguments.conversation, path), path), arguments)


def _textconv(path: Path, arguments: argparse.Namespace) -> object:
    """git gives up on the whole diff if this fails, as it would for a file in mid-merge."""
    try:
        return _shown(files.read(path, arguments.conversation), arguments)
    except (CassetteError, RecursionError):
        if not path.is_file() or logs_in(path):  # a log still has its secrets
            raise
        return printable(path.read_text("utf-8", errors="replace"))


def _each(batch: Batch, arguments: argparse.Namespace) -> Iterator[tuple[Path, object]]:
    for source, shown in batch.map(partial(_of_cassette, arguments=arguments), "Reading"):
        yield source.path, shown
    if batch.logs:
        path = conversations.name_of_log(batch, arguments)
        if calls := conversations.from_log(batch, path, partial(_of_log, path=path, arguments=arguments)):
            yield path, calls


def run(arguments: argparse.Namespace) -> int:
    if arguments.textconv:
        print(*(_textconv(Path(path), arguments) for path in arguments.paths), sep="\n", end="")
        return OK
    batch, listed = Batch(arguments.paths, with_logs=True), []
    for path, shown in _each(batch, arguments):
        if arguments.json:
            listed.append({"file": str(path), "calls": shown})
        elif len(arguments.paths) > 1 or Path(arguments.paths[0]).is_dir():
            print(f"== {one_line(str(path), 4096)}\n{shown}")
        else:
            print(shown, end="")
    if arguments.json:
        print_json({"files": listed, "errors": batch.errors})
    return batch.status
