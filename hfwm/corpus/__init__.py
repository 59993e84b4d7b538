"""Many documents: reading them, working through them on all cores, and writing the results.

`reading` turns files into `rows`, with the parsers in `tables` and `delimited`, which get their
characters from `text`. `run` cuts the rows into batches and has `workers`, or a `cluster`, do one
of the `tasks` to each. The results are encoded in one of the `formats` and go to an `output`.
On the way, `second_pass` checks each hit again without its `shared_wording`.
"""

from hfwm.corpus.reading import read_columns, read_texts

__all__ = ["read_columns", "read_texts"]
