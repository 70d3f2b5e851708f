"""clock="recorded" and ttl."""

import asyncio
import datetime as dt
import os
import time
from dataclasses import replace
from datetime import date, datetime

import anthropic
import anyio
import boto3
import openai
import orjson
import provider_shapes as shapes
import pydantic
import pytest
from freezing import freeze_time
from scripted import chat, completion, json_reply, sse_reply
from timed import FRAMES, rewrite, stopwatch

import cuemark
from cuemark import CassetteError, CassetteMiss, faults
from cuemark.matching.config import run as settings

THEN = "2021-03-04T23:30:05.250000-08:00"


@pytest.fixture(autouse=True)
def _answers(server):
    server.respond = lambda request: json_reply(completion(f"answer {len(server.requests)}"))


@pytest.fixture
def aged(send, server, path, record):
    """Leaves a cassette with one undated call, made at a given time."""

    def make(recorded_at=THEN):
        with record():
            send(server.chat_url, chat())
        rewrite(path, lambda recording: replace(recording, recorded_at=recorded_at))

    return make


@pytest.fixture
def zone():
    def take(name):
        patch.setenv("TZ", name)
        time.tzset()

    with pytest.MonkeyPatch.context() as patch:
        yield take
    time.tzset()


def dated(text=""):
    return chat(f"{text} {datetime.now().isoformat()} {time.time()} {date.today()} {time.strftime('%c %z')}")


def test_a_prompt_with_the_time_to_the_microsecond_replays(client, server, record, replay):
    def work():
        return [client.send(server.chat_url, dated(turn)).body for turn in "ab"]

    with record(clock="recorded"):
        live = work()
    server.stop()
    with replay(clock="recorded"):
        assert work() == live


@pytest.mark.parametrize("here", ["UTC0", "JST-9", "<-08>8", "IST-5:30"])
def test_the_test_sees_the_recorders_date_in_any_zone(here, zone, aged, replay):
    aged()
    zone(here)
    own_zone = time.strftime("%z")
    with replay(clock="recorded"):
        assert datetime.now() == dt.datetime.today() == datetime(2021, 3, 4, 23, 30, 5, 250000)
        assert datetime.now().astimezone().isoformat() == THEN
        assert datetime.now(dt.UTC).isoformat() == "2021-03-05T07:30:05.250000+00:00"
        assert date.today() == date(2021, 3, 4)
        assert time.time() == datetime.now().timestamp() == datetime.fromisoformat(THEN).timestamp()
        assert (time.strftime("%d %H"), time.localtime().tm_hour, time.gmtime().tm_hour) == ("04 23", 23, 7)
        assert time.ctime() == time.asctime() == "Thu Mar  4 23:30:05 2021"
        assert time.gmtime(0).tm_year == 1970
    assert (os.environ["TZ"], time.strftime("%z")) == (here, own_zone)
    assert date.today().year > 2021


def test_a_call_added_in_another_year_and_zone_replays(zone, aged, send, server, record, replay):
    aged()
    zone("JST-9")
    with record(clock="recorded", drop_unused=True):  # the call that gave the moment is dropped
        live = send(server.chat_url, dated()).body
    assert "2021-03-04T23:30" in server.requests[-1].body.decode()
    zone("UTC0")
    with replay(clock="recorded"):
        assert send(server.chat_url, dated()).body == live


def test_recording_all_again_moves_to_today(aged, send, server, replay):
    aged()
    year = date.today().year
    with replay(record="all", clock="recorded"):
        assert date.today().year == year
        send(server.chat_url, dated())
    with replay(clock="recorded"):
        assert send(server.chat_url, dated()).status == 200


def test_a_run_that_resumes_a_failed_one_keeps_its_moment(send, server, record, replay):
    def work():
        return [send(server.chat_url, body).body for body in (chat(), dated())]

    with pytest.raises(ZeroDivisionError), record(clock="recorded"):
        send(server.chat_url, chat())
        raise ZeroDivisionError
    with record(clock="recorded"):
        live = work()
    assert len(server.requests) == 2
    with replay(clock="recorded"):
        assert work() == live


