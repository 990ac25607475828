"""The transport to a sidecar. It uses http.client, which follows no redirect and knows of no proxy."""

import http.client
import ssl
from contextlib import closing, suppress
from urllib.parse import SplitResult, quote, urlsplit

import msgspec

from robust_collectors.notices import Notices
from robust_collectors.transport import Refused, TooLarge
from robust_collectors.wire import CONTENT_TYPE, Kind

_TIMEOUT = 15.0
_RECEIPT_BYTES = 32 << 20


class Busy(OSError):
    """The sidecar takes nothing for now."""

    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message)
        self.retry_after = float(retry_after) if retry_after.isdecimal() else 0.0


class _Rejected(msgspec.Struct):
    reason: str


class _Receipt(msgspec.Struct):
    accepted: int
    rejected: list[_Rejected] = []


class Sidecar:
    def __init__(self, url: str, token: str, model: str, notices: Notices) -> None:
        parts, host = _split(url)
        token = token.strip()
        if not token.isprintable():
            raise ValueError("the token has a line break or a control character in it")
        secure = parts.scheme == "https"
        port = parts.port or (443 if secure else 80)
        self._host, self._port = host, port
        self._tls = ssl.create_default_context() if secure else None
        self._path = f"{parts.path.rstrip('/')}/v1/models/{quote(model, safe='')}"
        self._headers = {"Content-Type": CONTENT_TYPE.encode()}
        if token:
            self._headers["Authorization"] = f"Bearer {token}".encode()
        self._notices, self._token = notices, token.encode()
        # Encoding the host loads its codec now: a fork while the sending thread imports could hang the child.
        self.address = f"{parts.scheme}://{host.encode('idna').decode()}:{port}{self._path}"

    def _connect(self) -> http.client.HTTPConnection:
        if not self._tls:
            return http.client.HTTPConnection(self._host, self._port, timeout=_TIMEOUT)
        if type(self._tls) is not ssl.SSLContext:  # gevent or eventlet has patched this worker since
            self._tls = ssl.create_default_context()
        return http.client.HTTPSConnection(self._host, self._port, timeout=_TIMEOUT, context=self._tls)

    def send(self, kind: Kind, body: bytes) -> None:
        # A connection for each batch: there are a few a second, and none can go stale or cross a fork.
        with closing(self._connect()) as connection:
            try:
                connection.request("POST", f"{self._path}/{kind}", body, self._headers)
            except (BrokenPipeError, ConnectionResetError):
                if connection.sock is None:
                    raise
                # A server that refuses a body may hang up before its end. Its answer says why.
            response = connection.getresponse()
            answer = response.read(_RECEIPT_BYTES)
        if response.status != 200:
            if self._token:  # a proxy's error page may repeat the request's headers
                answer = answer.replace(self._token, b"***")
            raise _failure(response, f"{self.address}/{kind} answered {response.status} {answer[:300]!r}")
        try:
            receipt = msgspec.json.decode(answer, type=_Receipt)
        except msgspec.DecodeError:
            raise OSError(f"{self.address} answered without a receipt; is that the sidecar?") from None
        if receipt.rejected:
            self._notices.add("rejected", f"the sidecar set a record aside: {receipt.rejected[0].reason}")


def _split(url: str) -> tuple[SplitResult, str]:
    """urllib's own errors quote the URL, and a slash in a password would make the rest of it a path."""
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in url:
            return parts, parts.hostname
    raise ValueError("the sidecar's URL must be like http://host:port, with the token given apart")


def _failure(response: http.client.HTTPResponse, message: str) -> Exception:
    if response.status == 413:
        return TooLarge(message)
    if response.status == 400:
        return Refused(message)
    if response.status in (404, 500):  # may hold for this kind of record, or this batch, alone
        return RuntimeError(message)
    return Busy(message, response.getheader("Retry-After", ""))
