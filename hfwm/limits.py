"""The stated limits on input, kept here so that they can be checked without importing torch."""

MAX_LENGTH = 20_000_000
TOO_LONG = f"A document may have {MAX_LENGTH:,} characters or ids at most. Split it."
# One row of a table as it is saved. JSON may spend six characters on one.
MAX_ROW_LENGTH = 7 * MAX_LENGTH
MAX_ROW_LINES = 2_000_000
ROW_TOO_LONG = (
    f"A row may have {MAX_ROW_LENGTH:,} characters and {MAX_ROW_LINES:,} lines at most, "
    f"and its text {MAX_LENGTH:,} characters. Split it."
)
