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
# One file that is read whole, as it is saved and once it is unpacked.
MAX_FILE_BYTES = 200_000_000
FILE_TOO_LARGE = f"A file may have {MAX_FILE_BYTES // 10**6} MB at most, unpacked too. Split it."
MAX_PAGES, MAX_NESTING = 2000, 20
MAX_PARSER_BYTES, MAX_PARSER_SECONDS = 2 * 10**9, 60
FILE_TOO_COSTLY = (
    f"Reading a file may take {MAX_PARSER_BYTES // 10**9} GB of memory and {MAX_PARSER_SECONDS} "
    "seconds at most. This one takes more, or is damaged."
)
