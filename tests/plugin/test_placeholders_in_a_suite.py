"""Placeholder credentials for fixtures, for tests that are not recorded, and for a whole run."""

import pytest
from scripted import completion, json_reply

RECORD = "--cassette-record=missing"


@pytest.fixture
def run(pytester, server, monkeypatch):
    """Runs a project that has three keys while it records, and none after."""
    server.respond = lambda request: json_reply(completion("Hi"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(
        app=f"""
        import urllib.request

        def ask(key):
            request = urllib.request.Request("{server.chat_url}", b"{{}}", {{"x-api-key": key}})
            urllib.request.urlopen(request).close()
        """
    )

    def run(*arguments):
        with monkeypatch.context() as patch:
            for name in ("OPENAI", "ANTHROPIC", "GROQ") if RECORD in arguments else ():
                patch.setenv(f"{name}_API_KEY", f"dummy-{name}")
            return pytester.runpytest_subprocess("-p", "cuemark", *arguments)

    return run


def test_a_fixture_that_only_builds_clients_gets_what_the_suite_used(pytester, run):
    pytester.makepyfile(
        test_app="""
        import os, pytest, app

        @pytest.fixture(scope="session")
        def keys(): return os.environ["OPENAI_API_KEY"], os.environ["ANTHROPIC_API_KEY"]

        def test_it(cassette, keys):
            app.ask(keys[0])
            assert cassette.options.record != "none" or "GROQ_API_KEY" not in os.environ
        """
    )
    unrecorded = run()
    unrecorded.assert_outcomes(failed=1)
    unrecorded.stdout.fnmatch_lines(["CassetteMiss*", f"*{RECORD}*"])
    run(RECORD).assert_outcomes(passed=1)
    run().assert_outcomes(passed=1)


def test_a_new_test_is_told_how_to_record(pytester, run):
    source = (
        "import os, app, pytest\n@pytest.mark.cassette\ndef test_it(): app.ask(os.environ['OPENAI_API_KEY'])"
    )
    pytester.makepyfile(test_old=source, test_new=source)
    run("test_new.py").stdout.fnmatch_lines(["*KeyError*", f"*is not recorded*{RECORD}*"])
    run("test_old.py", RECORD).assert_outcomes(passed=1)
    result = run()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*CassetteMiss*"])


def test_a_whole_run_gets_the_keys_that_were_read_at_import(pytester, run):
    pytester.makepyprojecttoml('[tool.cuemark]\nplaceholders = "run"')
    pytester.makeconftest("import os; os.environ['ANTHROPIC_API_KEY']")
    pytester.makepyfile(
        test_app="""
        import os, app

        KEY = os.environ["OPENAI_API_KEY"]

        def test_it(cassette):
            app.ask(KEY)
            assert cassette.options.record != "none" or "GROQ_API_KEY" not in os.environ
        """
    )
    run(RECORD).assert_outcomes(passed=1)
    run().assert_outcomes(passed=1)


def test_a_live_test_keeps_its_google_login_in_a_run_with_placeholders(pytester, run, monkeypatch):
    login = '{"type": "authorized_user", "client_id": "mine", "client_secret": "a", "refresh_token": "b"}'
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(pytester.makefile(".json", login=login)))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "project")
    pytester.makepyprojecttoml('[tool.cuemark]\nplaceholders = "run"')
    pytester.makepyfile(
        """
        import google.auth, pytest

        assert google.auth.default()[0].token == "cuemark-placeholder"

        @pytest.mark.live
        def test_it():
            assert google.auth.default()[0].client_id == "mine"
        """
    )
    run().assert_outcomes(passed=1)
