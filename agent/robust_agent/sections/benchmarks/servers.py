"""Versions behind an HTTP model server. It uses http.client, which follows no redirect and knows no proxy."""

import http.client
import os
import re
import ssl
import time
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

import numpy as np
import polars as pl

from robust_agent.config.addresses import is_loopback
from robust_agent.config.document import Place
from robust_agent.core.errors import UserError
from robust_agent.core.times import SECOND
from robust_agent.readers.serving.decoding import MAX_BODY
from robust_agent.readers.serving.payloads import Payload, read_response, split_body
from robust_agent.sections.benchmarks.datasets.data import Block
from robust_agent.sections.benchmarks.functions import ModelFailure, Refusal
from robust_agent.sections.benchmarks.secrets import Secrets
from robust_agent.sections.benchmarks.spec import Protocol, VersionSpec
from robust_agent.sections.benchmarks.wire import Spelling, request, spellings

_ENDINGS: dict[str, Protocol] = {":predict": "v1", "/infer": "v2", "/invocations": "mlflow"}
_BUSY = (408, 429, 502, 503, 504)
_REFUSED = (413, 415, 422)
_FAILED = (400, 424, 500)
"""Any other status is about the address, the token or the server's health."""
_UNREAD = re.compile(
    r"json|pars(e|ing)|deseriali[sz]|request format|data.?type|expected type|binary.data|schema|\bnull\b",
    re.I,
)
"""Servers answer 400 both for a request that they cannot read and for an exception in the model."""
_PAUSES = (0.5, 2.0, 8.0)
"""Seconds before each new try at a server that is busy or restarting."""
_LONGEST_PAUSE = 60


