"""Hosts, and database URLs read so that no piece of a password is taken for something that errors show."""

import ipaddress
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote

from robust_agent.core.errors import ConfigError

POSTGRESQL = re.compile(r"postgres(?:ql)?(?:\+psycopg)?://")

_PASSWORDS = (
    re.compile(r"(?:password|pwd)['\"]? *[=:] *(.+)", re.IGNORECASE),
    re.compile(r"\w:(?! )(?://[^\s:/]*:)?(.{1,4096}@)"),
)
_SECRETS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_MISPLACED = re.compile(r"\W(ssl)?(password|pwd) *=", re.IGNORECASE)
_HOST = r"(?:\[([^\]@/?]+)\]|([\w.%\\-]*))(?::([0-9]{0,5}))?"
_PLACE = re.compile(
    rf"(?P<hosts>{_HOST}(?:,{_HOST})*)(?:/(?P<name>[^?@]*|[^?/]*))?(?:\?(?P<query>.*))?", re.DOTALL
)
_ADVICE = (
    "is not a URL like postgresql://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME?SETTING=VALUE&SETTING=VALUE, "
    "with libpq's settings. It is not shown, since it may hold a password"
)


@dataclass(frozen=True, repr=False)
class Address:
    settings: dict[str, str]
    """By libpq's keywords."""

    @property
    def name(self) -> str:
        get = self.settings.get
        hosts, ports = get("host", "").split(","), get("port", "").split(",")
        places = (
            (f"[{host}]" if ":" in host else quote(host, safe="")) + (f":{port}" if port else "")
            for host, port in zip(hosts, ports * len(hosts), strict=False)
        )
        user = f"{get('user')}{':***' if get('password') else ''}@" if get("user") else ""
        return self.hide(f"postgresql://{user}{','.join(places)}/{get('dbname', '')}")

    def hide(self, text: str) -> str:
        """In `me:a@b/c@d`, the host and the name may as well be the rest of a password."""
        if "@" not in self.settings.get("dbname", ""):
            return text
        name, host, port = (self.settings.get(key, "") for key in ("dbname", "host", "port"))
        # The server cuts a long name short.
        doubtful = {name, name[:63], *host.split(","), *port.split(",")} - {""}
        return re.sub("|".join(map(re.escape, sorted(doubtful, key=len, reverse=True))), "***", text)


def postgresql_address(url: str) -> Address:
    """libpq's URLs and SQLAlchemy's. A password's symbols need no escapes."""
    from psycopg.pq import Conninfo

    keywords = [*(option.keyword.decode() for option in Conninfo.get_defaults()), "prepare_threshold"]
    # Not chained, and not quoted: the error of a codec or a parser shows its input.
    with suppress(ValueError):
        url.encode()
        user, password, place = _split(url.partition("://")[2], keywords)
        settings = {"user": user, "password": password, "dbname": _unescaped(place["name"] or "")}
        settings |= _hosts(place["hosts"])
        pairs = _pairs(place["query"] or "", keywords)
        settings |= pairs
        # SQLAlchemy's spelling of several servers: `host=a:1&host=b:2`.
        for key in {"host", "port"} & dict(pairs).keys():
            settings[key] = ",".join(value for name, value in pairs if name == key)
        if "host" in dict(pairs) and re.fullmatch(rf"{_HOST}(?:,{_HOST})*", settings["host"]):
            settings |= _hosts(settings["host"])
        _check(settings)
        return Address({key: value for key, value in settings.items() if value})
    raise ConfigError(_ADVICE)


def with_escaped_password(url: str) -> str:
    """Another database's URL, as SQLAlchemy needs it. ValueError if the password's end is in doubt."""
    scheme, _, rest = url.partition("://")
    if rest.startswith("/") or not re.match(r"[^/]*:.*@.*@", rest, re.DOTALL):
        return url
    user, password, place = _split(rest, ())
    if "@" in (place["name"] or ""):
        raise ValueError
    return f"{scheme}://{quote(user, safe='')}:{quote(password, safe='')}@{place[0]}"


def passwords_in(line: str) -> list[str]:
    """All of a line that may be a password, however the address around it is mistyped."""
    return [found[1] for pattern in _PASSWORDS if (found := pattern.search(line))]


def masked(line: str) -> str:
    for pattern in _PASSWORDS:
        line = pattern.sub(lambda found: found[0].removesuffix(found[1]) + "***", line)
    return line


def _split(text: str, keywords: Collection[str]) -> tuple[str, str, re.Match[str]]:
    """The user, the password and the rest. The password ends at the first `@` that a whole place follows."""
    readings = []
    ends = [-1, *(at.start() for at in re.finditer("@", text))]
    # Without keywords to know a query by, a password may hold what looks like one.
    for end in ends if keywords else reversed(ends):
        credentials = text[: max(end, 0)]
        user, _, password = credentials.partition(":")
        if "/" in user or _MISPLACED.search(credentials) or not (place := _PLACE.fullmatch(text[end + 1 :])):
            continue
        query, name = place["query"], place["name"]
        if not query or (query.partition("=")[0] in keywords if keywords else "=" in query):
            whole = "@" not in name if name else bool(query)
            readings.append((0 if whole else 1 if credentials else 2, user, password, place))
    _, user, password, place = min(readings, key=lambda reading: reading[0])
    return _unescaped(user), _unescaped(password), place


def _hosts(text: str) -> dict[str, str]:
    found = [match.groups("") for part in text.split(",") if (match := re.fullmatch(_HOST, part))]
    hosts = {"host": ",".join(_unescaped(literal or name) for literal, name, _ in found)}
    ports = [port for *_, port in found]
    # A port after the last host alone is that of them all.
    port = ",".join(ports) if any(ports[:-1]) else ports[-1]
    return hosts | {"port": port} if port else hosts


def _pairs(query: str, keywords: Collection[str]) -> list[tuple[str, str]]:
    pairs: list[list[str]] = []
    for part in query.split("&"):
        key, equals, value = part.partition("=")
        if equals and key in keywords:
            pairs.append([key, value])
        elif pairs and pairs[-1][0] in _SECRETS:
            pairs[-1][1] += f"&{part}"
        elif part:
            raise ValueError
    return [(key, _unescaped(value.replace("+", " "))) for key, value in pairs if value]


def _check(settings: dict[str, str]) -> None:
    shown = " ".join(value for key, value in settings.items() if key not in _SECRETS)
    if _MISPLACED.search(f" {shown}"):
        raise ValueError
    if any(int(port or 0) > 65535 for port in settings.get("port", "").split(",")):
        raise ValueError
    for host in settings["host"].split(","):
        if not host.startswith(("/", "@")):
            host.encode("idna")


def _unescaped(text: str) -> str:
    """Where the escapes give no text, `%` was meant as itself."""
    plain = unquote(text)
    return text if "\ufffd" in plain or "\0" in plain else plain


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
