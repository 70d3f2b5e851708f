"""Which response headers a recording keeps: all that are not known to be useless or to name the account."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from cuemark.llm import llm_calls
from cuemark.llm.calls import Call
from cuemark.wire import checksums, codings
from cuemark.wire.messages import Request, Response
from cuemark.wire.patterns import lazy

ECHO = "{{request:"  # then the name of a request header, and "}}"

_TRANSPORT = frozenset({"content-length", "transfer-encoding", "connection"})
_ENCODING = frozenset({"content-encoding", codings.GZIP_HEADER})
_FOR_THE_NETWORK = (
    r"server|via|keep-alive|alt-svc|server-timing|cf-(ray|cache-status)|x-amz-id-2|azureml-.*"
    r"|x-(envoy|amz-cf|kong|vercel-(id|cache)|fastly)(-.*)?"
    r"|x-(powered-by|served-by|cache-hits|timer|accel-buffering|openai-proxy-wasm|guploader-uploadid)"
)
_FOR_A_BROWSER = (
    r"(access-control|cross-origin)-.*|(content-security|referrer|permissions|feature)-policy(-report-only)?"
    r"|nel|p3p|report-to|reporting-endpoints|strict-transport-security|timing-allow-origin"
    r"|x-(content-type-options|frame-options|xss-protection|robots-tag)"
)
_OF_THE_ACCOUNT = r"(.*-)?(organi[sz]ation|org|project|workspace|account)(-id)?|x-codex-(plan|credits)-.*"
_NOISE = lazy(f"{_FOR_THE_NETWORK}|{_FOR_A_BROWSER}|{_OF_THE_ACCOUNT}")
# No HTTP cache keeps a model's answer.
_FOR_A_CACHE = frozenset({"date", "age", "expires", "pragma", "cache-control"})
_CDN_COOKIES = ("__cf_bm=", "_cfuvid=", "__cflb=")
# Both sides send these, each with a meaning of its own.
_NEVER_ECHOED = lazy(
    r"(accept|content|if)(-.*)?|host|date|range|(set-)?cookie|cache-control|pragma|connection|user-agent"
    r"|origin|referer|x-amz-checksum-.*"
)
_MIN_ID_LENGTH = 8


def _needs_encoding(call: Call, is_llm: bool) -> bool:
    """An LLM SDK always decodes, so replay spares it the work."""
    request = call.request
    if call.response.end_ms is None:  # imported, from a file whose headers may have been filtered
        return not is_llm and call.response.header("content-encoding") == "gzip"
    return not (is_llm and ("x-stainless-lang" in request.headers or llm_calls.is_from_llm_sdk(request)))


def kept(call: Call, keep: Collection[str]) -> Response:
    """A live call's response with the headers worth storing, which describe its decoded body."""
    response, is_llm = call.response, llm_calls.has_model_content(call.request, call.endpoint)

    def is_kept(name: str, value: str) -> bool:
        if name in _TRANSPORT:  # worked out again on replay
            return name == "content-length" and call.request.method == "HEAD"
        if name in _ENCODING:
            return "content-encoding" in keep or _needs_encoding(call, is_llm)
        if name == "vary" and is_llm:
            return name in keep or bool(codings.of(response) and _needs_encoding(call, is_llm))
        is_noise = _NOISE.fullmatch(name) or (is_llm and name in _FOR_A_CACHE)
        return name in keep or not (is_noise or (name == "set-cookie" and value.startswith(_CDN_COOKIES)))

    headers = [header for header in response.headers if is_kept(*header)]
    if response.chunks and codings.of(response) not in ("", "identity"):
        headers = checksums.refitted(headers, None, response.body)
    return replace(response, headers=headers)


def _with_echo(name: str, value: str, request: Request) -> str:
    if _NEVER_ECHOED.fullmatch(name):
        return value
    if request.headers.get(name) == value:
        return f"{ECHO}{name}}}}}"
    for source, sent in request.headers.items():
        is_id = len(sent) >= _MIN_ID_LENGTH and any(map(str.isdigit, sent))
        if is_id and sent in value and not _NEVER_ECHOED.fullmatch(source):
            return value.replace(sent, f"{ECHO}{source}}}}}")
    return value


def stored(call: Call, keep: Collection[str], scrub: Callable[[Response], Response]) -> Response:
    """A live call's response as it is stored. An echo of a request header becomes a reference to it."""
    live = kept(call, keep)
    headers = [(name, _with_echo(name, value, call.request)) for name, value in live.headers]
    clean = scrub(replace(live, headers=headers))
    if clean.chunks == live.chunks:
        return clean
    return replace(clean, headers=checksums.refitted(clean.headers, live.body, clean.body))
