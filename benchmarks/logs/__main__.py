"""Runs faulty apps and their fixed twins through a toy provider: python benchmarks/logs

Each cause that `cuemark check` finds in one mixed log must be priced within 10% of the difference between
the two bills. The sound apps and the twins must raise nothing.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # for `python -m benchmarks.logs`

from judging import judge
from scenes import APPS
from writing import endless, write


def print_verdict(verdict):
    print(f"{verdict['calls']:,} answered calls, with an input bill of ${verdict['input_usd']:.2f}\n")
    print(f"{'Kind':18}{'fix saves':>10}{'found':>10}{'error':>9}")
    for row in verdict["planted"]:
        error = f"{row['found_usd'] / row['true_usd'] - 1:+.1%}" if row["true_usd"] > 0 else ""
        figures = f"{row['true_usd']:>10.4f}{row['found_usd']:>10.4f}{error:>9}"
        apps = ", ".join(f"{name} {usd:.4f}" for name, usd in row["apps"].items())
        print(f"{' or '.join(row['kinds']):18}{figures}  {'ok   ' if row['is_right'] else 'WRONG'}  {apps}")
    for log, causes in verdict["false_alarms"].items():
        print(f"\nFalse alarms in {log}.jsonl: {len(causes) or 'none'}")
        for cause in causes:
            print(f"  {cause['kind']}, ${cause['usd'] or 0:.4f}: {str(cause['example'])[:300]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--users", type=int, default=20, help="of each app, in a day")
    parser.add_argument("--only", metavar="APP", help="the apps whose names begin so, such as clock-claude")
    parser.add_argument("--keep", metavar="FOLDER", type=Path, help="leave the logs there")
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON")
    parser.add_argument("--write", metavar="FILE", type=Path, help="only write a mixed log, day after day")
    parser.add_argument("--megabytes", type=float, default=20, help="the size of that log")
    options = parser.parse_args()

    apps = [app for app in APPS if app.name.startswith(options.only or "")]
    if not apps:
        parser.error(f"the apps are {', '.join(app.name for app in APPS)}")
    if options.write:
        calls = write(options.write, endless(apps, options.seed, options.users), megabytes=options.megabytes)
        print(f"Wrote {calls:,} calls to {options.write}")
        return 0
    with tempfile.TemporaryDirectory() as temporary:
        (folder := options.keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        verdict = judge(apps, options.seed, options.users, folder)
    if options.json:
        print(json.dumps(verdict, indent=2))
    else:
        print_verdict(verdict)
    return any(verdict["false_alarms"].values()) or not all(row["is_right"] for row in verdict["planted"])


if __name__ == "__main__":
    sys.exit(main())
