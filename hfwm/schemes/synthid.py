"""Dathathri et al. (2024)."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from hfwm import kernels
from hfwm.arrays import Floats, Ids, compiled
from hfwm.prf import philox
from hfwm.sampling.candidates import NARROW, row_chunks, suits_numpy
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.stats.laws import Binomial

# Smaller than usual: the first rounds use up a token's entropy, and the later ones add only noise.
MARKED_SHIFT = 0.8
ROUNDS_AT_ONCE = 10


def tournament(probs: Tensor, words: Tensor, depth: int) -> Tensor:
    """The distribution of the last round's winner. Triton compiles this, so it is kept plain."""
    for layer in range(depth):
        winners = probs * ((words >> layer) & 1)
        # With bits g, the better of two samples follows p * (1 + g - E[g]). Rounding can put E[g]
        # past 1.
        rest = 1 - winners.sum(1)[:, None]
        probs = winners + probs * (rest * (rest > 0))
    return probs


def tournament_of_teams(probs: Tensor, words: Tensor, depth: int) -> Tensor:
    """The same for a whole vocabulary on a CPU, in place.

    Tokens whose next ten bits agree fare alike in those rounds, so they play as one team.
    """
    for first in range(0, depth, ROUNDS_AT_ONCE):
        rounds = min(ROUNDS_AT_ONCE, depth - first)
        masses = torch.zeros(len(probs), 2**rounds, dtype=torch.float64)
        _add_up_teams(probs.numpy(), words.numpy(), first, masses.numpy())
        gains = tournament(masses, torch.arange(2**rounds), rounds) / masses
        _scale_teams(probs.numpy(), words.numpy(), first, gains.nan_to_num().numpy())
    return probs


@compiled
def _add_up_teams(probs: Floats, words: Ids, shift: int, masses: Floats) -> None:
    mask = masses.shape[1] - 1
    for row in range(len(probs)):
        for column in range(probs.shape[1]):
            masses[row, np.uint32(words[row, column] >> shift & mask)] += probs[row, column]


@compiled
def _scale_teams(probs: Floats, words: Ids, shift: int, gains: Floats) -> None:
    mask = gains.shape[1] - 1
    for row in range(len(probs)):
        for column in range(probs.shape[1]):
            probs[row, column] *= gains[row, np.uint32(words[row, column] >> shift & mask)]


class SynthID(TokenScheme):
    """DeepMind's distortion-free watermark, on hfwm's own hash.

    Sampled tokens meet in a knockout tournament, in which pseudorandom bits decide each round.
    Choose it to compare with published work. To read text that transformers' own SynthID marked,
    use `from_transformers`. From Dathathri et al., "Scalable watermarking for identifying large
    language model outputs" (Nature, 2024).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        depth: The number of rounds, up to 32. More give a stronger mark and less varied answers.
        context_width: How many generated tokens seed each step. Fewer survive edits better.
        deduplicate_contexts: Where a repeated context is looked for: "single_turn", "all", "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        voices: How many independent sets of PRF values the answers are spread over.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.SynthID(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    depth: Annotated[int, Field(ge=1, le=32)] = 30

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        probs, words = logits.softmax(1), philox.words(self.hash_key, contexts, tokens).int()
        if kernels.can_use_triton(probs):
            return kernels.each_row(tournament, probs, words, self.depth).log()
        if suits_numpy(probs) and probs.shape[1] > 4 * NARROW:
            return tournament_of_teams(probs, words, self.depth).log_()
        chunks = zip(row_chunks(probs), row_chunks(words), strict=True)
        return torch.cat([tournament(*chunk, self.depth) for chunk in chunks]).log_()

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        words = philox.words(self.hash_key, contexts, tokens)
        return np.bitwise_count(words & (2**self.depth - 1)).astype(float)

    @property
    def null(self) -> Binomial:
        return Binomial(0.5, self.depth, MARKED_SHIFT)

    @property
    def is_deterministic(self) -> bool:
        return True
