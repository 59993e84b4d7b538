"""The Gumbel watermarks of Meta's textseal package."""

from dataclasses import field
from typing import ClassVar, Literal

import numpy as np

from hfwm.arrays import Floats, Ids
from hfwm.errors import require
from hfwm.keys import KeyLike
from hfwm.prf import foreign
from hfwm.schemes.foreign.base import ForeignScheme, SecondKey
from hfwm.schemes.parameters import OMITTED_AT_DEFAULT, Probability
from hfwm.schemes.race import RaceScheme
from hfwm.schemes.textseal import TextSeal2, fuse

HASHES = {
    "textseal": (foreign.meta_13_bit_input, foreign.meta_13_bit),
    "hires": (foreign.meta_53_bit_input, foreign.meta_53_bit),
}
KEY_B_OFFSET = 12345


class MetaTextSeal(ForeignScheme, RaceScheme):
    """The mark of Meta's textseal. `from_textseal` makes one, and explains the parameters."""

    mixing_alpha: Probability = 0.5
    prf: Literal["textseal", "hires"] = "textseal"
    textseal2: bool = False
    scoring_method: Literal["v1", "v2"] = "v2"
    key_b: SecondKey = field(default=None, metadata=OMITTED_AT_DEFAULT)

    system: ClassVar[str] = "Meta's textseal"
    hash_name: ClassVar[str] = "meta-textseal-v1"

    def check_parameters(self) -> None:
        require(self.key_b != self.key, "secret_key_b must differ from the first key.")
        require(self.context_width <= len(foreign.META_PRIMES), "ngram must be at most 10.")
        require(self.prf != "hires" or self.context_width == 3, 'The "hires" hash has ngram=3.')

    @property
    def shares(self) -> tuple[float, ...]:
        return (1.0,) if self.textseal2 else (self.mixing_alpha, 1 - self.mixing_alpha)

    @property
    def clock_correlation(self) -> float:
        return TextSeal2.rho if self.textseal2 else 1.0

    def prf_values(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        mix, finish = HASHES[self.prf]
        key, mixed = self.secret.reveal(), mix(contexts, tokens)
        key_b = self.key_b.reveal() if self.key_b else key + KEY_B_OFFSET
        both = [finish(key, mixed), finish(key_b, mixed)]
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
    prf: Literal["textseal", "hires"] = "textseal",
    textseal2: bool = False,
    scoring_method: Literal["v1", "v2"] = "v2",
    secret_key_b: KeyLike | None = None,
) -> MetaTextSeal:
    """Make a watermark that detects the text of Meta's textseal package.

    Args:
        key: Its `secret_key`.
        ngram: Its context width.
        mixing_alpha: The chance of its first key. For its single-key Gumbel mark, pass 1.
        prf: "textseal" for its 13-bit hash, or "hires" for its 53-bit one.
        textseal2: Whether the text is TextSeal2's.
        scoring_method: Count each (context, token) once, "v2", or each context once, "v1".
        secret_key_b: Its second key, if that is not the first plus 12345.

    Returns:
        A watermark for `Detector`. It cannot generate.

    Raises:
        ValueError: If the settings do not go together.

    Example:
        >>> detector = hfwm.Detector(hfwm.from_textseal(42, ngram=3), tokenizer)
    """
    return MetaTextSeal(
        key,
        context_width=ngram,
        mixing_alpha=mixing_alpha,
        prf=prf,
        textseal2=textseal2,
        scoring_method=scoring_method,
        key_b=secret_key_b,  # type: ignore[arg-type]
    )
