"""Calls to a remote model outside any cassette."""

import pytest
from scripted import completion, json_reply

MARKED = "@pytest.mark.cassette\ndef test_marked(): pass\n"
REFUSED = "*CassetteMiss: A call to a model at 127.1 was made outside any cassette*"


@pytest.fixture
def run(pytester, server, monkeypatch):
    """Runs a file in which `ask` calls our server as 127.1, a spelling that we take for a remote host."""
    server.respond = lambda request: json_reply(completion("a"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\naddopts = -p cuemark")
    pytester.makepyfile(
        app=f"""
        import http.client, urllib.request
        def ask(path="/v1/chat/completions", host="127.1"):
            urllib.request.urlopen(f"http://{{host}}:{server.server_port}{{path}}", b"{{}}").close()
        def swallow():
            try: ask()
            except BaseException: pass
        def by_hand():
            connection = http.client.HTTPConnection("127.1", {server.server_port})
            connection.request("POST", "/v1/responses", b"{{}}")
        """
    )

    def run(source, *arguments):
        pytester.makepyfile(test_app="import pytest\nfrom app import *\n" + source)
        return pytester.runpytest_subprocess(*arguments)

    return run


@pytest.mark.parametrize(
    "source",
    [
        "ask()",
        "swallow()",
        "def test_forgotten(): ask()",
        "def test_forgotten(): swallow()",
        "def test_forgotten(): by_hand()",
        "@pytest.mark.xfail\ndef test_forgotten(): ask()",
        "@pytest.fixture(scope='module')\ndef plan(): ask()\ndef test_forgotten(plan): pass",
    ],
)
def test_it_fails_and_reaches_no_provider(run, server, source, pytester):
    if "def test" not in source:  # pytest has seen no marker yet
        pytester.makepyprojecttoml("[tool]\ncuemark.replay = 'burst'")
    result = run(MARKED + source)
    assert result.ret != 0 and server.requests == []
    result.stdout.fnmatch_lines([REFUSED])


def test_a_file_with_no_marker_is_guarded_if_the_project_has_cassettes(run, server, pytester):
    assert run("@pytest.mark.cassette\ndef test_it(): ask()", "--cassette-record=missing").ret == 0
    run("def test_it(): ask()").stdout.fnmatch_lines([REFUSED])
    pytester.makeconftest("from app import ask\nask()")
    assert run("def test_it(): pass").ret != 0
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("def test_without_cuemark(): ask()", []),
        (MARKED + "@pytest.mark.live\ndef test_it(): ask()", ["--strict-markers"]),
        (MARKED + "def test_it(): ask()", ["--no-cassettes"]),
        (MARKED + "def test_it(): ask()", ["--cassette-record=missing"]),
        (MARKED + "def test_it(): ask('/weather')", []),
        (MARKED + "def test_it(): ask(host='127.0.0.1')", []),
    ],
)
def test_what_is_allowed(run, server, source, arguments):
    assert (run(source, *arguments).ret, len(server.requests)) == (0, 1)


@pytest.mark.parametrize("option", ['unmarked = "live"', 'exclude_hosts = ["127.1"]'])
def test_a_project_can_allow_it(run, server, pytester, option):
    pytester.makepyprojecttoml(f"[tool.cuemark]\n{option}")
    assert (run("ask()\ndef test_it(): ask()").ret, len(server.requests)) == (0, 2)


def test_vcrpy_records_and_replays_as_it_did(run, server):
    source = MARKED + "import vcr\ndef test_it():\n    with vcr.use_cassette('it.yaml'): ask()"
    assert (run(source).ret, run(source).ret, len(server.requests)) == (0, 0, 1)


def test_a_pools_queue_stays_offline_after_a_miss_and_after_the_run(run, server):
    result = run("""
import concurrent.futures, threading, time
pool, jobs, has_closed = concurrent.futures.ThreadPoolExecutor(2), [], threading.Event()
def job(): has_closed.wait(); time.sleep(0.02); ask()
@pytest.mark.cassette
def test_it():
    jobs.extend(map(pool.submit, [ask, *[job] * 99]))
    jobs[0].result()
def test_later(): has_closed.set(); jobs[1].exception()
""")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(["A thread, task or child that was started in *test_it.json called*"])
    assert server.requests == []


def test_an_exit_handler_reaches_no_provider(run, server):
    result = run("import atexit\n@pytest.mark.cassette\ndef test_marked(): atexit.register(ask)")
    result.stderr.fnmatch_lines([REFUSED])
    assert server.requests == []


def test_in_a_suite_from_vcrpy_it_fails_to_connect(run, server, pytester):
    pytester.makepyprojecttoml("[tool.cuemark]\nvcr_marker = true")
    source = """
import socket
def by_socket():
    with socket.create_connection(("127.1", PORT)) as connection:
        head = "POST /v1/responses HTTP/1.1", "Host: 127.1", "Content-Length: 2"
        connection.sendall("\\r\\n".join([*head, "", "{}"]).encode())

@pytest.mark.parametrize("call", [ask, by_socket])
def test_expecting_it(call):
    with pytest.raises(OSError, match="outside any cassette"):
        call()
"""
    run(source.replace("PORT", str(server.server_port))).assert_outcomes(passed=2)
    assert server.requests == []


def test_the_guard_stays_on_when_the_socket_class_is_replaced(run, server, pytester):
    pytester.makepyprojecttoml("[tool.cuemark]")
    pytester.makeconftest("import socket\nsocket.socket = type('Proxied', (socket.socket,), {})")
    run("def test_forgotten(): ask()").stdout.fnmatch_lines([REFUSED])
    assert server.requests == []


def test_a_comment_that_names_us_is_no_setting(run, server, pytester):
    pytester.makepyprojecttoml("# [tool.cuemark]")
    assert (run("def test_it(): ask()  # no pytest.mark.cassette yet").ret, len(server.requests)) == (0, 1)


def test_the_guard_stays_on_under_gevent(run, server, pytester):
    pytest.importorskip("gevent")
    pytester.makepyprojecttoml("[tool.cuemark]")
    pytester.makeconftest("from gevent import monkey\nmonkey.patch_all()")
    result = run("import gevent\ndef test_it(): ask()\ndef test_greenlet(): gevent.spawn(swallow).join()")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines([REFUSED, REFUSED])
    assert server.requests == []
