"""vcrpy's options and cassette paths as ours."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from cuemark.plugin.files import naming

_LOCALHOST = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
# Suites filter these to keep their files short. Their values, such as "gzip", are no secrets.
PLAIN_HEADER = re.compile(
    r"accept.*|content-.*|connection|date|host|server|transfer-encoding|user-agent|x-stainless-.*"
    r"|anthropic-(version|beta)|openai-(version|beta|processing-ms)"
)
_NOT_HONOURED = {
    "before_save_interaction": "is not run, so no call is saved. To hide a secret, use `redact`",
    "after_load_interaction": "is not run. To replay a failure, use `cassette.inject`",
    "match_on": "is not used. The whole request counts; `volatile` leaves parts out",
    "additional_matchers": "is not used. The whole request counts; `volatile` leaves parts out",
    "allow_playback_repeats": "is not used. Each repeat of a request has its own recorded answer",
    "custom_patches": "is not used. Supported libraries are patched when they are imported",
    "skip_patchers": "is not used. To leave a host out, use `exclude_hosts`",
}
_USUAL_MATCH = {"method", "scheme", "host", "port", "path", "query"}


@dataclass(frozen=True, slots=True)
class Translated:
    options: dict[str, Any]  # as a user would write them, not yet checked
    notes: list[str]  # one for each option that we cannot honour


def _names(filters: Iterable[Any] | None) -> list[str]:
    """A filter is a name, or a name with its replacement."""
    return [one if isinstance(one, str) else one[0] for one in filters or ()]


def _secrets(given: Any) -> list[str]:
    """`filter_sensitive_data` pairs each placeholder with a secret, or with a function that gives one."""
    pairs = given.items() if isinstance(given, Mapping) else given or ()  # a list may repeat a placeholder
    values = (value() if callable(value) else value for _, value in pairs)
    return [str(value) for value in values if value]


def _writes_its_own(given: Mapping[str, Any]) -> bool:
    serializer = given.get("serializers", {}).get(given.get("serializer"))
    modules = (
        one.__name__ if isinstance(one, ModuleType) else getattr(one, "__module__", "")
        for one in (serializer, given.get("persister"))
        if one
    )
    return any(not name.startswith("vcr.") for name in modules)


def translate(given: Mapping[str, Any]) -> Translated:
    """`given` has the keywords of `VCR` and `use_cassette`. It never decides the record mode."""
    options: dict[str, Any] = {}
    redact = {
        "headers": [n for n in _names(given.get("filter_headers")) if not PLAIN_HEADER.fullmatch(n.lower())],
        "fields": _names(given.get("filter_query_parameters"))
        + _names(given.get("filter_post_data_parameters")),
        "values": _secrets(given.get("filter_sensitive_data")),
    }
    if any(redact.values()):
        options["redact"] = {kind: names for kind, names in redact.items() if names}
    ignored = list(given.get("ignore_hosts") or ())
    hosts = [host for host in ignored if isinstance(host, str) and host and "/" not in host]
    if hosts := hosts + list(_LOCALHOST if given.get("ignore_localhost") else ()):
        options["exclude_hosts"] = hosts

    is_usual = {"match_on": set(given.get("match_on") or ()) == _USUAL_MATCH}
    notes = [
        f"vcrpy's {name} {why}."
        for name, why in _NOT_HONOURED.items()
        if given.get(name) and not is_usual.get(name)
    ]
    if any(isinstance(host, re.Pattern) for host in ignored):
        notes.append("A pattern in vcrpy's ignore_hosts is not used. Give `exclude_hosts` a glob.")
    if _writes_its_own(given):
        notes.append("The suite's serializer or persister is not run. If it hides a secret, use `redact`.")
    return Translated(options, notes)


def block_path(root: Path, theirs: str | os.PathLike[str]) -> Path:
    """Our file for the path that a plain `vcr.use_cassette` opens, once vcrpy has transformed it."""
    path = Path(os.path.abspath(theirs))
    inside = Path(os.path.relpath(path, root)) if path.anchor == root.anchor else Path(*path.parts[1:])
    *folders, name = ("_up" if part == ".." else part for part in inside.parts)
    # The ending stays, since `x.yaml`, `x.json` and `x` are three cassettes.
    return root.joinpath(naming.FOLDER, "vcr", *folders, f"{name}.json")
