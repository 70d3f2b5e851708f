"""How a client would have reached the network without us: through its own proxy, trusting its own roots."""

from __future__ import annotations

import base64
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import SplitResult, unquote, urlsplit

from cuemark.clients.proxy import authority
from cuemark.wire.messages import host_and_port

if TYPE_CHECKING:
    import asyncio

Streams: TypeAlias = "tuple[asyncio.StreamReader, asyncio.StreamWriter]"
PORTS = {"http": 80, "https": 443}
# Each names a file of certificates to trust. Clients differ in which they read.
ROOT_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",
    "CARGO_HTTP_CAINFO",
)
# These would override a setting in their client's own files, so only those that are set are changed.
OWN_ROOT_VARIABLES = ("PIP_CERT", "npm_config_cafile", "NPM_CONFIG_CAFILE")


@lru_cache(maxsize=16)
def _trusting(roots: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for file in (authority.usual_roots(), *roots):
        context.load_verify_locations(file)
    return context


@cache
def unverified() -> ssl.SSLContext:
    """For a client that was told not to verify."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def login_for(proxy: SplitResult) -> str:
    """The value of `Proxy-Authorization`."""
    login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return f"Basic {base64.b64encode(login).decode()}"


@dataclass(frozen=True, slots=True, repr=False)
class Network:
    http_proxy: str = ""
    https_proxy: str = ""
    no_proxy: str = ""
    roots: tuple[str, ...] = ()  # besides the usual ones
    context: ssl.SSLContext | None = None  # the client's own, in place of those

    @classmethod
    def of(cls, environ: Mapping[str, str], *more_roots: str) -> Network:
        def variable(name: str) -> str:
            return environ.get(f"{name}_proxy") or environ.get(f"{name.upper()}_PROXY", "")

        files = (*(environ.get(name, "") for name in (*ROOT_VARIABLES, *OWN_ROOT_VARIABLES)), *more_roots)
        return cls(
            http_proxy=variable("http") or variable("all"),
            https_proxy=variable("https") or variable("all"),
            no_proxy=variable("no"),
            roots=tuple(dict.fromkeys(map(os.path.abspath, filter(os.path.isfile, files)))),
        )

    def without_logins(self) -> Network:
        http, https = (re.sub(r"[^/]*@", "", url) for url in (self.http_proxy, self.https_proxy))
        return replace(self, http_proxy=http, https_proxy=https)

    def proxy_for(self, host: str, port: int | None, *, tls: bool) -> str | None:
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        proxy = self.https_proxy if tls else self.http_proxy
        if not proxy or proxy_bypass_environment(f"{host}:{port}" if port else host, {"no": self.no_proxy}):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    @property
    def tls_context(self) -> ssl.SSLContext:
        return self.context or _trusting(self.roots)

    async def distrusts(self, host: str, port: int) -> bool:
        """Whether a server is there whose certificate does not verify."""
        try:
            _, writer = await self.open(host, port, tls=True)
        except OSError as error:
            return isinstance(error, ssl.SSLCertVerificationError)
        writer.close()
        return False

    async def open(self, host: str, port: int, *, tls: bool) -> Streams:
        """As `connect`, with the TLS handshake done."""
        reader, writer = await self.connect(host, port, tls=tls)
        if tls:
            await writer.start_tls(self.tls_context, server_hostname=host)
        return reader, writer

    async def open_proxy(self, proxy: SplitResult) -> Streams:
        import asyncio

        if proxy.scheme not in PORTS:
            raise OSError(f"cuemark cannot open a tunnel through a {proxy.scheme} proxy. Use an HTTP proxy.")
        context = self.tls_context if proxy.scheme == "https" else None
        return await asyncio.open_connection(proxy.hostname, proxy.port or PORTS[proxy.scheme], ssl=context)

    async def connect(self, host: str, port: int, *, tls: bool) -> Streams:
        """A TCP connection, on which the caller is to speak TLS if `tls`. Raises `OSError`."""
        import asyncio

        if not (url := self.proxy_for(host, port, tls=tls)):
            # curl and browsers know that these names are this machine's, and the system may not.
            return await asyncio.open_connection("localhost" if host.endswith(".localhost") else host, port)
        reader, writer = await self.open_proxy(proxy := urlsplit(url))
        netloc = host_and_port(host, port)
        head = f"CONNECT {netloc} HTTP/1.1\r\nHost: {netloc}\r\n"
        if proxy.username:
            head += f"Proxy-Authorization: {login_for(proxy)}\r\n"
        writer.write(f"{head}\r\n".encode())
        status = (await reader.readline())[9:12].decode("latin-1")
        while (await reader.readline()).strip():
            pass
        if not status.startswith("2"):
            writer.close()
            raise OSError(f"The proxy at {proxy.hostname} answered {status!r} to CONNECT {netloc}.")
        return reader, writer
