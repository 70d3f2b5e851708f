"""Writes calls.jsonl, the log of three customers' visits. A script stands in for the provider."""

from shop_agent import chat

import cuemark

VISITS = {
    "visit-1": {"Where is order 7?": "It left on Monday.", "Can I return it?": "Yes, for 30 days."},
    "visit-2": {"Are you open on Sunday?": "No.", "And on Saturday?": "Until noon."},
    "visit-3": {"Do you sell bells?": "Yes, from $5."},
}

with cuemark.use_cassette("unused.json") as cassette, open("calls.jsonl", "w", encoding="utf-8") as log:
    for session, turns in VISITS.items():
        for question, answer in turns.items():
            if "order 7" in question:
                cassette.reply(tool_calls=[cuemark.ToolCall("order_status", {"order": 7})])
            cassette.reply(answer)
        chat(turns, session, log)
print(f"Wrote {len(cassette.calls)} calls to calls.jsonl.")
