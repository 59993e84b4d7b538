"""The Gumbel watermarks of Meta's textseal package."""

from typing import ClassVar

import numpy as np

from hfwm.errors import require
from hfwm.keys import KeyLike
from hfwm.prf import foreign
from hfwm.schemes.base import Ids
from hfwm.schemes.foreign.base import ForeignScheme
from hfwm.schemes.gumbel import RaceScheme
from hfwm.schemes.textseal import TextSeal2, fuse
from hfwm.stats.tails import Floats

HASHES = {
    "textseal": (foreign.meta_13_bit_input, foreign.meta_13_bit),
    "hires": (foreign.meta_53_bit_input, foreign.meta_53_bit),
}
KEY_B_OFFSET = 12345


class MetaTextSeal(ForeignScheme, RaceScheme):
    mixing_alpha: float = 0.5
    prf: str = "textseal"
    textseal2: bool = False
    scoring_method: str = "v2"

    writer: ClassVar[str] = "Meta's textseal"
    hash_name: ClassVar[str] = "meta-textseal-v1"

    def check_parameters(self) -> None:
        require(0 <= self.mixing_alpha <= 1, "mixing_alpha must be from 0 to 1.")
        require(self.prf in HASHES, 'prf must be "textseal" (13 bits) or "hires" (53 bits).')
        require(self.scoring_method in ("v1", "v2"), 'scoring_method must be "v1" or "v2".')
        require(self.context_width <= len(foreign.META_PRIMES), "ngram must be at most 10.")
        require(self.prf != "hires" or self.context_width == 3, 'The "hires" hash has ngram=3.')

    @property
    def shares(self) -> tuple[float, ...]:
        return (1.0,) if self.textseal2 else (self.mixing_alpha, 1 - self.mixing_alpha)

    @property
    def clock_correlation(self) -> float:
        return TextSeal2.rho if self.textseal2 else 1.0

    def uniforms(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        mix, finish = HASHES[self.prf]
        key, mixed = self.secret.reveal(), mix(contexts, tokens)
        both = [finish(key, mixed), finish(key + KEY_B_OFFSET, mixed)]
        return [fuse(*both)] if self.textseal2 else both

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        # The hash sees only a weighted sum, so n-grams with the same sum are repeats.
        counted = tokens if self.scoring_method == "v2" else np.zeros_like(tokens)
        return HASHES[self.prf][0](contexts, counted).view(np.int64)


def from_textseal(
    key: KeyLike,
    *,
    ngram: int,
    mixing_alpha: float = 0.5,
    prf: str = "textseal",
    textseal2: bool = False,
    scoring_method: str = "v2",
) -> MetaTextSeal:
    """Read text that Meta's textseal marked.

    Args:
        key: Its `secret_key`.
        ngram: Its context width.
        mixing_alpha: The chance of its first key. For its single-key Gumbel mark, pass 1.
        prf: "textseal" for its 13-bit hash, or "hires" for its 53-bit one.
        textseal2: Whether the text is TextSeal2's.
        scoring_method: Count each (context, token) once, "v2", or each context once, "v1".
    """
    return MetaTextSeal(
        key,
        context_width=ngram,
        mixing_alpha=mixing_alpha,
        prf=prf,
        textseal2=textseal2,
        scoring_method=scoring_method,
    )
