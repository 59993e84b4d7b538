"""SynthID as DeepMind's own library writes it, and SGLang after it."""

import operator
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from hfwm.arrays import Floats, Ids
from hfwm.errors import require
from hfwm.prf.foreign import synthid_text_bits
from hfwm.schemes.foreign.base import ForeignScheme, LayerKeys, hidden_keys, key_of_layers
from hfwm.schemes.synthid import MARKED_SHIFT
from hfwm.stats.laws import Binomial


class SynthIDText(ForeignScheme):
    """The mark of DeepMind's synthid-text. `from_synthid_text` and `from_sglang` make one."""

    keys: LayerKeys

    system: ClassVar[str] = "DeepMind's synthid-text or SGLang"
    hash_name: ClassVar[str] = "synthid-text-v1"

    def check_parameters(self) -> None:
        require(self.keys, "keys is empty.")

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        keys, hits = [key.reveal() for key in self.keys], np.zeros(tokens.shape)
        # A key that is given twice has the same bits twice, so it counts once.
        for bits in synthid_text_bits(keys, contexts, tokens).values():
            hits += bits
        return hits

    @property
    def null(self) -> Binomial:
        return Binomial(0.5, len({key.reveal() for key in self.keys}), MARKED_SHIFT)


def from_synthid_text(keys: Iterable[int], ngram_len: int = 5) -> SynthIDText:
    """Make a watermark that detects the text of DeepMind's synthid-text library.

    That is its source since June 2025. Its release 0.2.1 has the hash of transformers' SynthID, so
    read that one's text with `from_transformers`.

    Args:
        keys: The `keys` of its config, one for each layer, in their order.
        ngram_len: The `ngram_len` of its config: the context's width, plus one.

    Returns:
        A watermark for `Detector`. It cannot generate.

    Raises:
        ValueError: If the keys are no list of 64-bit integers, or `ngram_len` is under 2.

    Example:
        >>> wm = hfwm.from_synthid_text(keys=[654, 400, 836, 123, 340], ngram_len=5)
        >>> detector = hfwm.Detector(wm, tokenizer)
    """
    require(type(ngram_len) is int and ngram_len > 1, "ngram_len must be a whole number above 1.")
    try:
        listed = [operator.index(key) for key in keys]
    except TypeError:
        listed = []
    require(
        listed and all(-(2**63) <= key < 2**64 for key in listed),
        "keys must be a list of 64-bit integers, one for each layer.",
    )
    unsigned = [key % 2**64 for key in listed]
    return SynthIDText(
        key_of_layers(unsigned), keys=hidden_keys(unsigned), context_width=ngram_len - 1
    )