def test_with_virtual_time_the_clock_moves_alike_when_recording_and_on_replay(client, server, record, replay):
    def work():
        start = time.time()
        for turn in "abc":
            client.send(server.chat_url, dated(turn) | {"stream": True})
        return time.time() - start

    server.respond = lambda request: sse_reply(FRAMES[0], 0.02, *FRAMES[1:])
    with record(clock="recorded", replay="virtual"):
        moved = work()
    with replay(clock="recorded", replay="virtual"):
        assert work() == moved >= 0.06


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_sleeps_and_stopwatches_still_run(backend, aged, replay):
    aged()
    with stopwatch() as watch, replay(clock="recorded"):
        start = time.perf_counter(), time.monotonic()
        anyio.run(anyio.sleep, 0.05, backend=backend)
        assert 0.05 <= time.perf_counter() - start[0] < 5
        assert 0.05 <= time.monotonic() - start[1] < 5
    assert watch.seconds >= 0.05


def test_a_cassette_may_open_inside_a_running_loop(aged, replay):
    async def main():
        async with asyncio.timeout(5), replay(clock="recorded"):
            await asyncio.sleep(0.01)
            return date.today().year

    aged()
    assert asyncio.run(main()) == 2021


def test_a_clock_captured_before_the_cassette_shows_the_moment(aged, replay):
    captured = datetime.now
    aged()
    with replay(clock="recorded"):
        assert captured().year == 2021


def test_dates_stay_real_dates(aged, server, record):
    aged()
    model = {"type": "model", "id": "m", "display_name": "M", "created_at": "2020-01-02T03:04:05Z"}
    server.reply(json_reply(model))
    with record(clock="recorded"), anthropic.Anthropic(base_url=server.url, api_key="unused") as sdk:
        created_at = sdk.models.retrieve("m").created_at
        event = pydantic.create_model("Event", at=(dt.datetime, ...))(at=datetime.now())
        assert orjson.dumps(datetime.now()) == b'"2021-03-04T23:30:05.250000"'
    assert created_at == datetime(2020, 1, 2, 3, 4, 5, tzinfo=dt.UTC)
    assert type(created_at) is type(event.at) is datetime


def test_a_live_request_is_signed_with_the_real_time(aged, server, record):
    aged()
    server.reply(shapes.converse(False))
    session = boto3.Session("dummy-id", "dummy-secret", region_name="us-east-1")
    with record(clock="recorded") as cassette:
        client = session.client("bedrock-runtime", endpoint_url=server.url)
        client.converse(modelId="m", messages=[{"role": "user", "content": [{"text": str(date.today())}]}])
        client.close()
    signed = datetime.strptime(server.requests[-1].headers["x-amz-date"], "%Y%m%dT%H%M%S%z")
    assert abs(signed.timestamp() - time.time()) < 60
    assert b"2021-03-04" in server.requests[-1].body
    assert cassette.calls[0].response.end_ms > 0


def test_the_tests_own_freeze_and_an_inner_cassette_win(aged, replay, tmp_path):
    aged()
    with replay(clock="recorded"):
        with freeze_time("1999-09-09"):
            assert date.today() == date(1999, 9, 9)
        with cuemark.use_cassette(tmp_path / "new.json", clock="recorded"):
            assert date.today().year > 2021
        assert date.today().year == 2021


def test_a_cassette_inside_a_freeze_wins(aged, replay):
    aged()
    with freeze_time("2099-09-09"):
        with replay(clock="recorded"):
            assert datetime.now() == datetime(2021, 3, 4, 23, 30, 5, 250000)
        assert date.today() == date(2099, 9, 9)


def test_a_store_has_no_moment_to_show(replay):
    with (
        pytest.raises(CassetteError, match='volatile="datetime"'),
        replay(clock="recorded", store=cuemark.MemoryCache()),
    ):
        pass


def test_pytests_own_timings_are_real(pytester):
    pytester.makepyfile("""
        import pytest, time, urllib.request
        from cuemark import faults

        @pytest.mark.cassette(clock="recorded", replay="virtual")
        def test_waits(cassette):
            cassette.inject(faults.rate_limit())
            with pytest.raises(urllib.error.HTTPError) as raised:
                urllib.request.urlopen("http://127.0.0.1:9/v1/chat/completions", b'{"model": "m"}')
            raised.value.close()
            start = time.perf_counter()
            time.sleep(3600)
            assert time.perf_counter() - start >= 3600

        def test_a_fault_that_never_happens(cassette):
            cassette.inject(faults.stall(60))
    """)
    recorder = pytester.inline_run("-p", "no:asyncio")
    reports = recorder.getreports("pytest_runtest_logreport")
    assert all(report.duration < 30 and abs(report.stop - time.time()) < 60 for report in reports)
    [failed] = [report for report in reports if report.failed]
    assert "stall(seconds=60) never happened" in failed.longreprtext


