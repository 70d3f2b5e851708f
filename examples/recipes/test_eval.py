import pytest
from assistant import ask


@pytest.mark.parametrize("country, city", [("France", "Paris"), ("Italy", "Rome")])
def test_a_capital(cassette, record_property, country, city):
    answer = ask(f"What is the capital of {country}?")
    assert city in answer
    with cassette.aside():
        record_property("is_polite", ask(f"Is this polite? Say yes or no.\n{answer}"))
    cassette.assert_budget(calls=1, input_tokens=100)
