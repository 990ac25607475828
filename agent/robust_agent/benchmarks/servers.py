"""Versions behind an HTTP model server. It uses http.client, which follows no redirect and knows no proxy."""

import http.client
import os
import re
import ssl
import time
from urllib.parse import SplitResult, urlsplit

import numpy as np
import polars as pl

from robust_agent.benchmarks.data import Block
from robust_agent.benchmarks.functions import ModelFailure
from robust_agent.benchmarks.spec import Protocol, VersionSpec
from robust_agent.benchmarks.wire import request_body
from robust_agent.config.document import Place
from robust_agent.config.hosts import is_loopback
from robust_agent.errors import UserError
from robust_agent.serving.decoding import MAX_BODY
from robust_agent.serving.payloads import Payload, read_response, split_body
from robust_agent.times import SECOND

_ENDINGS: dict[str, Protocol] = {":predict": "v1", "/infer": "v2", "/invocations": "mlflow"}
_BUSY = (429, 502, 503, 504)
_NOT_THE_MODEL = (401, 403, 404, 405, 407)
_PAUSES = (0.5, 2.0, 8.0)
"""Seconds before each new try at a server that is busy or restarting."""


class Server:
    """An answer that blames the input is the model's failure. One that does not ends the benchmark, because
    counting it would pass an outage off as a lack of robustness."""

    def __init__(self, url: str, spec: VersionSpec, place: Place) -> None:
        parts = _split(url, place / "url")
        self.source = parts._replace(query="", fragment="").geturl()
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._protocol, self._tensor = spec.protocol or _protocol_of(parts.path, place), spec.tensor
        self._headers = {"Content-Type": "application/json"}
        self._secrets = [parts.query] if parts.query else []
        if spec.token_env:
            self._secrets.append(_token(spec.token_env, parts, place / "token_env"))
            self._headers["Authorization"] = f"Bearer {self._secrets[-1]}"
        self._connection = _connection(parts, spec.timeout / SECOND)
        self._has_answered = self._has_accepted = False

    def __call__(self, batch: Block) -> Payload:
        batch = batch if isinstance(batch, pl.DataFrame) else np.asarray(batch)  # as `prepare` left it
        status, body = self._patiently(request_body(batch, self._protocol, self._tensor))
        for secret in self._secrets if status != 200 or b'"error"' in body else ():
            body = body.replace(secret.encode(), b"***")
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
        if status in _BUSY or status in _NOT_THE_MODEL:
            raise UserError(f"{self.source} answered {answer}")
        if self._protocol == "v1" and isinstance(batch, pl.DataFrame) and not self._has_accepted:
            answer = f"{answer[:120]} (KServe's own runtimes need `protocol: v1-frame` or `as_array: true`)"
        raise ModelFailure(answer)

    def close(self) -> None:
        self._connection.close()

    def _patiently(self, body: bytes) -> tuple[int, bytes]:
        pauses = list(_PAUSES)
        while True:
            try:
                status, answer = self._post(body)
                if status not in _BUSY or not pauses:
                    return status, answer
            except TimeoutError:
                raise UserError(f"{self.source} did not answer in time; raise its `timeout`") from None
            except OSError as error:
                if not (pauses and self._has_answered):
                    raise UserError(f"{self.source} cannot be reached: {error.strerror or error}") from None
            time.sleep(pauses.pop(0))

    def _post(self, body: bytes) -> tuple[int, bytes]:
        reused = self._connection.sock is not None
        if not reused:
            self._connection.connect()
        try:
            self._connection.request("POST", self._target, body, self._headers)
            response = self._connection.getresponse()
            answer = response.read(MAX_BODY + 1)
        except (ConnectionError, ssl.SSLEOFError, http.client.HTTPException) as error:
            self.close()
            if reused:  # Servers close idle connections.
                return self._post(body)
            raise ModelFailure(f"the server dropped the call ({type(error).__name__})") from None
        if not response.isclosed():
            self.close()
        self._has_answered = True
        return response.status, answer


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
