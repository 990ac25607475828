"""Who is notified. A receiver's URL is a secret, all of it: nothing here quotes or stores one."""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from functools import cache
from typing import Literal, get_args
from urllib.parse import urlsplit

from robust_agent.config.document import Place, Section
from robust_agent.config.source import nearest, quoted
from robust_agent.core.errors import ConfigError

Event = Literal["goal", "episode", "silence", "trial", "job"]
FORMS = 'write each receiver as {url: "SERVICE://..."}, in quotes, or as {url_env: NAME}'

_SERVICE = re.compile(r"([a-z][a-z0-9]{0,19})://\S", re.IGNORECASE)
_MOST_RECEIVERS = 20


class Receiver(Section, frozen=True, kw_only=True):
    url: str | None = None
    url_env: str | None = None
    events: tuple[Event, ...] = get_args(Event)
    models: tuple[str, ...] | None = None
    """None for all."""

    def __repr__(self) -> str:
        return f"Receiver({self.key})"

    @property
    def key(self) -> str:
        """What the database knows it by, wherever it stands in the list."""
        return _digest(self.url or f"${self.url_env}")

    def address(self) -> str:
        if not (url := self.url or os.environ.get(self.url_env or "", "").strip()):
            raise ConfigError(f"the environment variable {self.url_env} is not set")
        return url

    def wants(self, model: str, event: Event) -> bool:
        return event in self.events and (self.models is None or model in self.models)


@cache
def _digest(secret: str) -> str:
    """Slow and short, so that it is no way to test guesses at a password."""
    return hashlib.pbkdf2_hmac("sha256", secret.encode(), b"robust-agent", 50_000, 4).hex()


def named(receivers: Sequence[Receiver]) -> dict[str, Receiver]:
    """By what people are shown. A URL that is listed twice is one receiver."""
    found: dict[str, tuple[str, Receiver]] = {}
    for number, its in enumerate(receivers, 1):
        service = _SERVICE.match(its.url or "")
        found.setdefault(its.key, (f"{number} ({service[1].lower() if service else its.url_env})", its))
    return dict(found.values())


def check_receivers(receivers: Sequence[Receiver], models: Collection[str], place: Place) -> None:
    if len(receivers) > _MOST_RECEIVERS:
        raise place.error(f"has more than the limit of {_MOST_RECEIVERS} receivers")
    for index, its in enumerate(receivers):
        if (its.url is None) == (its.url_env is None):
            raise (place / index).error("needs either `url` or `url_env`")
        if its.url is not None and not _SERVICE.match(its.url):
            raise (place / index / "url").error("must start with a service, as Apprise's URLs do")
        if "${" in (its.url or ""):
            raise (place / index / "url").error(
                "takes no variable; put the whole URL in one, and use `url_env`"
            )
        if its.url_env is not None and not re.fullmatch(r"[A-Za-z_]\w{0,99}", its.url_env):
            raise (place / index / "url_env").error("must be the name of an environment variable")
        for key in (key for key in ("events", "models") if getattr(its, key) == ()):
            raise (place / index / key).error("is empty; leave it out for all")
        for name in (name for name in its.models or () if name not in models):
            raise (place / index / "models").error(f"{quoted(name)} is no model; {nearest(name, models)}")


def checked_public_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or re.search(r"[\s@?#<>]", url):
        raise ConfigError("must be like https://HOST/PATH, with no user, password or query")
    return url.rstrip("/")
