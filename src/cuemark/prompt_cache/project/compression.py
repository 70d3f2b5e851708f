"""A shorter form of a tool's output: what is rare stays, and a note with a handle replaces the rest.

The result depends on the input alone and is never longer. An output that already has a note is left alone.
"""

from __future__ import annotations

import json
from typing import Any

from cuemark.errors import CassetteError
from cuemark.prompt_cache.project.handles import NOTE, Cut, handle_of, with_notes
from cuemark.prompt_cache.project.json_cuts import cuts_in
from cuemark.wire import jsonio
from cuemark.wire.jsonio import as_text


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