class Server:
    """An error of the model counts against it. A request that the server cannot read is a `Refusal`. Anything
    else ends the benchmark, because counting it would pass an outage off as a lack of robustness."""

    def __init__(self, url: str, spec: VersionSpec, place: Place) -> None:
        parts = _split(url, place / "url")
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._protocol, self._tensor = spec.protocol or _protocol_of(parts.path, place), spec.tensor
        token = _token(spec.token_env, parts, place / "token_env") if spec.token_env else ""
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._secrets = Secrets(parts, token)
        self.source = self._secrets.address
        self._connection = _connection(parts, spec.timeout / SECOND)
        self._has_answered = self._has_accepted = False
        self._refused: set[Spelling] = set()
        self._widths: dict[str, int] = {}

    def __call__(self, batch: Block | list[str]) -> Payload:
        if isinstance(batch, list) and all(isinstance(text, str) for text in batch):
            batch = np.array(batch, object)  # Else each would take the room of the longest.
        if not isinstance(batch, pl.DataFrame):
            return self._in_any_spelling(np.asarray(batch))  # as `prepare` left it
        batch = batch.with_columns(self._whole(column) for column in batch if column.dtype == pl.List)
        try:
            return self._in_any_spelling(batch)
        except Refusal:
            if not any(column.has_nulls() for column in batch.select(pl.col(pl.String))):
                raise
            # Where a tensor of text cannot hold null, callers send empty text.
            return self._in_any_spelling(batch.with_columns(pl.col(pl.String).fill_null("")))

    def _whole(self, vectors: pl.Series) -> pl.Series:
        """A missing vector is one of missing numbers, or the tensor would lose its shape."""
        for known in vectors.drop_nulls().head(1):
            self._widths[vectors.name] = len(known)
        gap = pl.Series([[np.nan] * self._widths.get(vectors.name, 1)]).cast(vectors.dtype, strict=False)
        return vectors.fill_null(gap)

    def _in_any_spelling(self, batch: Block) -> Payload:
        failures: list[ModelFailure] = []
        for spelling in sorted(spellings(batch, self._protocol), key=self._refused.__contains__):
            try:
                return self._ask(batch, spelling)
            except ModelFailure as failure:
                failures.append(failure)
                if isinstance(failure, Refusal):
                    self._refused.add(spelling)
        raise min(failures, key=lambda failure: isinstance(failure, Refusal))

    def _ask(self, batch: Block, spelling: Spelling) -> Payload:
        status, body = self._patiently(*request(batch, self._protocol, self._tensor, spelling))
        body = self._secrets.masked(body, is_error=status != 200 or b'"error"' in body)
        if status == 200:
            self._has_accepted = True
            try:
                return read_response(*split_body(body))
            except UserError as error:
                raise ModelFailure(str(error)) from None
        answer = f"HTTP {status}: {body[:300].decode(errors='replace')}"
        if 300 <= status < 400:
            raise UserError(
                f"{self.source} redirects (HTTP {status}), which is not followed; give the final url"
            )
        if status not in _REFUSED + _FAILED:
            raise UserError(f"{self.source} answered {answer}")
        # MLServer lacks the extension for raw tensors, and answers it with a bare 500.
        lacks_bytes = spelling == "bytes" and body == b"Internal Server Error"
        is_refusal = status in _REFUSED or lacks_bytes or (status == 400 and _UNREAD.search(answer))
        if self._protocol == "v1" and isinstance(batch, pl.DataFrame) and not self._has_accepted:
            answer = f"{answer[:120]} (KServe's own runtimes need `protocol: v1-frame` or `as_array: true`)"
        raise (Refusal if is_refusal else ModelFailure)(answer)

    def close(self) -> None:
        self._connection.close()

    def _patiently(self, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        pauses = list(_PAUSES)
        while True:
            try:
                response, answer = self._post(body, headers)
                if response.status not in _BUSY or not pauses:
                    return response.status, answer
                if (asked := response.getheader("Retry-After", "")).isdecimal():
                    pauses[0] = max(pauses[0], min(float(asked), _LONGEST_PAUSE))
            except TimeoutError:
                raise UserError(f"{self.source} did not answer in time; raise its `timeout`") from None
            except OSError as error:
                if not (pauses and self._has_answered):
                    raise UserError(f"{self.source} cannot be reached: {error.strerror or error}") from None
            time.sleep(pauses.pop(0))

    def _post(self, body: bytes, headers: dict[str, str]) -> tuple[http.client.HTTPResponse, bytes]:
        reused = self._connection.sock is not None
        if not reused:
            self._connection.connect()
        try:
            # A server may answer 413 or 401 and hang up before the body is all sent.
            with suppress(BrokenPipeError, ConnectionResetError):
                self._connection.request("POST", self._target, body, self._headers | headers)
            response = self._connection.getresponse()
            answer = response.read(MAX_BODY + 1)
        except (ConnectionError, ssl.SSLEOFError, http.client.HTTPException) as error:
            self.close()
            if reused:  # Servers close idle connections.
                return self._post(body, headers)
            raise ModelFailure(f"the server dropped the call ({type(error).__name__})") from None
        if not response.isclosed():
            self.close()
        self._has_answered = True
        return response, answer


def _split(url: str, place: Place) -> SplitResult:
    """The address is never repeated in an error: it may hold a secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch("[!-~]+", url):
        raise place.error("write it like http://HOST:PORT/v2/models/NAME/infer")
    if "@" in parts.netloc:
        raise place.error("must hold no password; name an environment variable with `token_env`")
    return parts


def _protocol_of(path: str, place: Place) -> Protocol:
    for ending, protocol in _ENDINGS.items():
        if path.rstrip("/").endswith(ending):
            return protocol
    raise place.error(f"the url ends in none of {', '.join(_ENDINGS)}; set `protocol`, such as to v2")


def _token(variable: str, parts: SplitResult, place: Place) -> str:
    """The variable is not named in an error, in case the token itself was written there."""
    token = os.environ.get(variable, "").strip()
    if not token:
        raise place.error("must be the name of an environment variable that is set")
    if not re.fullmatch("[!-~]+", token):
        raise place.error("that variable holds spaces or other characters that a token cannot")
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise place.error("the token would cross the network unencrypted; use https, or a port forward")
    return token


def _connection(parts: SplitResult, timeout: float) -> http.client.HTTPConnection:
    if parts.scheme == "https":
        return http.client.HTTPSConnection(
            parts.netloc, timeout=timeout, context=ssl.create_default_context()
        )
    return http.client.HTTPConnection(parts.netloc, timeout=timeout)
