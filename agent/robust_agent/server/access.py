"""Who may use the sidecar."""

import base64
import binascii
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from robust_agent.config.addresses import is_loopback


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http" and scope["path"] != "/healthz":
            refusal = self._refusal(scope["method"], Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, method: str, headers: Headers) -> Response | None:
        # Also with a token: a browser repeats a basic-auth password by itself.
        if _comes_from_a_web_page(method, headers):
            return JSONResponse({"error": "requests made by web pages are refused"}, 403)
        if self._token is None:
            if _names_this_machine(headers.get("host", "localhost")):
                return None
            # A page can point its own host name at the loopback address.
            return JSONResponse({"error": "without ROBUST_AGENT_TOKEN, address this port as localhost"}, 403)
        if hmac.compare_digest(_offered_token(headers), self._token):
            return None
        problem = {"error": "send the token as a bearer token, or as the basic-auth password"}
        return JSONResponse(problem, 401, {"WWW-Authenticate": 'Basic realm="robust-agent"'})


def _comes_from_a_web_page(method: str, headers: Headers) -> bool:
    if "origin" in headers:
        return True
    followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not followed_link


def _names_this_machine(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def _offered_token(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip().encode("latin-1")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else b""
    except (binascii.Error, ValueError):
        return b""
