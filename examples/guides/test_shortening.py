import cuemark


def test_a_long_log_is_shortened():
    lines = [f"INFO request {number} was served" for number in range(1000)]
    lines[500] = "ERROR the invoice lock timed out"
    history = [{"role": "tool", "tool_call_id": "call_1", "content": "\n".join(lines)}]

    with cuemark.CacheMarkLedger() as ledger:
        [message] = cuemark.project(history, ledger=ledger, provider_id="openai")

    assert "ERROR the invoice lock timed out" in message["content"]
    assert len(message["content"]) < len(history[0]["content"]) / 10
