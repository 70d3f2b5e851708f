import pytest
from test_script import ask


@pytest.mark.cassette
def test_a_recorded_answer():
    assert "Paris" in ask("What is the capital of France?")
