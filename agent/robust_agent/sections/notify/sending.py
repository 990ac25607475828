"""One message to one receiver, through Apprise. Nothing that Apprise says is passed on: it quotes URLs."""

import hashlib
import logging
import queue
import re
import threading
import warnings
from functools import cache
from typing import TYPE_CHECKING

from robust_agent.config.receivers import Receiver, named
from robust_agent.config.schema import Config
from robust_agent.core.errors import ConfigError
from robust_agent.sections.notify.outbox import Message

if TYPE_CHECKING:
    from apprise import Apprise, AppriseAsset

DEADLINE_SECONDS = 30
_LONGEST_TITLE, _LONGEST_LINE = 200, 400
_LOOK_ALIKES = str.maketrans("@<>[]{}*`~|&\\#$!", "＠‹›［］｛｝∗ˋ∼∣＆⧵＃＄ǃ")
_IN_CONTEXT = (
    (re.compile(r"(?<![^\W_])_|_(?![^\W_])"), "＿"),  # emphasis
    (re.compile(r":(?=/|[^\s\d]|\S*:(?!\d))"), "꞉"),  # an address, or an emoji's name
    (re.compile(r"(?<=\w)\.(?=[^\W\d_]{2})"), "․"),  # a host's name
    (re.compile(r"(?<!\S)/(?=\w)"), "∕"),  # a bot's command
    (re.compile(r"^[-+=]"), "‒"),  # a list or a heading
)


class Undelivered(Exception):
    """Its text is ours alone."""


def harmless(text: str) -> str:
    """One line that no service reads as a mention, a link or markup.

    Each service has its own escapes, and a webhook may pass the text on to any. So signs become look-alikes.
    """
    text = "".join(sign for sign in " ".join(text.split()) if sign.isprintable()).translate(_LOOK_ALIKES)
    for pattern, sign in _IN_CONTEXT:
        text = pattern.sub(sign, text)
    return text


def as_text(message: Message) -> tuple[str, str]:
    """Its title and its body."""
    lines = [_cut(harmless(line), _LONGEST_LINE) for line in message.lines]
    # Of the signs that a model's name may have, only this one is left by quoting, and is markup.
    link = [re.sub(r"(?<![^\W_])_|_(?![^\W_])", "%5F", message.link)] if message.link else []
    return _cut(harmless(message.title), _LONGEST_TITLE), "\n".join(lines + link)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def check(config: Config) -> Config:
    """Every receiver's URL is there, and is one that Apprise can use."""
    for name, receiver in named(config.notify).items():
        try:
            _service(receiver, "")
        except Undelivered as error:
            raise ConfigError(f"notify: receiver {name}: {error}") from None
    return config


def keeps_incidents(receiver: Receiver) -> bool:
    """An ending closes the incident that its opening raised, so the two must stay messages of their own."""
    try:
        return receiver.address().lower().startswith("pagerduty://")
    except ConfigError:
        return False


def send(receiver: Receiver, message: Message, seconds: float = DEADLINE_SECONDS) -> None:
    """In a thread that is left behind, should the receiver answer for ever."""
    service = _service(receiver, message.subject)
    causes: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    threading.Thread(target=lambda: causes.put(_notify(service, message)), name="send", daemon=True).start()
    try:
        cause = causes.get(timeout=seconds)
    except queue.Empty:
        cause = "it did not answer in time"
    if cause:
        raise Undelivered(cause)


def _notify(service: "Apprise", message: Message) -> str | None:
    """Why it failed, if it did."""
    title, body = as_text(message)
    try:
        with service.notify(body, title, message.tone, "text") as result:
            return None if result else _cause(" ".join(entry.message for entry in result.logs()))
    except Exception as error:
        return f"Apprise failed with {type(error).__name__}"


def _cause(said: str) -> str:
    if status := re.search(r"error=([1-5]\d\d)\b", said):
        return f"it answered with status {status[1]}"
    if re.search("connection|socket", said, re.IGNORECASE):
        return "the connection failed or timed out"
    return "it did not take the message"


def _service(receiver: Receiver, subject: str) -> "Apprise":
    try:
        url = receiver.address()
    except ConfigError as error:
        raise Undelivered(str(error)) from None
    from apprise import Apprise

    if subject and keeps_incidents(receiver):
        own = {"action": "map", "dedup": hashlib.sha256(subject.encode()).hexdigest()}
        for name in own.keys() - re.findall(r"[?&](\w+)=", url):
            url += f"{'&' if '?' in url else '?'}{name}={own[name]}"
    service = Apprise(asset=_asset())
    try:
        is_usable = service.add(url)
    except Exception:
        is_usable = False
    if not is_usable:
        raise Undelivered("Apprise cannot use its URL; check it against Apprise's documentation")
    return service


@cache
def _asset() -> "AppriseAsset":
    from apprise import AppriseAsset

    for name in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
        logging.getLogger(name).propagate = False
        logging.getLogger(name).addHandler(logging.NullHandler())
    warnings.filterwarnings("ignore", module="urllib3")
    # With a timeout of its own, it would send from a pool of threads that Python waits for at exit.
    asset = AppriseAsset(service_timeout=0, async_mode=False, interpret_emojis=False)
    asset.app_id = asset.app_desc = "robust-agent"
    asset.image_url_mask = asset.image_url_logo = ""
    return asset
