"""Telling the cookies that hold a login from those that are settings, such as `lang=de`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from cuemark.secrets import looks, names
from cuemark.secrets.markers import REDACTED
from cuemark.wire.patterns import lazy

# Set by load balancers, bot managers and analytics. They grant nothing and do not choose the answer.
OF_THE_NETWORK = lazy(
    r"(?i)__cf\w*|_cfuvid|AWS[AE]LB[\w-]*|ARRAffinity\w*|ApplicationGatewayAffinity\w*|GCI?LB|BIGipServer.*"
    r"|SERVERID|SRV(NAME)?|ROUTE(ID)?|INGRESSCOOKIE|NSC_.*|TS01\w+|x-ms-gateway-slice|stsservicecookie"
    r"|(visid_)?incap_.*|nlbi_.*|ak_bmsc|bm_\w+|_abck|datadome|_px\w*|_ga(_\w+)?|_gid|_fbp"
)
_OF_A_LOGIN = lazy(r"(?i)sess|sid|auth|login|remember")


def pairs(header: str) -> Iterator[tuple[str, str]]:
    for cookie in header.split(";"):
        name, _, value = cookie.strip().partition("=")
        yield name, value


def _is_telling(name: str) -> bool:
    return bool(names.kind_of(name) or _OF_A_LOGIN.search(name.rpartition(".")[2]))


def is_secret(name: str, value: str) -> bool:
    return looks.is_mixed(value) or (
        _is_telling(name) and looks.is_distinctive(value) and "%2F%2F" not in value
    )


def _is_setting(name: str, value: str) -> bool:
    return not (_is_telling(name) or looks.is_mixed(value) or REDACTED in value)


def _of_the_app(header: str) -> list[tuple[str, str]]:
    return sorted(pair for pair in pairs(header) if pair[1] and not OF_THE_NETWORK.fullmatch(pair[0]))


@lru_cache(maxsize=256)
def settings(header: str) -> str:
    """The part of a `Cookie` header that is stored and is in the key."""
    return "; ".join(f"{name}={value}" for name, value in _of_the_app(header) if _is_setting(name, value))


def logins(header: str) -> list[str]:
    """The values of the cookies that may hold a login."""
    return [value.strip('"') for name, value in _of_the_app(header) if not _is_setting(name, value)]
