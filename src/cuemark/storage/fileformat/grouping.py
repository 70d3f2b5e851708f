"""An index of a list by labels, which follows a small change without labelling every item again.

An index never changes once it is made, so threads and later versions of the list can share it. Items that
were added at the end lie in a small layer over the rest, so that adding one does not copy the whole index.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

Groups = Mapping[Hashable, Sequence[int]]  # for each label, the positions that have it, in order
Labels = Callable[[int], Collection[Hashable]]
_Layer = tuple[list[Collection[Hashable]], dict[Hashable, list[int]]]  # each item's labels, and the groups

_MAX_CHANGES = 64  # an item that comes or goes in the middle moves all after it
_MAX_RECENT = 64


def _positions(labels: Sequence[Collection[Hashable]], start: int) -> dict[Hashable, list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for position, own in enumerate(labels, start):
        for label in own:
            groups.setdefault(label, []).append(position)
    return groups


class Grouping:
    def __init__(self, items: Sequence[object], settled: _Layer, recent: _Layer | None = None) -> None:
        self.items, self._settled, self._recent = items, settled, recent or ([], {})
        groups: Mapping[Hashable, list[int]] = ChainMap(recent[1], settled[1]) if recent else settled[1]
        self.groups: Groups = groups

    @classmethod
    def of(cls, items: Sequence[object], labels_at: Labels) -> Grouping:
        labels = list(map(labels_at, range(len(items))))
        return cls(items, (labels, _positions(labels, 0)))

    def _joined(self) -> _Layer:
        return self._settled[0] + self._recent[0], self._settled[1] | self._recent[1]

    def extended(self, items: Sequence[object], labels_at: Labels) -> Grouping:
        """For a list that starts with the items of this one."""
        new = list(map(labels_at, range(len(self.items), len(items))))
        added = _positions(new, len(self.items))
        grown = {label: [*self.groups.get(label, ()), *positions] for label, positions in added.items()}
        made = Grouping(items, self._settled, (self._recent[0] + new, self._recent[1] | grown))
        return made if len(made._recent[0]) <= _MAX_RECENT else Grouping(items, made._joined())

    def updated(self, items: Sequence[object], labels_at: Labels) -> Grouping:
        """For any other list."""
        old = self.items
        if len(items) < len(old):
            return self.of(items, labels_at)
        changed = [position for position, one in enumerate(old) if one is not items[position]]
        if len(changed) > _MAX_CHANGES:
            return self.of(items, labels_at)
        labels, groups = self._joined()
        for position in changed:
            before, labels[position] = labels[position], labels_at(position)
            for label in {*before} ^ {*labels[position]}:
                groups[label] = sorted({*groups.get(label, ())} ^ {position})
                if not groups[label]:
                    del groups[label]
        made = Grouping(items[: len(old)] if len(items) > len(old) else items, (labels, groups))
        return made.extended(items, labels_at) if len(items) > len(old) else made
