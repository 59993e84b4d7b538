"""Sentences to unit vectors, by any SentenceTransformer."""

import os
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol, runtime_checkable

import numpy as np

from hfwm.arrays import Floats
from hfwm.running import preserve_rng_state, running
from hfwm.secrecy import PathLike, refuse_key
from hfwm.semantic.sentences import wording

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# A fast tokenizer changes its own settings in each call, and so cannot serve two threads at once.
_ONE_AT_A_TIME = threading.Lock()


@runtime_checkable
class Encoder(Protocol):
    """What hfwm uses of a `SentenceTransformer`."""

    def encode(
        self,
        sentences: list[str],
        /,
        *,
        prompt: str,
        normalize_embeddings: bool,
        show_progress_bar: bool,
    ) -> Floats: ...


type EncoderLike = Encoder | PathLike


def open_encoder(encoder: EncoderLike) -> Encoder:
    """Take a SentenceTransformer as it is, or load one from the Hub or a folder."""
    return _load(os.fspath(encoder)) if isinstance(encoder, str | os.PathLike) else encoder


@lru_cache(maxsize=2)
def _load(name: str) -> Encoder:
    from sentence_transformers import SentenceTransformer  # takes seconds

    refuse_key(name, "an encoder's name")
    with preserve_rng_state():  # or a seeded run would differ the first time
        return SentenceTransformer(name, trust_remote_code=False)


def embed(
    encoder: Encoder, sentences: Sequence[str], prompt: str, progress: bool = False
) -> Floats:
    """[sentences, width], each distinct sentence encoded once."""
    places: dict[str, int] = {}
    order = [places.setdefault(wording(sentence), len(places)) for sentence in sentences]
    with _ONE_AT_A_TIME, running(encoder, keep_mode=True):
        vectors = encoder.encode(
            list(places), prompt=prompt, normalize_embeddings=True, show_progress_bar=progress
        )
    return np.asarray(vectors, np.float32)[order]
