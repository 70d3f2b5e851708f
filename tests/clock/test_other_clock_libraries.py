"""The test's own freezegun, time-machine and mocks, and the packages that keep the real time."""

import datetime as dt
import subprocess
import sys
import time
from contextlib import ExitStack
from unittest import mock

import botocore.compat
import botocore.tokens
import freezegun
import google.auth._helpers
import pytest
import time_machine
from freezing import freeze_time
from timed import STREAMED, record_streams

from cuemark import faults, real_clock

MINUTE = [2, 10, 20, 40, 60]
THEN = dt.datetime(2001, 2, 3, tzinfo=dt.UTC)
START = THEN.timestamp()
BLOCKS = {
    "freezegun": lambda: freeze_time(THEN),
    "time-machine": lambda: time_machine.travel(START, tick=False),
}
each_block = pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)


@pytest.fixture
def minute(send, server, path):
    """Replays a stream that takes a minute."""
    record_streams(server, path, MINUTE)
    return lambda: send(server.chat_url, STREAMED, timeout=30, catch=True)


def run_python(code, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=60, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr


@each_block
@pytest.mark.parametrize("block_first", [True, False], ids=["block-outside", "block-inside"])
def test_skips_and_the_tests_own_moves_add_up(block, block_first, minute, replay):
    with ExitStack() as stack:
        clock = block_first and stack.enter_context(block())
        stack.enter_context(replay(replay="virtual"))
        clock = clock or stack.enter_context(block())
        minute()
        assert time.time() == pytest.approx(START + 60, abs=1e-4)
        (getattr(clock, "shift", None) or clock.tick)(5)
        assert time.time() == pytest.approx(START + 65, abs=1e-4)
        clock.move_to(THEN)
        assert dt.datetime.now(dt.UTC) == THEN


@each_block
def test_a_fault_may_be_injected_inside_a_block_that_ends_first(block, minute, replay):
    with replay() as cassette:
        with block() as clock:
            cassette.inject(faults.rate_limit())
            minute()
            time.sleep(3600)
            assert time.time() == START + 3600
            clock.move_to(THEN)
            assert time.time() == START
        assert time.time() > START + 10**8
    assert abs(time.time() - real_clock.wall()) < 30


@each_block
def test_a_block_may_outlive_the_cassette(block, minute, replay):
    with ExitStack() as stack:
        with replay(replay="virtual"):
            minute()
            stack.enter_context(block())
        assert time.time() == START
    assert not time_machine.escape_hatch.is_travelling()
    assert type(time.time) is type(time.monotonic) is type(len)


@each_block
def test_a_recorded_moment_outlives_the_block_around_it(block, record):
    with ExitStack() as stack:
        stack.enter_context(block())
        with record(clock="recorded"):
            moment = time.time()
            stack.close()
            assert time.time() == pytest.approx(moment, abs=1e-5) != START
            with block():
                assert time.time() == START
            assert time.time() == pytest.approx(moment, abs=1e-5)


@pytest.mark.parametrize("block", ["freezegun.freeze_time('2001-02-03')", "time_machine.travel(1e9)"])
def test_the_real_clock_is_real_if_first_imported_inside_a_block(block, tmp_path):
    code = f"""
import time, freezegun, time_machine
before = time.time()
with {block}:
    import cuemark
    from cuemark import real_clock as real
    with cuemark.use_cassette("c.json", replay="virtual"):
        assert 0 <= real.wall() - before < 60
with cuemark.use_cassette("c.json", clock="recorded"):
    assert time.time() == time.time() > before
"""
    run_python(code, tmp_path)


def test_a_mock_of_the_clock_stays_in_place(tmp_path):
    code = """
import datetime, time, cuemark
from unittest import mock
with mock.patch("time.time", lambda: 5), cuemark.use_cassette("c.json", clock="recorded"):
    assert time.time() == 5
    assert datetime.datetime.now() == datetime.datetime.now()
assert time.time() > 5
"""
    run_python(code, tmp_path)


def test_a_cassette_may_first_open_under_a_mock_of_datetime(tmp_path):
    code = """
import datetime, cuemark
from unittest import mock
with mock.patch("datetime.datetime") as mocked, cuemark.use_cassette("c.json", replay="virtual"):
    assert datetime.datetime is mocked
"""
    run_python(code, tmp_path)


def test_signers_keep_the_real_time_and_real_dates(minute, replay):
    with replay(replay="virtual"):
        minute()
        dates = [
            botocore.compat.get_current_datetime().replace(tzinfo=dt.UTC),
            botocore.tokens._utc_now(),
            google.auth._helpers.utcnow().replace(tzinfo=dt.UTC),
        ]
        assert time.time() - real_clock.wall() > 50
        assert isinstance(THEN, botocore.tokens.datetime)
    assert all(type(date) is dt.datetime and abs(date.timestamp() - time.time()) < 30 for date in dates)


def test_a_signer_first_imported_inside_the_cassette_keeps_the_real_time(tmp_path):
    code = """
import datetime, time, cuemark
with cuemark.use_cassette("c.json", clock="recorded"):
    import botocore.auth, botocore.compat, google.auth._helpers
    stopped = datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
    assert botocore.compat.get_current_datetime() > stopped
    assert google.auth._helpers.utcnow() > stopped
    assert botocore.auth.time.time() > time.time()
assert botocore.compat.datetime is datetime and botocore.auth.time is time
"""
    run_python(code, tmp_path)


def test_every_patch_is_undone_and_a_later_one_stays(minute, replay):
    kinds = [time_machine.travel, type(freezegun.freeze_time(THEN))]
    before = [dict(vars(kind)) for kind in kinds]
    with ExitStack() as stack:
        with replay(replay="virtual"):
            minute()
            finder = sys.meta_path[0]
        assert all(
            vars(kind)[name] is own[name] for kind, own in zip(kinds, before, strict=True) for name in own
        )
        assert finder not in sys.meta_path
        stack.callback(setattr, time_machine.travel, "stop", time_machine.travel.stop)
        with replay(replay="virtual"):
            theirs = time_machine.travel.stop = mock.Mock()
        assert time_machine.travel.stop is theirs


@pytest.mark.parametrize("text", [None, "", "yesterday"])
def test_text_that_is_no_date_gives_no_moment(text):
    assert real_clock.moment(text) is None


def test_a_moment_keeps_its_offset_or_takes_the_local_one():
    assert real_clock.moment("2001-02-03T09:00+09:00").isoformat() == "2001-02-03T09:00:00+09:00"
    assert real_clock.moment("2001-02-03T09:00") == dt.datetime(2001, 2, 3, 9).astimezone()
