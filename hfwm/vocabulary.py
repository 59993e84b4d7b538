"""Tokenizers: opening one, and telling whether it is the one a watermark was saved with."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any


def open_tokenizer(tokenizer: Any) -> Any:
    """Take a tokenizer, a multimodal processor that holds one, or a Hub name or folder."""
    if isinstance(tokenizer, str | os.PathLike):
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=False)
    if not hasattr(tokenizer, "convert_ids_to_tokens"):
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    if not hasattr(tokenizer, "convert_ids_to_tokens"):
        raise TypeError(
            f"Expected a transformers tokenizer or its name, not {type(tokenizer).__name__}."
        )
    return tokenizer


def lasting_name(name: str) -> str:
    """For a file to hold. A relative folder would mean something else wherever it is opened."""
    return os.path.realpath(name) if name and os.path.isdir(name) else name  # noqa: PTH112


def as_text(tokenizer: Any, ids: list[int]) -> str:
    # Tidying the spaces would change the tokens, which carry the mark.
    return tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)


@lru_cache(maxsize=8)
def fingerprint(tokenizer: Any) -> str:
    """Covers the base vocabulary only, so that tokens added later change nothing."""
    tokens = tokenizer.convert_ids_to_tokens(list(range(tokenizer.vocab_size)))
    return hashlib.sha256(json.dumps(tokens).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class TokenizerPin:
    name: str
    fingerprint: str

    @classmethod
    def of(cls, tokenizer: Any) -> "TokenizerPin":
        return cls(lasting_name(tokenizer.name_or_path), fingerprint(tokenizer))

    def open(self) -> Any:
        try:
            return open_tokenizer(self.name)
        except (OSError, ValueError) as error:
            raise OSError(
                f"The watermark file names the tokenizer {self.name}, which cannot be opened "
                "here. Say where it is now, with tokenizer= or --tokenizer."
            ) from error

    def check(self, tokenizer: Any) -> None:
        if fingerprint(tokenizer) != self.fingerprint:
            raise ValueError(
                f"Tokenizer mismatch: this watermark was saved for {self.name or 'a tokenizer'} "
                f"(vocabulary {self.fingerprint}), but {tokenizer.name_or_path or 'this one'} "
                f"has vocabulary {fingerprint(tokenizer)}. The mark lives in token ids, so it "
                "can only be read with the tokenizer that wrote it."
            )
