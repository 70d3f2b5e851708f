"""Files of any known format as one log, whose calls come once each and in the order of time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import islice, repeat
from pathlib import Path

from cuemark.errors import CassetteError
from cuemark.llm.calls import TRANSCRIPT
from cuemark.llm.endpoints import resolve
from cuemark.storage.importers import reading
from cuemark.storage.importers.dialects import MALFORMED
from cuemark.storage.importers.folders import files_under
from cuemark.storage.logs.formats.bedrock import BedrockLog
from cuemark.storage.logs.formats.claude_code import ClaudeCodeTranscript
from cuemark.storage.logs.formats.codex import CodexSession
from cuemark.storage.logs.formats.langfuse import Langfuse
from cuemark.storage.logs.formats.langsmith import LangSmith
from cuemark.storage.logs.formats.litellm import LiteLLMLog
from cuemark.storage.logs.formats.otel import OtelSpans
from cuemark.storage.logs.formats.plain import PlainLog
from cuemark.storage.logs.logged import BadRow, LogFormat, LoggedCall
from cuemark.storage.logs.ordering import by_time
from cuemark.storage.logs.rows import JsonRow, RowFile
from cuemark.wire import jsonio

# The first that has a row counts.
FORMATS: tuple[type[LogFormat], ...] = (
    PlainLog,
    LiteLLMLog,
    BedrockLog,
    ClaudeCodeTranscript,
    CodexSession,
    OtelSpans,
    Langfuse,
    LangSmith,
)

KNOWN = f"The logs that cuemark reads are: {', '.join(kind.name for kind in FORMATS)}."
# A file with one of these is never a cassette.
SUFFIXES = (".jsonl", ".ndjson", ".log", ".jsonl.gz", ".ndjson.gz", ".log.gz")

_FIRST_ROWS = 200
_NAMED_ROWS = 3
_CASSETTE = re.compile(rb'\s*\{\s*"(?:cuemark"\s*:\s*\d|interactions"|log"\s*:\s*\{)')
_JSON_ROW = re.compile(rb'(?m)^\s*[\[{]\s*["{]')


def format_of(path: Path) -> type[LogFormat] | None:
    """By its first rows. Raises `OSError`."""
    with closing(RowFile(path)) as file:
        if _CASSETTE.match(head := file.head()):
            return None
        # The first row may be cut, as by `tail -c`, and longer than the head.
        if not _JSON_ROW.search(head) and not path.name.lower().endswith(SUFFIXES):
            return None
        rows = (row.value for row in islice(file, _FIRST_ROWS) if isinstance(row.value, dict))
        return next((kind for row in rows for kind in FORMATS if kind.has(row)), None)


def _refuse(error: OSError) -> None:
    raise error


def logs_in(path: Path) -> dict[Path, type[LogFormat]]:
    """The logs in a folder, or `path` itself if it is one. Raises `OSError`."""
    files = files_under(path, reading.SUFFIXES + SUFFIXES, _refuse) if path.is_dir() else [path]
    return {file: kind for file in files if file.is_file() and (kind := format_of(file))}


def _why(error: Exception) -> str:
    """Other errors quote the value, which may be a secret."""
    if isinstance(error, BadRow):
        return str(error)
    return f"it lacks {error}" if type(error) is KeyError else "it is malformed"


def _refuse_nesting(value: object) -> None:
    try:
        jsonio.dump(value)  # the quickest way to tell
    except CassetteError:
        raise BadRow(f"it is {jsonio.PAST_THE_LIMIT}") from None


def _checked(call: LoggedCall) -> LoggedCall:
    try:
        resolve(call.url)
    except ValueError:
        raise BadRow("its URL is not one") from None
    return call


class Log:
    """`files` has the format of each. It can be read any number of times, and is never written to.

    `on_read` is told how many of the files' bytes have been read, and `on_given` how many of how many calls
    have been handed on since.
    """

    def __init__(
        self,
        files: Mapping[Path, type[LogFormat]],
        on_read: Callable[[int], None] = lambda _: None,
        on_given: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        self.files, self._on_read, self._on_given = files, on_read, on_given
        self.calls = 0  # found so far. All but those of transcripts are found before the first is given
        self.bad_rows = 0
        self._named: list[str] = []
        self._bytes_read = 0

    def __iter__(self) -> Iterator[LoggedCall]:
        """Transcripts come last, one after the other."""
        self.calls, self.bad_rows, self._named, self._bytes_read = 0, 0, [], 0
        seen: set[str] = set()
        for given, call in enumerate(by_time(self._sized(seen, are_transcripts=False))):
            self._on_given(given, self.calls)
            yield call
        for call, _ in self._sized(seen, are_transcripts=True):
            call.headers = {**call.headers, TRANSCRIPT: call.session}
            yield call

    @property
    def problems(self) -> list[str]:
        """The first bad rows, and how many more there are."""
        more = self.bad_rows - len(self._named)
        return [*self._named, *([f"{more:,} more bad rows are left out."] if more else [])]

    def _sized(self, seen: set[str], *, are_transcripts: bool) -> Iterator[tuple[LoggedCall, int]]:
        for path, kind in self.files.items():
            if kind.is_transcript == are_transcripts:
                for call, size_bytes in self._read(path, kind()):
                    if not call.id or call.id not in seen:
                        seen.add(call.id)
                        self.calls += 1
                        yield call, size_bytes

    def _read(self, path: Path, importer: LogFormat) -> Iterator[tuple[LoggedCall, int]]:
        with closing(RowFile(path)) as file:
            for row in file:
                if calls := self._calls_in(row, importer, path):
                    yield from zip(calls, repeat(row.bytes // len(calls)))
                    self._on_read(self._bytes_read + file.bytes_read)
            yield from ((call, 0) for call in importer.last_calls())
            self._bytes_read += file.bytes_read
            self._on_read(self._bytes_read)

    def _calls_in(self, row: JsonRow, importer: LogFormat, path: Path) -> list[LoggedCall]:
        calls: list[LoggedCall] = []
        try:
            if not isinstance(row.value, dict):
                raise BadRow(row.problem or "it is not a JSON object")
            _refuse_nesting(row.value)
            for number, record in enumerate(importer.records(row.value), 1):
                try:
                    calls += map(_checked, importer.calls(record))
                except MALFORMED as error:
                    self._leave_out(path, row, error, 0 if record is row.value else number)
        except MALFORMED as error:
            self._leave_out(path, row, error)
        return calls

    def _leave_out(self, path: Path, row: JsonRow, error: Exception, record: int = 0) -> None:
        self.bad_rows += 1
        if len(self._named) < _NAMED_ROWS:
            what = f"record {record:,} of the row" if record else "the row"
            self._named.append(f"In {path}, {what} at line {row.line:,} is left out: {_why(error)}.")
