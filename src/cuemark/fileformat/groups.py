"""An index of a list by labels, which follows a small change without labelling every item again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

Groups = Mapping[Hashable, Sequence[int]]  # for each label, the positions that have it, in order
Labels = Callable[[int], Collection[Hashable]]

_MAX_CHANGES = 64  # an item that comes or goes in the middle moves all after it


@dataclass(slots=True)
class Grouping:
    """It never changes once it is made, so threads and later versions of the list can share it."""

    items: Sequence[object]
    labels: list[Collection[Hashable]]
    groups: dict[Hashable, list[int]]

    @classmethod
    def of(cls, items: Sequence[object], labels_at: Labels) -> Grouping:
        made = cls(items, list(map(labels_at, range(len(items)))), {})
        for position, labels in enumerate(made.labels):
            for label in labels:
                made.groups.setdefault(label, []).append(position)
        return made

    def updated(self, items: Sequence[object], labels_at: Labels) -> Grouping:
        old = self.items
        if len(items) < len(old):
            return self.of(items, labels_at)
        changed = [] if items[: len(old)] == old else [i for i, one in enumerate(old) if one is not items[i]]
        changed += range(len(old), len(items))
        if len(changed) > _MAX_CHANGES:
            return self.of(items, labels_at)
        labels, groups = self.labels + [()] * (len(items) - len(old)), self.groups.copy()
        for position in changed:
            before, labels[position] = labels[position], labels_at(position)
            for label in {*before} ^ {*labels[position]}:
                groups[label] = sorted({*groups.get(label, ())} ^ {position})
                if not groups[label]:
                    del groups[label]
        return Grouping(items, labels, groups)
