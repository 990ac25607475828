"""Errors that a user can act on. Their text is shown as it is, without a traceback."""

import logging


class UserError(ValueError):
    """Bad usage or input: exit status 2, HTTP 400."""


class ConfigError(UserError):
    """The configuration cannot be used."""


class LimitError(UserError):
    """Input past a stated limit: HTTP 413."""


class StoreError(RuntimeError):
    """The database is unreachable, full or locked. Trying again later may work: HTTP 503."""


def describe_failure(model: str, job: str, error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    logging.getLogger(__name__).error("%s: the %s job failed", model, job, exc_info=error)
    return f"{type(error).__name__}: {error}"
