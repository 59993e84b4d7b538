"""Token ids as text, and the check that a tokenizer is the one that a watermark was saved with."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from hfwm.loading import Tokenizer, lasting_name, open_tokenizer

# What a character decodes to while some of its bytes are still to come.
PARTIAL_CHARACTER = "\ufffd"
# The most tokens that one character, or a run that never decodes cleanly, may hold back.
MAX_PENDING_TOKENS = 16


def decode(tokenizer: Tokenizer, ids: Sequence[int]) -> str:
    """The text of these ids, as a user would get it."""
    # Tidying the spaces would change the tokens, which carry the mark.
    return tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)


def decode_each(tokenizer: Tokenizer | None, ids: Sequence[int]) -> list[str]:
    """The text that each token adds. A character of several tokens comes with the last of them.

    Without a tokenizer, the ids are written as numbers.
    """
    if tokenizer is None:
        return [f"{token} " for token in ids]
    # A token's text can depend on the one before, so each is decoded behind the previous piece.
    pieces, previous, done = [""] * len(ids), 0, 0
    for stop in range(1, len(ids) + 1):
        known = decode(tokenizer, ids[previous:done])
        piece = decode(tokenizer, ids[previous:stop])[len(known) :]
        is_whole = piece and not piece.endswith(PARTIAL_CHARACTER)
        if is_whole or stop == len(ids) or stop - done >= MAX_PENDING_TOKENS:
            pieces[stop - 1], previous, done = piece, done, stop
    return pieces


def token_label(tokenizer: Tokenizer, token: int) -> str:
    """One token by itself, for display. Part of a character goes by its name in the vocabulary."""
    name = tokenizer.convert_ids_to_tokens(token) if token < len(tokenizer) else None
    if name is None:
        return f"#{token}"
    text = name.replace("▁", " ") if "▁" in name else tokenizer.decode([token])
    return text if text and PARTIAL_CHARACTER not in text else name


@lru_cache(maxsize=8)
def vocabulary_fingerprint(tokenizer: Tokenizer) -> str:
    """A hash of the base vocabulary, which tokens that were added later do not change."""
    tokens = tokenizer.convert_ids_to_tokens(list(range(tokenizer.vocab_size)))
    return hashlib.sha256(json.dumps(tokens).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class TokenizerPin:
    """How a watermark file names its tokenizer, so that any other can be refused."""

    name: str
    fingerprint: str

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> Self:
        """The pin that only this tokenizer's vocabulary fits."""
        return cls(lasting_name(tokenizer.name_or_path), vocabulary_fingerprint(tokenizer))

    def open(self) -> Tokenizer:
        """Load the tokenizer by its name."""
        try:
            return open_tokenizer(self.name)
        except (OSError, ValueError) as error:
            raise OSError(
                f"The watermark file names the tokenizer {self.name}, which cannot be opened "
                "here. Say where it is now, with tokenizer= or --tokenizer."
            ) from error

    def check(self, tokenizer: Tokenizer) -> None:
        """Raise a ValueError unless the tokenizer has the pinned vocabulary."""
        found = vocabulary_fingerprint(tokenizer)
        if found != self.fingerprint:
            raise ValueError(
                f"Tokenizer mismatch: this watermark was saved for {self.name or 'a tokenizer'} "
                f"(vocabulary {self.fingerprint}), but {tokenizer.name_or_path or 'this one'} "
                f"has vocabulary {found}. The mark lives in token ids, so it can only be read "
                "with the tokenizer that generated the text."
            )
