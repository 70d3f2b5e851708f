"""primp and pyreqwest. A client reads the variables when it is built, which may be before any cassette.

So it gets the CA then, and its proxy with each request.
"""

from __future__ import annotations

import ssl
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from cuemark.clients.native import variables
from cuemark.clients.ownership import ownership
from cuemark.clients.proxy import authority, tokens
from cuemark.clients.proxy.network import login_for, unverified
from cuemark.patching import Patches

_VERBS = ("request", "get", "post", "put", "patch", "delete", "head", "options")

_replaced: dict[str | None, str | None] = {}  # each proxy of ours that primp was given, and the app's own


def _primp_trust(kwargs: dict[str, Any]) -> tuple[str, ssl.SSLContext | None]:
    """Add the CA to a client's arguments. Returns the trust that they had."""
    roots = kwargs.get("ca_cert_file") or ""
    kwargs["ca_cert_file"] = authority.bundle(roots)
    return roots, unverified() if kwargs.get("verify") is False else None


def _primp_client(new: Any, instance: None, args: Any, kwargs: Any) -> Any:
    trust = _primp_trust(kwargs)
    client = new(*args, **kwargs)
    client.cuemark_trust = trust
    return client


def _primp_request(send: Any, client: Any, args: Any, kwargs: Any) -> Any:
    own = _replaced.get(client.proxy, client.proxy)
    if ours := variables.proxy_url(tokens.network_of(own, *getattr(client, "cuemark_trust", ()))):
        _replaced[ours] = own
    if client.proxy != (ours or own):
        client.proxy = ours or own
    return send(*args, **kwargs)


def _primp_once(send: Any, module: None, args: Any, kwargs: Any) -> Any:
    changed = dict(kwargs)
    changed["proxy"] = variables.proxy_url(tokens.network_of(kwargs.get("proxy"), *_primp_trust(changed)))
    return send(*args, **(changed if changed["proxy"] else kwargs))


def install_primp(module: ModuleType, patches: Patches) -> None:
    for name in ("Client", "AsyncClient"):
        patches.wrap(client := patches.subclass(module, name), "__new__", _primp_client)
        for verb in _VERBS:
            patches.wrap(client.__base__, verb, _primp_request)

    for verb in _VERBS:
        patches.wrap(module, verb, _primp_once)


@dataclass
class _ProxyChoice:
    """Gives a pyreqwest client the proxy for a URL. Rust calls it on a thread of its own."""

    context: ssl.SSLContext | None = None
    proxy: str | None = None
    heeds_variables: bool = True

    def __call__(self, url: Any) -> str | None:
        if self.proxy or not self.heeds_variables:
            return self.proxy
        return tokens.network_of().proxy_for(url.host_str, url.port, tls=url.scheme == "https")


# By `id`, since neither takes an attribute or a weak reference.
_builders: dict[int, tuple[object, _ProxyChoice]] = {}
_clients: dict[int, _ProxyChoice] = {}


def _choice_of(builder: object) -> _ProxyChoice:
    return _builders.setdefault(id(builder), (builder, _ProxyChoice()))[1]


def _proxy(set_proxy: Any, builder: Any, args: Any, kwargs: Any) -> Any:
    """The first proxy that takes a URL is used, so ours goes before the app's."""
    choice = _choice_of(builder)
    choice.heeds_variables = False
    if args:
        set_proxy(_as_proxy(choice))
    return set_proxy(*args, **kwargs)


def _as_proxy(choice: _ProxyChoice) -> object:
    return import_module("pyreqwest.proxy").ProxyBuilder.custom(choice)


def _add_root(add: Any, builder: object, args: Any, kwargs: Any) -> Any:
    result, choice = add(*args, **kwargs), _choice_of(builder)
    certificate = bytes(*args, *kwargs.values())
    choice.context = choice.context or ssl.create_default_context()
    choice.context.load_verify_locations(
        cadata=certificate.decode() if b"-----" in certificate else certificate
    )
    return result


def _accept_invalid(accept: Any, builder: object, args: Any, kwargs: Any) -> Any:
    if any((*args, *kwargs.values())):
        _choice_of(builder).context = unverified()
    return accept(*args, **kwargs)


def _build(build: Any, builder: Any, args: Any, kwargs: Any) -> Any:
    _, choice = _builders.pop(id(builder), (None, _ProxyChoice()))
    builder.proxy(_as_proxy(choice))
    builder.add_root_certificate_pem(authority.certificate())
    builder.pool_max_idle_per_host(0)  # a kept connection would go where the last request went
    _builders.pop(id(builder), None)
    client = build(*args, **kwargs)
    _clients[id(client)] = choice
    return client


def _request(start: Any, client: object, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    choice = _clients.get(id(client))
    if not choice and (sessions := ownership.owner().sessions):
        raise sessions[0].miss(
            "A pyreqwest client was built before cuemark was in use, so its calls cannot be recorded or "
            "replayed.\nBuild it inside the cassette."
        )
    request = start(*args, **kwargs)
    if not choice:
        return request
    choice.proxy = variables.proxy_url(network := tokens.network_of(context=choice.context))
    # Threads share the choice, so each request that the proxy will read carries its own token.
    url = str(kwargs.get("url") or args[-1])
    if url.startswith(("http://", "https://")) and (proxy := variables.proxy_url(network, url)):
        return request.header("proxy-authorization", login_for(urlsplit(proxy)))
    return request


def install_pyreqwest(module: ModuleType, patches: Patches) -> None:
    for name in ("add_root_certificate_pem", "add_root_certificate_der"):
        patches.wrap(module.BaseClientBuilder, name, _add_root)
    for name in ("proxy", "no_proxy"):
        patches.wrap(module.BaseClientBuilder, name, _proxy)
    patches.wrap(module.BaseClientBuilder, "danger_accept_invalid_certs", _accept_invalid)
    for builder, client in (
        (module.ClientBuilder, module.Client),
        (module.SyncClientBuilder, module.SyncClient),
    ):
        patches.wrap(builder, "build", _build)
        for verb in vars(client).keys() & _VERBS:
            patches.wrap(client, verb, _request)


def _once(start: Any, module: None, args: Any, kwargs: Any) -> Any:
    if ownership.owner().is_cassette:
        variables.add_trust()
    return start(*args, **kwargs)


def install_pyreqwest_functions(module: ModuleType, patches: Patches) -> None:
    """Each builds a client of its own, from the variables."""
    for name in vars(module).keys() & {f"pyreqwest_{verb}" for verb in _VERBS}:
        patches.wrap(module, name, _once)
