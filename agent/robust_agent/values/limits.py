"""The most that a record may hold. A record past one of these is set aside with its reason."""

MAX_FIELDS = 20_000
"""Fields of one record, counting its inputs and class scores; also columns of one file."""
MAX_NAME_BYTES = 512
"""An id, outcome id, unit or version."""
MAX_TEXT_BYTES = 1 << 20
"""The text of one input."""
MAX_NESTING = 16
"""Levels of lists and objects within one field."""
MAX_ENTRIES = 1_000
"""Entries of objects that are watched without being listed. The objects are stored whole."""
MAX_VECTOR_WIDTH = 65_536
"""Values in one list."""
MAX_SPARSE_CELLS = 10_000_000
"""Rows times distinct fields of a batch, where under one cell in `MAX_SPARSITY` is filled."""
MAX_SPARSITY = 16

# Longer text is shortened, and its row is kept.
MAX_ERROR_CHARS = 1_000
MAX_ANSWER_CHARS = 32_000
"""Of a free-form answer. A spreadsheet's cell holds little more."""
MAX_CATEGORY_CHARS = 256
"""Also a column's name."""
