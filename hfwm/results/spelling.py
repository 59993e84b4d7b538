"""Token ids as the text that each one adds."""

from collections.abc import Sequence
from typing import Any

from hfwm.vocabulary import as_text

# The most tokens that a character, or a run of them that never ends cleanly, may hold back.
LONGEST_WAIT = 16


def spell(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """A character of several tokens comes with the last. Without a tokenizer, ids are numbers."""
    if tokenizer is None:
        return [f"{token} " for token in ids]

    def decode(start: int, stop: int) -> str:
        return as_text(tokenizer, list(ids[start:stop]))

    # A token's spelling can depend on the one before, so each is decoded behind a lead.
    pieces, lead, done = [""] * len(ids), 0, 0
    for stop in range(1, len(ids) + 1):
        piece = decode(lead, stop)[len(decode(lead, done)) :]
        whole = piece and not piece.endswith("\ufffd")
        if whole or stop == len(ids) or stop - done >= LONGEST_WAIT:
            pieces[stop - 1], lead, done = piece, done, stop
    return pieces


def label(tokenizer: Any, token: int) -> str:
    """One token by itself. Part of a character goes by its name in the vocabulary."""
    name = tokenizer.convert_ids_to_tokens(token) if token < len(tokenizer) else None
    if name is None:
        return f"#{token}"
    text = name.replace("▁", " ") if "▁" in name else tokenizer.decode([token])
    return text if text and "\ufffd" not in text else name
