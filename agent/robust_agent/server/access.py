"""Who may use the sidecar."""

import base64
import binascii
import hmac
import time
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from robust_agent.config.addresses import is_loopback

SIGN_IN = "/sign-in"
_SESSION_SECONDS = 12 * 3600
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="robust-agent"'}


def is_page(path: str) -> bool:
    """Pages are for people. The other routes are for programs, and answer in JSON."""
    return not (f"{path}/".startswith("/v1/") or path in ("/metrics", "/healthz"))


class Token:
    """A browser trades it for a signed cookie, which any agent with the same token accepts."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        # Cookies know no ports, and two sidecars may share a host.
        self._cookie = f"robust-agent-{self._signed('name')[:8]}"

    def matches(self, offered: bytes) -> bool:
        return hmac.compare_digest(offered, self._secret)

    def is_signed_in(self, request: Request) -> bool:
        ends, _, signature = request.cookies.get(self._cookie, "").partition(".")
        return hmac.compare_digest(signature.encode(), self._signed(ends).encode()) and time.time() < int(
            ends
        )

    def sign_in(self, request: Request, response: Response) -> None:
        ends = str(int(time.time()) + _SESSION_SECONDS)
        self._set(request, response, f"{ends}.{self._signed(ends)}", _SESSION_SECONDS)

    def sign_out(self, request: Request, response: Response) -> None:
        self._set(request, response, "", 0)

    def _set(self, request: Request, response: Response, value: str, seconds: int) -> None:
        secure = request.headers.get("origin", "").startswith("https:")
        # With no path, the browser takes the folder of this address, and so keeps to a proxy's prefix.
        response.set_cookie(self._cookie, value, seconds, path=None, secure=secure, httponly=True)

    def _signed(self, text: str) -> str:
        return hmac.new(self._secret, f"session {text}".encode(), "sha256").hexdigest()


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        token: Token | None,
        public_url: Callable[[], str | None],
        refuse: Callable[[Request, Exception], Awaitable[Response]],
    ) -> None:
        self._app = app
        self._token = token
        self._public_url = public_url
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http" and scope["path"] != "/healthz":
            request = Request(scope)
            if refusal := self._refusal(request):
                answer = await self._refuse(request, refusal)
        await answer(scope, receive, send)

    def _refusal(self, request: Request) -> HTTPException | None:
        headers, path, token = request.headers, request.scope["path"], self._token
        # Also with a token: a browser repeats a password or a cookie by itself.
        if _comes_from_a_web_page(request.method, headers):
            if not is_page(path):
                return HTTPException(403, "requests made by web pages are refused")
            if not _comes_from_our_page(headers, self._public_url() or ""):
                cure = "behind a proxy, set `public_url`"
                return HTTPException(403, f"requests made by other sites are refused; {cure}")
        if token is None:
            if _names_this_machine(headers.get("host", "localhost")):
                return None
            # A page can point its own host name at the loopback address.
            return HTTPException(403, "without ROBUST_AGENT_TOKEN, address this port as localhost")
        if token.matches(_offered_token(headers)) or path == SIGN_IN:
            return None
        if (is_page(path) or request.method == "GET") and token.is_signed_in(request):
            return None
        # A challenge covers the form with the browser's own dialog. Kiosks that open `/` depend on it.
        has_form = is_page(path) and path != "/" and "text/html" in headers.get("accept", "")
        problem = "send the token as a bearer token, or as the basic-auth password"
        return HTTPException(401, problem, None if has_form else _CHALLENGE)


def _comes_from_a_web_page(method: str, headers: Headers) -> bool:
    if "origin" in headers:
        return True
    followed_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not followed_link


def _comes_from_our_page(headers: Headers, public_url: str) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers send that header only over TLS and to localhost.
    ours = (
        headers.get("host", ""),
        *headers.get("x-forwarded-host", "").split(","),
        urlsplit(public_url).netloc,
    )
    origin = headers["origin"].lower().partition("://")[2]
    return bool(origin) and origin in (host.strip().lower() for host in ours)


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
