"""Placeholders in place of the providers' keys, for a child in a replay.

Some children get past the proxy. Without a real key, they can neither spend money nor get a live answer.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from cuemark.llm import credential_variables
from cuemark.llm.endpoints import HOSTS, resolve
from cuemark.llm.keys import bad_logins
from cuemark.matching.config.options import Options
from cuemark.secrets.roles import PLACEHOLDER
from cuemark.session.routes import routing
from cuemark.wire.messages import Request

# The variables that hold a provider's base URL start with its name, or with one of these.
_ALSO_CALLED = {"google": ("GEMINI",), "cohere": ("CO",), "huggingface": ("HF",), "bedrock": ("AWS",)}
# Every host of AWS and Google takes the same key as their models.
_OTHER_HOSTS = {
    "bedrock": r"(amazonaws\.com|api\.aws)$",
    "google": r"googleapis\.com$",
    "azure": r"azure\.com$",
    "huggingface": r"(huggingface|hf)\.co$",
    "together": r"together\.(xyz|ai)$",
}
_replaced: dict[str, str] = {}  # this process's own keys, while it has placeholders


def _urls(provider: str, environ: Mapping[str, str], options: Options) -> Iterator[str]:
    yield from (f"https://{host}" for host, name in HOSTS.items() if name == provider)
    yield from (url for url, name in options.providers if name == provider)
    starts = tuple(f"{name}_" for name in (provider.upper(), *_ALSO_CALLED.get(provider, ())))
    yield from (value for name, value in environ.items() if name.startswith(starts) and "://" in value)


def _is_let_through(provider: str, environ: Mapping[str, str], options: Options) -> bool:
    for url in _urls(provider, environ, options):
        with suppress(ValueError):
            endpoint = resolve(url)
            if routing.chosen(endpoint.host, endpoint.port, options) == "pass":
                return True
    others = _OTHER_HOSTS.get(provider, r"(?!)")
    return any(
        glob == "*" or re.search(others, glob) or resolve(_as_url(glob)).provider == provider
        for glob in options.exclude_hosts
    )


def _as_url(glob: str) -> str:
    return "https://" + re.sub(r"[^\w.-]", "x", glob, flags=re.ASCII)


def _is_meant_to_fail(value: str) -> bool:
    """A key such as "invalid-key" is part of what a request is matched by."""
    return bad_logins.HEADER in bad_logins.labelled(Request("GET", "/", {"authorization": value})).headers


def placeholders(environ: Mapping[str, str], options: Options | None) -> dict[str, str]:
    """The changes to `environ` for a child of a cassette that has these options."""
    if not options or not options.is_offline:
        return {}
    found = credential_variables.of_providers(environ)
    changes: dict[str, str] = {}
    for key in sorted(found, key=len, reverse=True):
        if not _is_meant_to_fail(key) and not _is_let_through(found[key], environ, options):
            holders = {name: changes.get(name, value) for name, value in environ.items() if key in value}
            changes |= {name: value.replace(key, PLACEHOLDER) for name, value in holders.items()}
    return changes


def to_hand_over(options: Options | None) -> dict[str, str]:
    """This process's keys, as a fork or a pool's worker is to have them."""
    environ = dict(os.environ)
    found = credential_variables.of_providers(environ)
    own = {name: value for name, value in environ.items() if value in found or value == PLACEHOLDER}
    return own | placeholders(environ, options)


def take_over(given: Mapping[str, str]) -> None:
    """A pool's worker may get its next job from a recording or a live test, and then needs real keys."""
    for name in given.keys() - os.environ.keys():
        if given[name] == PLACEHOLDER:  # the worker is older than the cassette that set it
            os.environ[name] = PLACEHOLDER
    for name, value in dict(os.environ).items():
        if value != PLACEHOLDER and given.get(name) == PLACEHOLDER:
            _replaced[name], os.environ[name] = value, PLACEHOLDER
        elif value == PLACEHOLDER and given.get(name) != PLACEHOLDER:
            del os.environ[name]
            if real := _replaced.pop(name, None) or given.get(name):
                os.environ[name] = real
