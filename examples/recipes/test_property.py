import pytest
from assistant import ask
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.mark.cassette
@settings(max_examples=3)
@given(ticket=st.integers(1, 9999))
def test_any_ticket_is_answered(ticket):
    assert ask(f"Ticket {ticket}: What is the capital of France?")
