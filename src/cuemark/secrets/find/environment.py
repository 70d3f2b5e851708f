"""The credentials that an environment variable holds."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from cuemark.secrets import looks, names, roles
from cuemark.secrets.find.bodies import BodyScanner
from cuemark.secrets.roles import Secret
from cuemark.wire import jsonio

_HOOK = re.compile(r"(?i)hook|dsn|rpc")
_SETTINGS = BodyScanner((), llm=False, is_sent=False)


def _in_url(name: str, url: str) -> Iterator[str]:
    yield from roles.scrub_url(url, llm=False)[1]
    if _HOOK.search(name) or _HOOK.search(url) or names.kind_of(name):  # such a URL is itself the credential
        yield from filter(looks.is_random, url.partition("?")[0].split("/")[3:])


def _parts(name: str, value: str) -> Iterator[str]:
    """The credentials inside a list of keys or headers, a URL, a JSON document or a connection string."""
    if name.upper().endswith("_HEADERS"):
        for line in re.split(r"[\n,]", value):
            header, content = (*re.split("[:=]", line, maxsplit=1), "")[:2]
            if names.kind_of(header) or looks.is_mixed(looks.without_scheme(content.strip())):
                yield content.strip()
    elif value.startswith("{"):
        document = jsonio.parse(value.encode(errors="replace"))
        yield from (one.value for one in _SETTINGS.strings(document) if one.role)
    elif url := re.match(r"(?:jdbc:)?([\w+.-]+://\S+)", value):
        yield from _in_url(name, url[1])
    elif names.kind_of(name) in ("credential", "token") or name.upper().endswith("_KEYS"):
        items = re.findall(r"""[^\s,;"'\[\]]+""", value)
        if len(items) > 1 and "-----" not in value:
            yield from filter(looks.is_random, items)
    if ";" in value:
        yield from (secret.value for _, _, secret in _SETTINGS.in_text(value))


@lru_cache(maxsize=4096)
def credentials(name: str, value: str) -> tuple[Secret, ...]:
    """The credentials in one variable. Under a vague name such as `S3_KEY`, the value must look random."""
    if name == "PYTEST_CURRENT_TEST":  # a test's parameters are its data
        return ()
    value = value.strip()
    found = [Secret(name, part, "slot") for part in _parts(name, value) if part]
    kind = names.kind_of(name)
    if kind and value and not re.match(r"[/~.]\S*/|[A-Z]:\\|[\w+.-]+://", value) and name.upper() != "PWD":
        is_token = name.upper().endswith("TOKEN") and (
            re.search(r"\d", value) or not looks.is_distinctive(value)
        )
        is_sure = is_token or kind in ("password", "credential", "signature")
        if is_sure or (kind != "id" and looks.is_random(value)):
            found.append(Secret(name, value, "doubtful" if kind == "key" else "slot"))
    elif kind in ("password", "credential") and looks.is_strong(value) and not re.search(r"[.\\]", value):
        found += [Secret(name, value, "slot")] if "PWD" not in name.upper() else []  # base64 may start with /
    if name.upper().replace("_", "").endswith("APPID") and looks.is_random(value):
        found.append(Secret(name, value, "doubtful"))
    return tuple(found)


_last: tuple[object, Mapping[str, str]] = None, {}


def variables() -> Mapping[str, str]:
    """A copy of `os.environ`, which is the same object until a variable changes.

    Reading them all for each call would cost more than scrubbing it. Only the private `_data` tells of a
    change sooner. Tested with Python 3.11 to 3.15.
    """
    global _last
    if (data := getattr(os.environ, "_data", None)) is None:  # a test has put a dict in its place
        return dict(os.environ.items())
    if data != _last[0]:
        _last = data.copy(), dict(os.environ.items())
    return _last[1]


def with_credentials(environ: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(pair for pair in environ.items() if credentials(*pair))
