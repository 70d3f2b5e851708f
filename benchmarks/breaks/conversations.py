"""Finds the sound conversations among recorded calls: those in which each request extends the one before."""

import json
from dataclasses import dataclass

import markers
from prompts import Prompt, prompt_of

# With these the body is not the whole prompt, or its order and boundaries follow rules not modelled here.
UNSUPPORTED = (
    *("previous_response_id", "conversation", "prompt", "thread", "container", "cachedContent"),
    *("context_management", "prompt_cache_options", "system_instruction"),
)
UNSUPPORTED_WITHIN = ('"defer_loading"', '"prompt_cache_breakpoint"', '"compaction"')
LARGEST_BYTES = 100_000  # larger requests hold media, and only make a run slow
FOLLOW_UP = "Thank you. What would you check next, and why?"


@dataclass(frozen=True)
class Conversation:
    file: str
    prompts: list[Prompt]
    adds_markers: bool = False  # whether cache markers are put on its requests after each edit

    @property
    def api(self):
        return self.prompts[0].api + "+markers" * self.adds_markers

    @property
    def has_own_markers(self):
        return any(block.marker for prompt in self.prompts for block in prompt.blocks())


def is_supported(prompt):
    text = json.dumps(prompt.source.body)
    return (
        len(text) < LARGEST_BYTES
        and not any(prompt.body.get(field) for field in UNSUPPORTED)
        and not any(word in text for word in UNSUPPORTED_WITHIN)
        and isinstance(prompt.body.get("tools") or [], list)
        and bool(prompt.history)
        and prompt.is_question(prompt.history[0])
        and not prompt.is_answer(prompt.history[-1])
    )


def starts_with(blocks, prefix):
    return [block.text for block in blocks[: len(prefix)]] == [block.text for block in prefix]


def extends(prompt, earlier):
    """Whether it repeats all of `earlier`, and adds one answer and what came back."""
    return (
        prompt.url == earlier.url
        and len(prompt.runs()) == len(earlier.runs()) + 2
        and len(prompt.runs()[-3]) == len(earlier.runs()[-1])
        and starts_with(prompt.blocks(), earlier.blocks())
    )


def loses_prefix(prompt, earlier):
    """Whether it changes what `earlier` stored: all up to its last marker, or everything if it has none."""
    blocks = earlier.blocks()
    stored = max((n + 1 for n, block in enumerate(blocks) if block.marker), default=len(blocks))
    return not starts_with(prompt.blocks(), blocks[:stored])


def chains(file, exchanges):
    found = []
    for index, exchange in enumerate(exchanges):
        prompt = prompt_of(exchange, (file, index))
        if prompt and is_supported(prompt):
            chain = next((chain for chain in reversed(found) if extends(prompt, chain[-1])), None)
            if chain:
                chain.append(prompt)
            else:
                found.append([prompt])
    return [chain for chain in found if len(chain) > 1]


def follow_up(last):
    """One more call. Most recordings have two, which leaves no old answer or tool result to edit."""
    call = last.exchange().call()
    if call.tool_calls or not call.text:
        return []
    prompt = last.copy()
    prompt.origin = (*last.origin, "follow-up")
    prompt.history += [prompt.message(prompt.assistant_role, call.text), prompt.message("user", FOLLOW_UP)]
    prompt.say("I would check the figures against a second source, since one source can be out of date.")
    return [prompt]


def conversations_in(files):
    """Each Claude conversation without markers comes twice: as recorded, and with markers."""
    found = []
    for file, exchanges in files.items():
        for chain in chains(file, exchanges):
            if Conversation(file, chain).has_own_markers:
                found.append(Conversation(file, chain))
                continue
            chain += follow_up(chain[-1])
            found.append(Conversation(file, chain))
            if markers.can_be_added(chain):
                found.append(Conversation(file, list(map(markers.with_manual, chain)), adds_markers=True))
    return found
