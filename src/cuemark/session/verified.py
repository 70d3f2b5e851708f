"""What `record="verify"` found in a block or a whole run, with each cause told once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from cuemark.session.record.answered import Checked

_SHOWN = 8  # causes of each kind
_LABELS = {
    "drifted": "Drift",
    "unverified": "Could not verify",
    "skipped": "Not checked",
    "unchanged": "Note",
}


def lines(checked: Sequence[Checked]) -> Iterator[str]:
    if not checked:
        return
    counts = Counter(call["result"] for call in checked)
    yield (
        f"verify: {counts['unchanged']} unchanged, {counts['drifted']} drifted, "
        f"{counts['unverified']} could not be verified, {counts['skipped']} not checked"
    )
    yield from causes(checked)


def causes(checked: Sequence[Checked]) -> Iterator[str]:
    for result, label in _LABELS.items():
        places: dict[str, set[str]] = {}
        for call in checked:
            for what in call["what"] if call["result"] == result else ():
                places.setdefault(what, set()).add(call["where"])
        for what in sorted(places, key=lambda what: (-len(places[what]), what))[:_SHOWN]:
            others = f" and {len(places[what]) - 1} more" if len(places[what]) > 1 else ""
            yield f"{label} in {min(places[what])}{others}: {what}"
        if len(places) > _SHOWN:
            yield f"{label}: {len(places) - _SHOWN} more causes"
