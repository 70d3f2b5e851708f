"""`project` as an application calls it, with a ledger of its own."""

import pytest
from log_agent import ask, read_log

import cuemark


@pytest.mark.cassette
def test_an_app_keeps_its_ledger_in_a_file(tmp_path, prompt_cache):
    path = tmp_path / "marks.db"
    history = [{"role": "user", "content": "Which service is failing?"}]
    with cuemark.CacheMarkLedger(path) as ledger:
        for service in ["auth", "billing", "mail"]:
            tool_call = {
                "id": service,
                "type": "function",
                "function": {"name": "read_log", "arguments": "{}"},
            }
            history.append({"role": "assistant", "content": "", "tool_calls": [tool_call]})
            history.append({"role": "tool", "tool_call_id": service, "content": read_log(service)})

            messages = cuemark.project(history, ledger=ledger, provider_id="local")
            response = ask(messages)
            ledger.apply_usage("local", response.usage)

    assert "ERROR billing timed out" in messages[4]["content"]
    with cuemark.CacheMarkLedger(path) as reopened:
        assert reopened.get_mark("local").mark_tokens == prompt_cache.marks()[-1] > 0
