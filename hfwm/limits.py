"""The stated limit on input, kept here so that it can be checked without importing torch."""

MAX_LENGTH = 20_000_000
TOO_LONG = f"A document may have {MAX_LENGTH:,} characters or ids at most. Split it."
