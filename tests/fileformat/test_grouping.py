"""An index that follows changes equals one that is made afresh."""

from hypothesis import given
from hypothesis import strategies as st

from cuemark.storage.fileformat.grouping import Grouping

LABELS = st.frozensets(st.integers(0, 5), max_size=2)
# Items to add and how often, and the position at which to replace, insert or remove one.
STEPS = st.tuples(st.sampled_from(["add", "replace", "insert", "remove"]), LABELS, st.integers(0, 90))


@given(st.lists(STEPS, max_size=12))
def test_any_changes(steps):
    made = [Grouping.of([], set)]
    for kind, labels, number in steps:
        items = list(made[-1].items)
        if kind == "add":
            items += [[labels] for _ in range(number)]
        else:
            items[number : number + (kind != "insert")] = [] if kind == "remove" else [[labels]]
        follow = made[-1].extended if kind == "add" else made[-1].updated
        made.append(follow(items, lambda at, items=items: items[at][0]))
    for one in made:  # the earlier ones are as they were
        expected = {label: [at for at, [own] in enumerate(one.items) if label in own] for label in range(6)}
        assert dict(one.groups) == {label: found for label, found in expected.items() if found}
