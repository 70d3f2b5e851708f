"""How well the simulator predicts the cache hits in real recordings.

    python benchmarks/simulator.py [FOLDER ...]

Method. Each cassette under a folder, in any format, is played to an empty simulated cache. The simulator
gets each request, its time and its input count. It learns what a call read only after it has
predicted that. A hit is a read of one token or more, and an answer without a cache count is a miss, since
Gemini and Groq leave out a count of 0. Recall is the share of recorded hits that were predicted, and
precision the share of predicted hits that were recorded.

Three sets of calls are scored, each a part of the one before:

all     Every successful call that has a prompt and an input count.
later   Without a cassette's first call to each model, which can only read what something outside the
        cassette stored. Also without models that give no cache count anywhere in the folder.
inside  Without calls that read more than any earlier call to that model in the cassette sent and
        received, which proves that something else stored it. This test looks at the recorded count, so
        it removes only hits, predicted or not.

The rules were fitted to pydantic-ai's cassettes. Score other projects' to learn how well they carry over.
"""

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from cuemark import CassetteError, load
from cuemark.prompt_cache.judging import Audit
from cuemark.prompt_cache.rules.short_reads import simulate
from cuemark.storage.importers.reading import SUFFIXES

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"


@dataclass(frozen=True)
class Scored:
    provider: str
    model: str
    read: int | None
    predicted: bool
    earlier_tokens: int | None  # the most that an earlier call to this model sent and received


def scored(calls):
    steps, longest = list(Audit(calls, str).steps()), {}
    for step, predicted in zip(steps, simulate(steps), strict=True):
        call, model = calls[step.turn.index], step.turn.prompt.model
        usage, key = call.usage, (call.provider, model)
        if call.response.is_ok and usage.input_tokens is not None:
            yield Scored(call.provider, model, usage.cache_read, bool(predicted.cache_read), longest.get(key))
            longest[key] = max(longest.get(key, 0), usage.input_tokens + (usage.output_tokens or 0))


def sets(rows):
    reporting = {(row.provider, row.model) for row in rows if row.read is not None}
    later = [row for row in rows if row.earlier_tokens is not None and (row.provider, row.model) in reporting]
    inside = [row for row in later if (row.read or 0) <= row.earlier_tokens]
    return {"all": rows, "later": later, "inside": inside}


def line(label, rows):
    counts = Counter((bool(row.read), row.predicted) for row in rows)
    right = counts[True, True]
    shares = [
        f"{right / whole:.0%} ({right} of {whole})" if whole else "None"
        for whole in (right + counts[True, False], right + counts[False, True])
    ]
    return f"| {label} | {len(rows):,} | {' | '.join(shares)} |"


def read(folder):
    rows, files = [], 0
    for path in sorted(path for path in folder.rglob("*") if path.name.endswith(SUFFIXES)):
        try:
            calls = load(path).calls
        except CassetteError:
            continue
        rows += scored(calls)
        files += 1
    return files, rows


def main(folders):
    together = defaultdict(list)
    for folder in folders:
        files, rows = read(folder)
        print(f"\n{folder}: {files:,} cassettes\n\n| Calls | Count | Recall | Precision |\n|---|---|---|---|")
        for name, chosen in sets(rows).items():
            together[name] += chosen
            print(line(name, chosen))
    for name, rows in together.items():
        print(f"\nAll folders, {name} calls\n\n| Provider | Count | Recall | Precision |\n|---|---|---|---|")
        print(line("Any", rows))
        for provider in sorted({row.provider for row in rows if row.read or row.predicted}):
            print(line(provider, [row for row in rows if row.provider == provider]))


if __name__ == "__main__":
    main([Path(given) for given in sys.argv[1:]] or [CORPUS])