def test_an_expired_recording_is_a_miss_that_says_so(aged, send, server, replay):
    aged()
    with replay(ttl=10**10):
        assert send(server.chat_url, chat()).status == 200
    for options in ({}, {"clock": "recorded"}):
        with pytest.raises(CassetteMiss, match=r"has expired.*ttl is 3600 s"), replay(ttl=3600, **options):
            send(server.chat_url, chat())


def test_missing_records_an_expired_call_again_in_its_place(aged, send, server, path, record, replay):
    aged()
    with record(ttl=3600):
        send(server.chat_url, chat())
    with replay(ttl=3600) as cassette:
        send(server.chat_url, chat())
    assert (cassette.calls[0].text, cuemark.CassetteFile(path).stats.size) == ("answer 2", 1)


def test_an_expired_moment_gives_way_to_today(aged, send, server, record, replay):
    aged()
    with record(ttl=3600, clock="recorded"):
        assert date.today().year > 2021
        send(server.chat_url, dated())
    with replay(ttl=3600, clock="recorded"):
        assert send(server.chat_url, dated()).status == 200


def test_a_recording_of_unknown_age_has_expired(aged, send, server, replay):
    aged(None)
    with pytest.raises(CassetteMiss, match="at an unknown time"), replay(ttl=3600, clock="recorded"):
        send(server.chat_url, chat())


def test_a_freeze_does_not_age_a_recording(send, server, record, replay):
    with record():
        send(server.chat_url, chat())
    with freeze_time("2099-01-01"), replay(ttl=3600):
        assert send(server.chat_url, chat()).status == 200


def test_using_another_tests_older_call_leaves_a_tests_moment_alone(send, server, replay):
    def run(test, *prompts, **options):
        settings.current().test = lambda: test
        with replay(clock="recorded", **options):
            for prompt in prompts:
                send(server.chat_url, dated(prompt) if prompt == "dated" else chat(prompt))

    run("a", "greeting", record="missing")
    run("b", "dated", record="all")
    run("b", "dated", "greeting", record="missing")
    run("b", "dated", "greeting")
    assert len(server.requests) == 2


@pytest.mark.parametrize("failure", ["injected", "live"])
def test_a_retry_leaves_the_dates_of_later_prompts_alone(failure, server, record, replay):
    def work(cassette):
        if failure == "injected":
            cassette.inject(faults.server_error())
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as sdk:  # its back-off is random
            return [sdk.chat.completions.create(**dated(turn)) for turn in "ab"]

    if failure == "live":
        server.reply(json_reply({}, 500, delay=0.01))
    with record(clock="recorded", replay="virtual") as cassette:
        live = work(cassette)
    server.stop()
    with replay(clock="recorded", replay="virtual") as cassette:
        assert work(cassette) == live


def test_workers_that_share_a_fixture_and_a_cassette_record_what_replays(pytester, server):
    pytester.makepyfile(f"""
        import datetime, json, pytest, urllib.request

        pytestmark = pytest.mark.cassette("shared", clock="recorded")

        def ask(text):
            body = json.dumps({{"model": "m", "messages": [{{"role": "user", "content": text}}]}})
            with urllib.request.urlopen("{server.chat_url}", body.encode()) as response:
                return response.read()

        @pytest.fixture(scope="module")
        def plan():
            return ask(f"plan {{datetime.datetime.now()}}")

        @pytest.mark.parametrize("n", range(3))
        def test_dated(n, plan):
            ask("the same for all")
            ask(f"{{n}} {{plan}} {{datetime.datetime.now()}}")
    """)
    pytester.runpytest_subprocess("-p", "no:asyncio", "-n2", "--cassette-record=all").assert_outcomes(
        passed=3
    )
    assert sum(request.json["messages"][0]["content"].startswith("plan") for request in server.requests) == 1
    server.stop()
    pytester.inline_run("-p", "no:asyncio").assertoutcome(passed=3)
    pytester.inline_run("-p", "no:asyncio", "-k", "2").assertoutcome(passed=1)
