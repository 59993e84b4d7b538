"""Many documents: reading them, working through them on all cores, and writing the results."""

from hfwm.corpus.reading import read_columns, read_texts

__all__ = ["read_columns", "read_texts"]
