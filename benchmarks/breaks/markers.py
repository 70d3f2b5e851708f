"""Adds cache markers to Claude conversations, and gives their answers the counts that Claude would."""

import json
from itertools import pairwise

from prompts import Anthropic

# About 4,500 tokens, which is over every model's minimum.
MANUAL = "".join(f"Rule {n}: log each request of class {n} before you act on it.\n" for n in range(300))
MOST_MARKERS = 4
REACH_BLOCKS = 20
BYTES_PER_TOKEN = 4


def can_be_added(prompts):
    """Each answer must be one JSON object, whose counts can be rewritten, and within a marker's reach."""
    sizes = [sum(block.place == "part" for block in prompt.blocks()) for prompt in prompts]
    return all(after - before < REACH_BLOCKS for before, after in pairwise(sizes)) and all(
        isinstance(prompt, Anthropic) and "claude" in prompt.model and prompt.source.framing == "whole"
        for prompt in prompts
    )


def with_manual(prompt):
    prompt = prompt.copy()
    prompt.add_system(MANUAL)
    return prompt


def mark_system(prompt, **lifetime):
    prompt.body["system"] = prompt.system_parts()
    prompt.mark(prompt.body["system"], **lifetime)


def mark_message(prompt, index, **lifetime):
    message = prompt.history[index]
    message["content"] = prompt.parts(message)
    prompt.mark(message["content"], **lifetime)


def mark_as_usual(prompt):
    mark_system(prompt)
    mark_message(prompt, -1)


def is_refused(blocks):
    hours = [block.marker.get("ttl") == "1h" for block in blocks if block.marker]
    return len(hours) > MOST_MARKERS or hours != sorted(hours, reverse=True)


def answer_as_claude(prompts):
    """The calls up to the first that is refused. Each writes at its markers, and reads up to its last."""
    stored = set()
    for count, prompt in enumerate(prompts, 1):
        if prompt.source.status != 200:
            continue
        blocks = prompt.blocks()
        if is_refused(blocks):
            error = {"type": "invalid_request_error", "message": "The request is not valid."}
            prompt.source = prompt.source.answered({"type": "error", "error": error}, 400)
            return prompts[:count]
        prefix = size = known = read = marked = 0
        for block in blocks:
            prefix, size = hash((prefix, block.text)), size + len(block.text) // BYTES_PER_TOKEN
            known = size if prefix in stored else known
            if block.marker:
                stored.add(prefix)
                read, marked = known, size
        answer = json.loads("".join(prompt.source.answer).encode("latin-1"))
        usage = prompt.usage(fresh=size - marked, read=read, written=marked - read)
        prompt.source = prompt.source.answered(answer | {"usage": usage})
    return prompts
