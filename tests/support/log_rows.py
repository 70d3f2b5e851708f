"""Writing rows as a log, and reading them as its importer does."""

import json

from cuemark.storage.logs.reading import Log, format_of


def written(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def log_of(*paths):
    return Log({path: kind for path in paths if (kind := format_of(path))})


def calls_in(*paths):
    log = log_of(*paths)
    calls = list(log)
    assert log.problems == []
    return calls
