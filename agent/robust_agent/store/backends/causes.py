"""A driver's error in words that are safe to log."""

import re

# Bad data, a broken constraint, and what the user's own functions raise.
_QUOTING_CLASSES = ("22", "23", "P0")


def cause_of(error: BaseException) -> str:
    """One line, without the rows' values that servers quote in a message, its DETAIL or its CONTEXT."""
    diagnosis = getattr(error, "diag", None)
    if diagnosis is None or not diagnosis.sqlstate:
        # psycopg says the last host's failure twice, and sqlite3 shows a cell that it cannot decode.
        text = str(error).rpartition("All failures were:\n- ")[2].partition(" with text '")[0]
    elif diagnosis.sqlstate.startswith(_QUOTING_CLASSES):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
        place = diagnosis.constraint_name or diagnosis.column_name
        text = f"{words}{f' in {place}' if place else ''} (SQLSTATE {diagnosis.sqlstate})"
    else:
        text = diagnosis.message_primary
    return " ".join(text.split())
