"""A shorter form of a tool's output: what is rare stays, and a note with a handle replaces the rest.

The result depends on the input alone and is never longer. An output that already has a note is left alone.
`expand` gets back what was cut, for the tool with which a model asks for it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cuemark.compress.cuts import cuts_in
from cuemark.compress.handles import ID_DIGITS, NOTE, Cut, handle_of, with_notes
from cuemark.compress.prefix_hashes import as_data
from cuemark.errors import CassetteError
from cuemark.llm.apis.registry import APIS, DIALECT, api_named, sampled_names
from cuemark.llm.conversation.layout import Steps
from cuemark.wire import jsonio
from cuemark.wire.jsonio import as_text, dig

_TOOL_NAME = "cuemark_expand"
_DESCRIPTION = (
    "Returns the text that was left out of a tool's output, where a note such as "
    "[cuemark:<id> 40 lines left out] stands in its place."
)
_HANDLE = re.compile(rf"cuemark\W{{1,3}}([0-9a-f]{{{ID_DIGITS}}})(?![0-9a-z])", re.I)
_BARE_ID = re.compile(rf"\b([0-9a-f]{{{ID_DIGITS}}})\b", re.I)
_SHORT_ARGUMENTS = 100


def removed_from(output: Any) -> dict[Cut, str]:
    """Each cut in `output`, which is text or JSON data, and the text that it removes."""
    try:
        text = as_text(output)
        cuts = [] if NOTE.search(text) else list(cuts_in(text))
    except (RecursionError, CassetteError):  # JSON that is nested too deeply
        return {}
    removed = {}
    for cut in cuts:
        part = text[cut.start : cut.end]
        if len(part) > len(cut.note(handle_of(""))):
            # Data has no escapes of its own: they come from writing it as JSON.
            removed[cut] = json.loads(f'"{part}"') if cut.in_string and not isinstance(output, str) else part
    return removed


def compress(output: Any) -> Any:
    """A shorter form of `output`, which is text or JSON data; or `output` itself."""
    removed = removed_from(output)
    if not removed:
        return output
    short = with_notes(as_text(output), ((cut, handle_of(part)) for cut, part in removed.items()))
    return short if isinstance(output, str) else jsonio.parse(short.encode())


def expand_tool(api: str) -> dict[str, Any]:
    """The definition of the tool `cuemark_expand`, as an item for the request's list of tools."""
    handle = {"type": "string", "description": "The note's handle: cuemark:<id>"}
    schema = {"type": "object", "properties": {"handle": handle}, "required": ["handle"]}
    if found := api_named(str(api).lower().replace("_", "-")):
        return found.write_tool(_TOOL_NAME, _DESCRIPTION, schema)
    raise ValueError(f"api must be one of {sampled_names()} or a provider's name, not {api!r}.")


def expand(handle: str, history: Iterable[Any]) -> str:
    """The text that `handle` stands for. `history` is the app's own messages, not what `project` returned.

    Raises `LookupError` if no output in `history` has that text.
    """
    if isinstance(history, str | bytes | Mapping):
        raise TypeError(f"history must be a list of messages, not {type(history).__name__}.")
    found = _HANDLE.search(str(handle)) or _BARE_ID.search(str(handle))
    if not found:
        raise LookupError(f"{handle!r} is not a handle. A handle is cuemark: and {ID_DIGITS} hex digits.")
    wanted = f"cuemark:{found[1].lower()}"
    advice = "Copy the handle exactly from its note."
    for output in _outputs_from_the_last(history):
        for text in removed_from(output).values():
            if handle_of(text) == wanted:
                return text
        if any(wanted in note for note in NOTE.findall(as_text(output))):
            advice = "This history is already compressed: pass the one that was given to project()."
    raise LookupError(f"No tool output in the history has the text of {wanted}. {advice}")


def _outputs_from_the_last(history: Iterable[Any]) -> Iterator[Any]:
    for message in map(as_data, reversed(list(history))):
        if isinstance(message, dict):
            paths = dict.fromkeys(path for api in APIS for path in api.tool_outputs(message))
            yield from (dig(message, *path) for path in paths)


def _call_id(part: Any) -> str | None:
    return next((str(part[name]) for name in DIALECT.call_id if dig(part, name)), None)


def expand_calls(message: Any) -> frozenset[str]:
    """The ids of the calls in a model's message that ask for a handle; the tool's name if there is no id.

    An app may have renamed the tool, so a call with little but a handle as its arguments counts too.
    """
    if isinstance(message, list):
        return frozenset().union(*map(expand_calls, message))
    if not isinstance(message, dict):
        return frozenset()
    call = message["function"] if isinstance(message.get("function"), dict) else message
    arguments = next((as_text(call[name]) for name in DIALECT.arguments if name in call), None)
    if arguments is None or "name" not in call:
        return expand_calls(list(message.values()))
    asks = call["name"] == _TOOL_NAME or (len(arguments) <= _SHORT_ARGUMENTS and _HANDLE.search(arguments))
    return frozenset([_call_id(message) or str(call["name"])] if asks else [])


def answers(calls: frozenset[str], message: Any, path: Steps) -> bool:
    """Whether the output at `path` is the result of one of `calls`. One that names no call may be."""
    around = [dig(message, *path[:depth]) for depth in range(len(path))]
    names = [dig(part, name) for part in around for name in (*DIALECT.call_id, *DIALECT.name)]
    return not any(names) or any(str(name) in calls for name in names)
