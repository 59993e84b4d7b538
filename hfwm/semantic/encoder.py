"""Sentences to unit vectors, by any SentenceTransformer."""

import os
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hfwm.models import borrowed_stream
from hfwm.products import fast_products
from hfwm.semantic.sentences import wording
from hfwm.stats.tails import Floats

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# A fast tokenizer changes its own settings in each call, and so cannot serve two threads at once.
_ONE_AT_A_TIME = threading.Lock()


def open_encoder(encoder: Any) -> Any:
    """Take a SentenceTransformer as it is, or load one from the Hub or a folder."""
    return _load(os.fspath(encoder)) if isinstance(encoder, str | os.PathLike) else encoder


@lru_cache(maxsize=2)
def _load(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    with borrowed_stream():  # or a seeded run would differ the first time
        return SentenceTransformer(name, trust_remote_code=False)


def embed(encoder: Any, sentences: Sequence[str], prompt: str, progress: bool = False) -> Floats:
    """[sentences, width], each distinct sentence encoded once."""
    places: dict[str, int] = {}
    order = [places.setdefault(wording(sentence), len(places)) for sentence in sentences]
    with _ONE_AT_A_TIME, fast_products(encoder):
        vectors = encoder.encode(
            list(places), prompt=prompt, normalize_embeddings=True, show_progress_bar=progress
        )
    return np.asarray(vectors, np.float32)[order]
