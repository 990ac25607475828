"""Finds and loads `robust-agent.yaml`."""

import io
import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from robust_agent.config.addresses import POSTGRESQL, masked, passwords_in, postgresql_address
from robust_agent.config.document import Place, check_distinct, read_document, read_span
from robust_agent.config.models import checked_model
from robust_agent.config.receivers import FORMS, check_receivers, checked_public_url
from robust_agent.config.rules import check_positive
from robust_agent.config.schema import Config
from robust_agent.config.source import MAX_BYTES, error_at, quoted
from robust_agent.core.errors import ConfigError

FILE_NAME = "robust-agent.yaml"
_OWN_ADDRESS = re.compile(r"\b(?:database|listen|public_url|reference)\s*:|(?:postgres|sqlite)\S*://")
_MAY_BE_A_RECEIVER = f"is wrong, but not shown, as it may hold a secret address; under `notify`, {FORMS}"


def config_path(explicit: Path | None) -> Path:
    """The file that was named, else the one in `ROBUST_AGENT_CONFIG`, else the current folder's."""
    path = Path(explicit or os.environ.get("ROBUST_AGENT_CONFIG") or FILE_NAME).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def find_config(explicit: Path | None) -> Path:
    path = config_path(explicit)
    if not path.exists():
        raise ConfigError(
            f"there is no configuration at {masked(str(path.absolute()))}; write one with "
            "`robust-agent init FILE --model NAME`, or name one with --config or ROBUST_AGENT_CONFIG"
        )
    return path


def load_config(path: Path) -> Config:
    try:
        return _load(path)
    except ConfigError as error:
        refusal = _without_password(error, path)
    raise refusal


def _without_password(error: ConfigError, path: Path) -> ConfigError:
    """YAML cuts a password at its symbols, and an error would quote a piece as a key or a value."""
    message = str(error).removeprefix(str(path))
    blamed = re.match(r", line ([0-9]+)", message)
    for number, line in enumerate(_lines(path), 1):
        if blamed and int(blamed[1]) != number:
            continue
        if blamed and not _OWN_ADDRESS.search(line) and _quotes(message, re.findall(r"://(\S+)", line)):
            return error_at(path, number, (), _MAY_BE_A_RECEIVER)
        if _quotes(message, passwords_in(line)):
            advice = "check its key, and put the whole address in quotes"
            return error_at(path, number, (), f"is wrong, but not shown, as it may hold a password; {advice}")
    if blamed and re.match(r": notify\b.*(?:://|unknown key; (?!did)|, not ['\"])", message[blamed.end() :]):
        return error_at(path, int(blamed[1]), (), _MAY_BE_A_RECEIVER)
    return error


def _quotes(message: str, secrets: list[str]) -> bool:
    pieces = re.findall(r"[^\s,:?#@'\"\\{}\[\]]+", " ".join(secrets))
    # A long piece may be quoted in part, and a short one is in many words.
    signs = [re.escape(it[:12]) if len(it) > 3 else rf"(?<!\w){re.escape(it)}(?!\w)" for it in pieces]
    return bool(signs and re.search("|".join([*signs, r"\*\*\*"]), message))


def _lines(path: Path) -> list[str]:
    try:
        with path.open(errors="replace") if path.is_file() else io.StringIO() as file:
            return file.read(MAX_BYTES).split("\n")
    except OSError:
        return []


def _check_uncut(url: str, place: Place) -> None:
    """What is left of a password before ` #` would be shown as a host."""
    # After a URL that has its name, `@` alone is more likely in a real comment's e-mail address.
    place_follows = r"@[^\s/]+/" if url.count("/") > 2 else "@"
    cut = re.compile(rf"{re.escape(url)}\s+#(?!.*\w://).*{place_follows}")
    if "://" in url and not url.startswith("sqlite") and any(map(cut.search, _lines(place.path))):
        raise place.error("YAML takes the rest of this address, from ` #`, for a comment; put it in quotes")


def _load(path: Path) -> Config:
    document = read_document(path, Config)
    config, place, folder = document.value, document.place, path.absolute().parent
    if not config.models:
        raise (place / "models").error("needs at least one model")
    check_positive(config.interval, place / "interval")
    check_positive(config.retention.rows, place / "retention" / "rows")
    check_distinct(config.windows, place / "windows")
    for index, window in enumerate(config.windows):
        check_positive(read_span(window, place / "windows" / index), place / "windows" / index)
    _check_uncut(config.database, place / "database")
    for name, model in config.models.items():
        if pull := model.outcomes.pull:
            _check_uncut(pull.database, place / "models" / name / "outcomes" / "pull" / "database")
    check_receivers(config.notify, config.models, place / "notify")
    return replace(
        config,
        public_url=_setting("public_url", config.public_url or "", place, _public_url) or None,
        database=_setting("database", config.database, place, _database),
        listen=_setting("listen", config.listen, place, _listen),
        models={
            name: checked_model(name, model, folder, place / "models" / name)
            for name, model in config.models.items()
        },
    )


def _setting(key: str, written: str, place: Place, check: Callable[[str, Path], str]) -> str:
    """A setting that the environment overrides. A relative path there starts at the current folder."""
    variable = f"ROBUST_AGENT_{key.upper()}"
    override = os.environ.get(variable, "").strip()
    try:
        return check(override, Path.cwd()) if override else check(written, place.path.absolute().parent)
    except ConfigError as error:
        raise ConfigError(f"{variable}: {error}") if override else (place / key).error(str(error)) from None


def _database(url: str, folder: Path) -> str:
    """The URL is never quoted in an error: a malformed one hides its password from any pattern."""
    if POSTGRESQL.match(url):
        postgresql_address(url)
        return url
    file = url.removeprefix("sqlite:///")
    if file in (url, "", ":memory:") or "://" in file:
        raise ConfigError("must be sqlite:///FILE or postgresql://USER@HOST/DATABASE")
    return f"sqlite:///{folder / Path(file).expanduser()}"


def _public_url(url: str, _folder: Path) -> str:
    return url and checked_public_url(url)


def _listen(address: str, _folder: Path) -> str:
    match = re.fullmatch(r"(?:\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})", address)
    if not match or int(match[1]) > 65535:
        raise ConfigError(f"{quoted(address)} is not HOST:PORT, like 127.0.0.1:24029")
    return address
