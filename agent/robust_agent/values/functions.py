"""The functions of polars' SQL that read one row alone, and what each takes."""

from typing import Literal, cast

Use = Literal["number", "whole", "text", "flag", "time", "texts", "numbers"]
Argument = Use | Literal["result", "any"]
"""A `result` may be what the function gives, and so is used as that is."""

_BY_ARGUMENTS = {
    "number": """ABS ACOS ACOSD ASIN ASIND ATAN ATAN2 ATAN2D ATAND CBRT CEIL CEILING COS COSD COT COTD DEGREES
        DIV ERF ERFC EXP FLOOR LN LOG LOG10 LOG1P LOG2 MOD PI POW POWER RADIANS ROUND SIGN SIN SIND SQRT TAN
        TAND TRUNC TRUNCATE""",
    "whole": "BITAND BITNOT BITOR BITXOR BIT_AND BIT_COUNT BIT_NOT BIT_OR BIT_XOR CHR MAKE_DATE XOR",
    "text": """BIT_LENGTH CHARACTER_LENGTH CHAR_LENGTH CONCAT CONCAT_WS DATE DATETIME ENDS_WITH INITCAP LENGTH
        LOWER LTRIM NORMALIZE OCTET_LENGTH POSITION REGEXP_EXTRACT REGEXP_LIKE REGEXP_MATCHES REGEXP_REPLACE
        REGEXP_SUBSTR REPLACE REVERSE RTRIM STARTS_WITH STRING_TO_ARRAY STRPOS STRPTIME TIME TIMESTAMP TO_DATE
        TO_TIMESTAMP TRIM TRY_STRPTIME UPPER""",
    "text whole": "LEFT LPAD REPEAT RIGHT RPAD SUBSTR SUBSTRING",
    "text text whole": "SPLIT_PART",
    "time": """DATEDIFF DATE_DIFF DATE_PART DAY DAYOFMONTH DAYOFWEEK DAYOFYEAR EXTRACT HOUR MINUTE
        MONTH QUARTER SECOND STRFTIME TO_CHAR WEEK YEAR""",
    "texts any": "ARRAY_CONTAINS ARRAY_LENGTH ARRAY_REVERSE ARRAY_TO_STRING ARRAY_UNIQUE CARDINALITY",
    "texts whole": "ARRAY_GET",
    "numbers": "ARRAY_DOT_PRODUCT ARRAY_INNER_PRODUCT ARRAY_LOWER ARRAY_MEAN ARRAY_SUM ARRAY_UPPER",
    "result": "COALESCE GREATEST IFNULL LEAST NULLIF",
    "flag result": "IF",
    "any": "CAST FORMAT PRINTF TRY_CAST",
}
FUNCTIONS = {
    name: cast(list[Argument], arguments.split())
    for arguments, names in _BY_ARGUMENTS.items()
    for name in names.split()
}
"""Further arguments are like the last."""

REPEATING = frozenset(
    """ARRAY_GET DATE_PART DAYOFWEEK EXTRACT LEFT NULLIF POSITION REGEXP_EXTRACT REGEXP_SUBSTR REPEAT RIGHT
    SPLIT_PART STRPOS SUBSTR SUBSTRING""".split()  # noqa: SIM905
)
"""polars copies their arguments."""
SIZED_BY = {"REPEAT": 1, "LPAD": 1, "RPAD": 1, "FORMAT": 0, "PRINTF": 0}
"""The place of the argument whose numbers say how long the text gets."""
INSERTING = {"REPLACE": 2, "REGEXP_REPLACE": 2, "ARRAY_TO_STRING": 1}
"""The place of the text that may be put in after each character."""
