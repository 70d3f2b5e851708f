"""Made-up answers, on replay, to the calls that are never recorded."""

from __future__ import annotations

from cuemark.llm.endpoints import Endpoint
from cuemark.secrets.roles import PLACEHOLDER
from cuemark.session.routes.routing import CallRole
from cuemark.session.routes.side_calls import is_codex_socket, is_protobuf
from cuemark.wire import jsonio
from cuemark.wire.messages import Request, Response

_NEVER = "2200-01-01T00:00:00Z"
_NEVER_S = 7_258_118_400
_AWS = {
    "AccessKeyId": PLACEHOLDER,
    "SecretAccessKey": PLACEHOLDER,
    "SessionToken": PLACEHOLDER,
    "Expiration": _NEVER,
}
_TOKEN = {
    # OAuth
    "access_token": PLACEHOLDER,
    "token_type": "Bearer",
    "expires_in": 3600,
    # Azure managed identities
    "expires_on": str(_NEVER_S),
    "resource": "",
    # Google IAM, AWS SSO
    "accessToken": PLACEHOLDER,
    "expireTime": _NEVER,
    "expiresIn": 3600,
    **_AWS,
    "Token": PLACEHOLDER,  # AWS containers and instances
    "roleCredentials": {name[0].lower() + name[1:]: value for name, value in _AWS.items()}
    | {"expiration": _NEVER_S * 1000},
}


def _ok(content_type: str, body: bytes) -> Response:
    return Response(200, [("content-type", content_type)], [body])


def answer(role: CallRole, request: Request, endpoint: Endpoint) -> Response:
    if role == "download":
        return Response(status=0, ending="unreachable")
    if role == "withheld":
        return Response(426 if is_codex_socket(request) else 404)
    if role == "tracing":
        return _ok("application/x-protobuf", b"") if is_protobuf(request) else _ok("application/json", b"{}")
    action = next((f[7:] for f in request.body.decode("latin-1").split("&") if f.startswith("Action=")), "")
    if action.isalpha():  # AWS STS answers in XML
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in _AWS.items())
        content = f"<Credentials>{fields}</Credentials><Account>{'0' * 12}</Account>"
        result = f"<{action}Result>{content}</{action}Result>"
        return _ok("text/xml", f"<{action}Response>{result}</{action}Response>".encode())
    if endpoint.path.endswith("/.well-known/openid-configuration"):  # MSAL asks this before it gets a token
        base = f"https://{endpoint.host}/{endpoint.path.split('/')[1]}"
        urls = {f"{name}_endpoint": f"{base}/oauth2/v2.0/{name}" for name in ("authorization", "token")}
        return _ok("application/json", jsonio.dump({"issuer": f"{base}/v2.0", **urls}))
    return _ok("application/json", jsonio.dump(_TOKEN))
