"""What to do about each kind of finding."""

from __future__ import annotations

from cuemark.prompt_cache.findings import FindingKind

_LAST = "in the newest message, and leave it there"
_APPEND = "Send each earlier message again as it was, and add only at the end"
FIXED_FIRST = "Put the text that the calls share first, and what differs after it."
ONE_BLOCK = "Give what the calls share a block and a cache marker of its own, before what differs."
NO_MARKERS = "Take the cache markers off: the calls come too seldom for any lifetime."
LOG_IT_ALL = "Log the whole request, and check again."

FIXES: dict[FindingKind, str] = {
    "clock": f"Put the time {_LAST}.",
    "random-id": f"Leave the id out, or put it {_LAST}.",
    "tool-order": "Sort the tools.",
    "tools": "Offer the same tools on every call, and narrow them with tool_choice.",
    "system": f"Keep the system prompt fixed. Put what varies {_LAST}.",
    "parameter": "Keep the setting fixed for the whole conversation.",
    "key-order": "Keep the order of keys when the history is saved and loaded.",
    "moved-text": "Leave the earlier copies of the text where they were.",
    "sliding-window": "Drop many turns at once, and seldom.",
    "reordered": "Keep the messages in one order.",
    "dropped": f"{_APPEND}, or drop many at once and seldom.",
    "inserted": f"{_APPEND}.",
    "rewrite": f"{_APPEND}. Shorten a tool's result before it is first sent.",
    "reasoning": "Send the model's reasoning back unchanged on every later call.",
    "hand-off": "Give the agents one system prompt and one list of tools, or hand over a summary.",
    "missing-marker": "Put a cache marker on what the calls share, and on a growing history's last block.",
    "lookback": "Add a cache marker between the two.",
    "too-many-markers": "Take the cache markers off the older messages.",
    "ttl-order": "Put the cache markers with the longer lifetime first.",
    "below-minimum": "Put the cache marker after a longer prefix.",
    "uncached-text": "Move the fixed instructions into a developer message at the start of the input.",
    "image": "Send images from the first turn on, or in a call of their own.",
    "unread-write": "Take the cache marker off the text that is sent only once.",
    "cold-start": "Send one call first, and the rest once its answer has begun.",
    "long-lifetime": "Take the ttl off the cache markers.",
    "expired": "Ask for the longer lifetime: a ttl on the cache markers, or OpenAI's prompt_cache_retention.",
    "server-edit": "Let the server edit the history less often.",
    "provider-miss": "Keep a conversation to one route and credential, and at OpenAI to one cache key.",
}
