"""Plants prompt-cache breaks and harmless edits in real conversations: python benchmarks/breaks [FOLDER...]

A break is caught if the edited call gets a finding of the app's fault that the unedited conversation lacks.
A harmless edit raises an alarm if any call gets one.
"""

import argparse
import json
from collections import Counter, defaultdict
from difflib import unified_diff
from pathlib import Path

import breaking  # noqa: F401 (it registers its edits)
import harmless  # noqa: F401
import reading
from conversations import conversations_in
from edits import EDITS
from trials import Bench

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"


def counts(trials):
    breaks = [trial for trial in trials if trial.edit.causes]
    others = [trial for trial in trials if not trial.edit.causes]
    return {
        "breaks": len(breaks),
        "caught": sum(bool(trial.at_the_edit) for trial in breaks),
        "right_cause": sum(trial.has_right_cause for trial in breaks),
        "harmless": len(others),
        "alarms": sum(bool(trial.findings) for trial in others),
    }


def counts_by(trials, name_of):
    groups = defaultdict(list)
    for trial in trials:
        groups[name_of(trial)].append(trial)
    return {name: counts(group) for name, group in groups.items()}


def summary(bench, trials):
    return {
        "conversations": {api: len(found) for api, found in sorted(bench.by_api.items())},
        "faults_before_any_edit": Counter(kind for found in bench.unedited.values() for _, kind in found),
        "kinds": counts_by(trials, lambda trial: trial.edit.name),
        "apis": counts_by(trials, lambda trial: trial.conversation.api),
        "total": counts(trials),
    }


def share(part, whole):
    return f"{part / whole:.2%}" if whole else ""


def print_summary(found):
    for title, rows in [("Kind", found["kinds"]), ("API", found["apis"]), ("", {"Total": found["total"]})]:
        print(f"{title:32}{'breaks':>8}{'caught':>9}{'right cause':>13}{'harmless':>10}{'alarms':>9}")
        for name, row in rows.items():
            caught, right = share(row["caught"], row["breaks"]), share(row["right_cause"], row["caught"])
            alarms = share(row["alarms"], row["harmless"])
            breaks, others = row["breaks"] or "", row["harmless"] or ""
            print(f"{name:32}{breaks:>8}{caught:>9}{right:>13}{others:>10}{alarms:>9}")
        print()
    for title in ("conversations", "faults_before_any_edit"):
        listed = ", ".join(f"{count} {name}" for name, count in found[title].items())
        print(f"{title.replace('_', ' ').capitalize()}: {listed or 'none'}")


def lines_of(prompt):
    """A line for each block. A long one keeps its two ends."""
    lines = [f"{block.place} {block.text}{' MARKER' * bool(block.marker)}" for block in prompt.blocks()]
    return [line if len(line) < 240 else f"{line[:140]} ...{len(line)}... {line[-80:]}" for line in lines]


def print_failure(trial):
    index = trial.at if trial.edit.causes else trial.findings[0].call
    earlier = index - 1 if trial.edit.causes else trial.findings[0].previous
    recorded = [prompt.origin[1] for prompt in trial.conversation.prompts]
    print(f"\n{trial.conversation.file} ({trial.conversation.api}, from its calls {recorded})")
    print(f"{trial.edit.name} at call {trial.at} should give: {' or '.join(trial.edit.causes) or 'nothing'}")
    before = [] if earlier is None else lines_of(trial.prompts[earlier])
    names = f"call {earlier}", f"call {index}"
    for line in unified_diff(before, lines_of(trial.prompts[index]), *names, lineterm=""):
        print("   ", line)
    for found in trial.findings:
        print(f"  Call {found.call} after {found.previous}: {found.kind} at {found.path}: {found.cause}")
    if not trial.findings:
        print("  No new finding.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[CORPUS], help="folders of YAML cassettes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=25, help="the most trials for each kind and API")
    parser.add_argument("--cache", type=Path, help="keeps the calls; once it exists, no folder is read")
    parser.add_argument("--show", metavar="KIND", choices=[e.name for e in EDITS], help="print its failures")
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")
    options = parser.parse_args()

    conversations = conversations_in(reading.read(options.folders, options.cache))
    if not conversations:
        parser.error("found no conversation of two calls or more")
    bench = Bench(conversations, options.seed)
    trials = bench.run([edit for edit in EDITS if options.show in (None, edit.name)], options.samples)
    if options.show:
        failures = [trial for trial in trials if not trial.passed]
        for trial in failures:
            print_failure(trial)
        print(f"\n{len(failures)} of {len(trials)} failed.")
    elif options.json:
        print(json.dumps(summary(bench, trials), indent=2))
    else:
        print_summary(summary(bench, trials))


if __name__ == "__main__":
    main()
