"""What an API calls the things that all APIs have.

A message is read with the words of all APIs together. Gateways put one API's blocks into another's
messages, and `project` is not told whose messages it has.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

from cuemark.llm.conversation.values import Part, Stop

Names = tuple[str, ...]


class Dialect(NamedTuple):
    """Names of fields, unless it says otherwise. An API lists only those that `COMMON` lacks."""

    history: Names = ()  # a request's list of messages

    # A message
    role: Names = ()
    roles: tuple[tuple[str, str], ...] = ()  # the API's word in lower case, and ours
    parts: Names = ()  # a list of parts that has another name than `content`
    text: Names = ()
    text_types: Names = ()  # values of `type` for a text, or for an item that holds only texts
    remarks: Names = ()  # about a message, and no part of what it says
    cache_markers: Names = ()
    payloads: Names = ()  # the user's own JSON, which reaches the model as written
    opaque: Names = ()  # their length says nothing of their tokens, as with media and encrypted reasoning
    read_part: tuple[Callable[[dict[str, Any]], Part | None], ...] = ()  # for what names cannot describe

    # A tool's definition, call and result. The first four wrap one, or a list of them.
    definitions: Names = ()
    definition_lists: Names = ()
    calls: Names = ()
    results: Names = ()
    name: Names = ()
    description: Names = ()
    schema: Names = ()
    call_id: Names = ()
    arguments: Names = ()
    output: Names = ()
    result_types: Names = ()  # values of `type`
    link_types: Names = ()  # values of `type` for a found page, of which only the title and URL can be read
    app_tools: Names = ()  # the `x` of each type `x_call` or `x_use` that the app runs, and not the provider
    image_tools: Names = ()  # and of each whose output is an image

    # Reasoning
    reasoning: Names = ()
    sealed_reasoning: Names = ()
    signatures: Names = ()  # of reasoning, on a part that holds something else
    binding: Names = ()  # dotted paths in a block. With one, the provider refuses a change before the block
    binding_types: Names = ()  # values of `type` that do the same
    reasoning_types: Names = ()  # values of `type`
    reasoning_flags: Names = ()

    # Media
    media: Names = ()
    media_facts: Names = ()
    media_addresses: Names = ()
    image_json: tuple[bytes, ...] = ()  # what the JSON of a block with an image contains
    uncached_json: tuple[bytes, ...] = ()  # and of one with media that `CacheRules.media_uncached` is about

    # A request's settings that decide the shape of its answer, as dotted paths
    output_schema: Names = ()
    answer_count: Names = ()
    answer_form: Names = ()
    tool_choice: Names = ()
    free_choices: tuple[Any, ...] = ()  # the values of a tool choice that leave it to the model

    stop_reason: Names = ()
    stops: tuple[tuple[str, Stop], ...] = ()  # the API's word in lower case, and ours


# The words that several APIs share.
COMMON = Dialect(
    history=("messages", "input"),
    role=("role",),
    text_types=("message", "text"),
    binding=("signature",),
    stop_reason=("finish_reason",),
    text=("text",),
    payloads=("arguments", "input", "parameters", "result", "schema"),
    opaque=("data", "file_data", "signature", "url"),
    name=("name", "tool_name"),
    description=("description",),
    schema=("parameters",),
    call_id=("id",),
    arguments=("arguments", "input"),
    output=("content", "output", "outputs", "result", "results", "tools"),
    app_tools=("function", "tool", ""),
    reasoning=("thinking",),
    media=("image", "audio", "video", "document", "file", "file_data"),
    media_facts=("mime_type", "format", "filename", "name", "file_id", "transcript"),
    media_addresses=("url", "uri"),
    answer_form=("dimensions", "encoding_format"),
    tool_choice=("tool_choice",),
    free_choices=(None, "auto"),
)


def combined(dialects: Iterable[Dialect]) -> Dialect:
    """The words of all `dialects`. Where a block has two names for one thing, the earlier one counts."""
    fields = (list(chain(*words)) for words in zip(*dialects, strict=True))
    return Dialect._make(tuple(w for at, w in enumerate(words) if w not in words[:at]) for words in fields)


def stops(**words: str) -> tuple[tuple[str, Stop], ...]:
    """For `Dialect.stops`, from an API's words for each `Stop`: `stops(end="stop eos", length="length")`."""
    return tuple(
        (word, Stop[name.upper()]) for name, given in words.items() for word in given.lower().split()
    )
