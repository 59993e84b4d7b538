"""Turns each input into token ids that can be traced back to it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import dropwhile
from typing import Any

import numpy as np

from hfwm.detection.cleanup import CleanText, clean
from hfwm.detection.inputs import Source
from hfwm.schemes.base import Ids


@dataclass(frozen=True, slots=True)
class Document:
    ids: Ids
    sha256: str
    # For text. Offsets cost time, so they are computed only when asked for.
    text: CleanText | None = None
    tokenizer: Any = None
    encoding: Any = None
    # For ids: where each stood in the row as given.
    positions: Ids | range | None = None
    # The text before its clean-up, which `spans` index.
    given: str | None = None

    def spans(self, tokens: Ids) -> Ids:
        """[n, 2], where these tokens are in the input as given."""
        if self.text is None:
            return np.asarray(self.positions, np.int64)[tokens, None] + np.arange(2)
        if not self.tokenizer.is_fast:
            raise ValueError("This tokenizer gives no character offsets. Pass token ids instead.")
        encoding = self.encoding or _backend(self.tokenizer, len(self.tokenizer)).encode(
            self.text.text, add_special_tokens=False
        )
        spans = np.array([encoding.token_to_chars(token) for token in tokens.tolist()], np.int64)
        return self.text.original_spans(spans.reshape(-1, 2))


def encode(sources: list[Source], tokenizer: Any, offsets: bool = False) -> list[Document]:
    texts = [item for item in sources if isinstance(item.content, str)]
    encoded = _encode_texts(texts, tokenizer, offsets)
    special = set(tokenizer.all_special_ids if tokenizer and len(texts) < len(sources) else ())
    return [
        next(encoded)
        if isinstance(item.content, str)
        else _trim(item.content, item, tokenizer, special)
        for item in sources
    ]


def _trim(ids: Ids, item: Source, tokenizer: Any, special: set[int]) -> Document:
    """Drop the prompt, and padding and other special tokens at both ends as decoding would."""
    start, stop = 0, len(ids)
    if prompt := item.prompt:
        if isinstance(prompt, str) and tokenizer is not None:
            prompt = tuple(tokenizer.encode(prompt, add_special_tokens=False))
        prompt_ids = list(dropwhile(special.__contains__, prompt))
        lead = next((at for at in range(stop) if ids[at] not in special), stop)
        if ids[lead : lead + len(prompt_ids)].tolist() == prompt_ids:
            start = lead + len(prompt_ids)
    if start < stop and (ids[start] in special or ids[-1] in special):
        ordinary = start + np.flatnonzero(~np.isin(ids[start:], list(special)))
        start, stop = (ordinary[0], ordinary[-1] + 1) if len(ordinary) else (0, 0)
    positions = range(start, stop) if item.positions is None else item.positions[start:stop]
    ids = ids[start:stop]
    return Document(ids, hashlib.sha256(ids.astype("<u4").data).hexdigest(), positions=positions)


def prepare(item: Source, tokenizer: Any) -> tuple[str, CleanText]:
    """A text's SHA-256, and what is to be scored of it: cleaned, and without its prompt."""
    # Half an emoji, as a cut in JavaScript leaves, becomes "?".
    data = str(item.content).encode(errors="replace")
    text, prompt = data.decode(), item.prompt or ""
    if not isinstance(prompt, str):
        prompt = tokenizer.decode(list(prompt), skip_special_tokens=True)
    lead = text.startswith("\ufeff")
    start = lead + len(prompt) if text.startswith(prompt, lead) else 0
    return hashlib.sha256(data).hexdigest(), clean(text, start)


def _encode_texts(texts: list[Source], tokenizer: Any, offsets: bool) -> Iterator[Document]:
    if tokenizer is None:
        raise ValueError(
            "Detecting text needs the writer's tokenizer: Detector(wm, tokenizer). "
            "Without one, pass token ids."
        )
    prepared = [prepare(item, tokenizer) for item in texts]
    plain = [cleaned.text for _, cleaned in prepared]
    if tokenizer.is_fast:
        backend = _backend(tokenizer, len(tokenizer))
        encode_batch = backend.encode_batch if offsets else backend.encode_batch_fast
        encodings = encode_batch(plain, add_special_tokens=False)
        rows = (encoding.ids for encoding in encodings)
    else:
        encodings = [None] * len(plain)
        rows = tokenizer(plain, add_special_tokens=False, verbose=False)["input_ids"]
    for item, row, (digest, own), encoding in zip(texts, rows, prepared, encodings, strict=True):
        ids = np.fromiter(row, np.int64, len(row))
        kept = encoding if offsets else None
        yield Document(ids, digest, own, tokenizer, kept, given=str(item.content))


@lru_cache(maxsize=8)
def _backend(tokenizer: Any, vocabulary_size: int) -> Any:
    """A private copy, because the user's keeps the padding and truncation of its last call."""
    backend = tokenizer.backend_tokenizer
    backend = type(backend).from_str(backend.to_str())
    backend.no_padding()
    backend.no_truncation()
    return backend
