"""Sets the causes that `cuemark check` finds in a log beside what the fixes really save."""

import json
import subprocess
import sys

from scenes import Deployment, as_they_end
from writing import write

TOLERANCE = 0.1


def causes_in(path, deployments):
    if not write(path, as_they_end(deployments)):
        return []
    command = [sys.executable, "-m", "cuemark", "check", "--json", path]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    try:
        return json.loads(done.stdout)["causes"]
    except (ValueError, KeyError):
        sys.exit(f"`cuemark check` gave no causes, and exited with {done.returncode}:\n{done.stderr[-2000:]}")


def _groups(apps):
    """A cause does not name its app, so apps that may get the same kind are priced together."""
    groups = []
    for app in apps:
        related = [group for group in groups if any(set(app.kinds) & set(other.kinds) for other in group)]
        groups = [group for group in groups if group not in related]
        groups.append([*(other for group in related for other in group), app])
    return groups


def _row(apps, saved_usd, causes):
    kinds = sorted({kind for app in apps for kind in app.kinds})
    found = [cause for cause in causes if cause["kind"] in kinds]
    true_usd, found_usd = sum(saved_usd[app] for app in apps), sum(cause["usd"] or 0 for cause in found)
    return {
        "kinds": kinds,
        "apps": {app.name: saved_usd[app] for app in apps},
        "true_usd": true_usd,
        "found_usd": found_usd,
        "is_right": bool(found) and abs(found_usd - true_usd) <= TOLERANCE * true_usd,
    }


def judge(apps, seed, users, folder):
    """The mixed log has all the apps. The sound ones and the twins also get a log each."""
    faulty = [app for app in apps if app.kinds]
    mixed = {app: Deployment(app, seed, users) for app in apps}
    twins = {app: Deployment(app, seed, users, is_fixed=True) for app in faulty}
    sound = [Deployment(app, seed, users) for app in apps if not app.kinds]
    causes = causes_in(folder / "mixed.jsonl", mixed.values())
    in_twins = causes_in(folder / "twins.jsonl", twins.values())
    saved_usd = {
        app: mixed[app].provider.bill.input_usd - twins[app].provider.bill.input_usd for app in faulty
    }
    return {
        "calls": sum(deployment.provider.bill.calls for deployment in mixed.values()),
        "input_usd": sum(deployment.provider.bill.input_usd for deployment in mixed.values()),
        "planted": [_row(group, saved_usd, causes) for group in _groups(faulty)],
        "false_alarms": {
            "mixed": [cause for cause in causes if not any(cause["kind"] in app.kinds for app in faulty)],
            "sound": causes_in(folder / "sound.jsonl", sound),
            "twins": in_twins,
        },
    }
