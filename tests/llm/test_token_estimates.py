"""Estimates of the tokens before a byte."""

from hypothesis import given
from hypothesis import strategies as st

from cuemark.llm.conversation.tokens import TokenEstimate

COUNTS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), max_size=6)


@given(COUNTS, COUNTS)
def test_adding_counts_gives_the_estimate_of_them_all_and_leaves_the_earlier_one(first, later):
    earlier = TokenEstimate(first)
    assert vars(earlier.plus(later)) == vars(TokenEstimate(first + later))
    assert vars(earlier) == vars(TokenEstimate(first))
