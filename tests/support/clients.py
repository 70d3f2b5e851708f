"""Every supported HTTP library behind one blocking call, so that one suite can run over them all."""

import asyncio
import http.client
import json
import urllib.error
import urllib.request
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from urllib.parse import urlsplit

import aiohttp
import botocore.awsrequest
import botocore.exceptions
import botocore.httpsession
import httpx
import httpx2
import requests
import trio
import urllib3


@dataclass
class Result:
    status: int = 0
    headers: dict = field(default_factory=dict)
    chunks: list = field(default_factory=list)
    times: list = field(default_factory=list)  # seconds from the request to each chunk
    error: Exception | None = None
    start: float = 0

    @property
    def body(self):
        return b"".join(self.chunks)

    def head(self, status, headers):
        self.status, self.headers = status, {name.lower(): value for name, value in headers.items()}


@dataclass
class Job:
    method: str
    url: str
    body: object
    headers: dict
    timeout: float
    limit: int | None  # leave after this many chunks
    on_chunk: object
    result: Result

    def begin(self):
        self.result.start = perf_counter()

    def take(self, chunk):
        """Returns whether to leave."""
        self.result.chunks.append(chunk)
        self.result.times.append(perf_counter() - self.result.start)
        self.on_chunk(chunk)
        return len(self.result.chunks) == self.limit

    def read(self, status, headers, chunks):
        self.result.head(status, headers)
        any(map(self.take, chunks))


def _httpx(module, job):
    with module.Client(timeout=job.timeout, follow_redirects=True) as client:
        job.begin()
        with client.stream(job.method, job.url, content=job.body, headers=job.headers) as response:
            job.read(response.status_code, response.headers, response.iter_bytes())


async def _httpx_async(module, job):
    async with module.AsyncClient(timeout=job.timeout, follow_redirects=True) as client:
        job.begin()
        async with client.stream(job.method, job.url, content=job.body, headers=job.headers) as response:
            job.result.head(response.status_code, response.headers)
            async for chunk in response.aiter_bytes():
                if job.take(chunk):
                    break


async def _aiohttp(job):
    timeout = aiohttp.ClientTimeout(sock_connect=job.timeout, sock_read=job.timeout)
    async with aiohttp.ClientSession(timeout=timeout) as session:
        job.begin()
        async with session.request(job.method, job.url, data=job.body, headers=job.headers) as response:
            job.result.head(response.status, response.headers)
            async for chunk in response.content.iter_any():
                if job.take(chunk):
                    break


def _requests(job):
    job.begin()
    with (
        requests.Session() as session,
        session.request(
            job.method, job.url, data=job.body, headers=job.headers, timeout=job.timeout, stream=True
        ) as response,
    ):
        job.read(response.status_code, response.headers, response.iter_content(None))


def _urllib3(job):
    retries = urllib3.Retry(connect=False, read=False, other=0, redirect=3, respect_retry_after_header=False)
    with urllib3.PoolManager(timeout=job.timeout, retries=retries) as pool:
        job.begin()
        with pool.request(
            job.method, job.url, body=job.body, headers=job.headers, preload_content=False
        ) as response:
            job.read(response.status, response.headers, response.stream())


def _botocore(job):
    session = botocore.httpsession.URLLib3Session(timeout=job.timeout)
    request = botocore.awsrequest.AWSRequest(job.method, job.url, job.headers, job.body, stream_output=True)
    job.begin()
    try:
        response = session.send(request.prepare())
        with response.raw as raw:
            job.read(response.status_code, response.headers, raw.stream(decode_content=True))
    finally:
        session.close()


def _urllib(job):
    request = urllib.request.Request(job.url, job.body, job.headers, method=job.method)
    job.begin()
    try:
        response = urllib.request.urlopen(request, timeout=job.timeout)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        job.read(response.status, response.headers, iter(response.read1, b""))


def _http_client(job):
    parts = urlsplit(job.url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with closing(kind(parts.netloc, timeout=job.timeout)) as connection:
        job.begin()
        connection.request(job.method, job.url.partition(parts.netloc)[2], job.body, job.headers)
        with connection.getresponse() as response:
            job.read(response.status, response.headers, iter(response.read1, b""))


@dataclass
class Client:
    name: str
    run: object
    dropped: type | tuple  # the library's own errors
    timeout: type | tuple

    def send(
        self, url, body=None, *, method=None, headers=None, timeout=5, limit=None, on_chunk=len, catch=False
    ):
        """With `catch`, an error ends up in the result, beside the chunks that came before it."""
        headers = dict(headers or {})
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), {"content-type": "application/json", **headers}
        job = Job(
            method or ("GET" if body is None else "POST"),
            url,
            body,
            headers,
            timeout,
            limit,
            on_chunk,
            Result(),
        )
        try:
            self.run(job)
        except Exception as error:
            if not catch:
                raise
            job.result.error = error
        return job.result


def _on_asyncio(function):
    return lambda job: asyncio.run(function(job))


def _on_trio(function):
    return lambda job: trio.run(function, job)


# aiohttp 3.10 gave a timeout while reading a class of its own.
_AIOHTTP_TIMEOUT = getattr(aiohttp, "SocketTimeoutError", aiohttp.ServerTimeoutError)

CLIENTS = [
    *(
        Client(module.__name__ + suffix, run, module.RemoteProtocolError, module.ReadTimeout)
        for module in (httpx, httpx2)
        for suffix, run in (
            ("", partial(_httpx, module)),
            ("-asyncio", _on_asyncio(partial(_httpx_async, module))),
            ("-trio", _on_trio(partial(_httpx_async, module))),
        )
    ),
    Client("aiohttp", _on_asyncio(_aiohttp), aiohttp.ClientPayloadError, _AIOHTTP_TIMEOUT),
    Client(
        "requests",
        _requests,
        requests.exceptions.ChunkedEncodingError,
        (requests.ReadTimeout, requests.ConnectionError),
    ),
    Client("urllib3", _urllib3, urllib3.exceptions.ProtocolError, urllib3.exceptions.ReadTimeoutError),
    Client(
        "botocore",
        _botocore,
        urllib3.exceptions.ProtocolError,
        (botocore.exceptions.ReadTimeoutError, urllib3.exceptions.ReadTimeoutError),
    ),
    Client("urllib", _urllib, http.client.IncompleteRead, TimeoutError),
    Client("http.client", _http_client, http.client.IncompleteRead, TimeoutError),
]
BY_NAME = {client.name: client for client in CLIENTS}
