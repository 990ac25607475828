"""Reading one column of values, however it is spelt."""
