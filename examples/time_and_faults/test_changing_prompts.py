"""Prompts that hold a date or an id."""

import datetime
import sys
import uuid
from pathlib import Path

import pytest
from freezegun import freeze_time
from guide_app import ask, plan_the_day

import cuemark

CASSETTES = Path(__file__).parents[2] / "cassettes/examples/time_and_faults/test_changing_prompts"


@pytest.mark.cassette(volatile=["uuid"])
def test_the_answer_names_this_runs_order():
    order = uuid.uuid4()
    assert str(order) in ask(f'Repeat this exactly: "{order}"', max_tokens=60)


@pytest.mark.cassette(clock="recorded")
def test_a_dated_prompt(cassette):
    plan_the_day()
    assert cassette.calls[0].recorded_at.startswith(datetime.date.today().isoformat())


def test_the_dated_prompt_a_year_later():
    path = CASSETTES / "test_a_dated_prompt.json"
    [recorded] = cuemark.load(path).calls
    a_year_later = datetime.datetime.fromisoformat(recorded.recorded_at) + datetime.timedelta(days=366)
    # Only `datetime` itself needs the freeze, and some SDKs cannot be searched by freezegun.
    with freeze_time(a_year_later, ignore=list(sys.modules)):
        with pytest.raises(cuemark.CassetteMiss), cuemark.use_cassette(path, record="none"):
            plan_the_day()
        with cuemark.use_cassette(path, record="none", clock="recorded"):
            assert plan_the_day() == recorded.text
