"""An app that uses `project`, `expand` and the ledger with no test tool. It prints the modules they load."""

import json
import logging
import re
import sys
import tempfile

already_loaded = set(sys.modules)

import cuemark  # noqa: E402


class Failing(logging.Handler):
    """`project` logs its failures and carries on, which would hide an import that is missing."""

    def emit(self, record):
        sys.exit(record.getMessage())


logging.getLogger("cuemark").addHandler(Failing(logging.WARNING))

LOG = "\n".join(f"INFO request {number} was served" for number in range(1000))
ROWS = json.dumps([{"id": number, "state": "served"} for number in range(1000)])
RESULTS = {
    "openai": {"role": "tool", "tool_call_id": "1", "content": LOG},
    "openai-responses": {"type": "function_call_output", "call_id": "1", "output": ROWS},
    "anthropic": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": LOG}]},
    "gemini": {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {"log": LOG}}}]},
    "bedrock-converse": {"role": "user", "content": [{"toolResult": {"content": [{"text": ROWS}]}}]},
}

with tempfile.TemporaryDirectory() as folder, cuemark.CacheMarkLedger(f"{folder}/ledger.db") as ledger:
    for api, result in RESULTS.items():
        assert "cuemark_expand" in json.dumps(cuemark.expand_tool(api))
        sent = json.dumps(cuemark.project([result], ledger=ledger, provider_id=api))
        assert len(sent) < len(LOG) / 10
        assert "500" in cuemark.expand(re.search(r"cuemark:\w+", sent)[0], [result])
        ledger.apply_usage(api, {"input_tokens": 100, "cache_read": 80})
        assert ledger.get_projection_mark(api) == 80

print(*sorted(set(sys.modules) - already_loaded))
