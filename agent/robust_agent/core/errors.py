"""Errors that a user can act on. Their text is shown as it is, without a traceback."""


class UserError(ValueError):
    """Bad usage or input: exit status 2, HTTP 400."""


class ConfigError(UserError):
    """The configuration cannot be used."""


class LimitError(UserError):
    """Input past a stated limit: HTTP 413."""


class StoreError(RuntimeError):
    """The database is unreachable, full or locked. Trying again later may work: HTTP 503."""
