"""Wu et al. (2024)."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from hfwm.arrays import Floats, Ids, compiled
from hfwm.prf import philox
from hfwm.sampling.candidates import NARROW, suits_numpy
from hfwm.schemes.parameters import Share
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.stats.laws import Binomial

N_BUCKETS = 1024


class DiPmark(TokenScheme):
    """A gentle distortion-free watermark, which leaves the least evidence of all.

    It lines the candidates up in a pseudorandom order, and moves probability from the front of the
    line to the back. Choose it where answers must stay as random as can be, and are long. From Wu
    et al., "A Resilient and Accessible Distribution-Preserving Watermark for Large Language Models"
    (2024).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        alpha: How much probability moves, up to 0.5.
        gamma: A token counts as evidence when it is behind this share of the line.
        context_width: How many generated tokens seed each step. Fewer survive edits better.
        deduplicate_contexts: Where a repeated context is looked for: "single_turn", "all", "none".
        skip_between: Pairs of delimiters, such as ("<tool_call>", "</tool_call>"), to leave alone.
        voices: How many independent sets of PRF values the answers are spread over.
        payload_bits: The size of a number that the mark carries. See `with_payload`.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> wm = hfwm.DiPmark(hfwm.new_key())
        >>> with wm.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
        >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
        'watermarked'
    """

    alpha: Annotated[float, Field(gt=0, le=0.5)] = 0.45
    gamma: Share = 0.5

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> Tensor:
        probs, uniforms = logits.softmax(1), philox.uniforms(self.hash_key, contexts, tokens)
        cuts = self.alpha, 1 - self.alpha
        if suits_numpy(probs) and probs.shape[1] > NARROW:
            marked = np.zeros(probs.shape, np.float32)
            _add_mass_beyond(probs.numpy(), uniforms.numpy(), np.array(cuts), marked)
            with np.errstate(divide="ignore"):  # torch's logarithm is slow on zeros
                return torch.from_numpy(np.log(marked, out=marked))
        order = uniforms.argsort(dim=1, stable=True)
        probs = probs.gather(1, order)
        cumulative = probs.cumsum(1)
        # A token gets its mass beyond alpha, and that beyond 1 - alpha once more. Taking
        # differences of the cumulative sums instead would round small probabilities to 0.
        once, twice = ((cumulative - cut).relu().minimum(probs) for cut in cuts)
        return torch.empty_like(probs).scatter_(1, order, once + twice).log_()

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        return (philox.uniforms(self.hash_key, contexts, tokens) >= self.gamma).astype(float)

    @property
    def null(self) -> Binomial:
        return Binomial(1 - self.gamma)

    def prf_values(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        return [philox.uniforms(self.hash_key, contexts, tokens)]


@compiled
def _add_mass_beyond(probs: Floats, uniforms: Floats, cuts: Floats, out: Floats) -> None:
    """`reweight` without its sort. Only the bucket of the line that a cut falls in needs order."""
    for row in range(len(probs)):
        p, u, own = probs[row], uniforms[row], out[row]
        masses = np.zeros(N_BUCKETS + 1)
        for token in range(len(p)):
            masses[np.uint32(u[token] * N_BUCKETS) + 1] += p[token]
        before = masses.cumsum()
        for cut in cuts:
            bucket = np.searchsorted(before, cut, "right") - 1
            low, high = np.float32(bucket / N_BUCKETS), np.float32((bucket + 1) / N_BUCKETS)
            for token in range(len(p)):
                own[token] += p[token] * (u[token] >= high)
            members, cumulative = np.flatnonzero((u >= low) & (u < high)), before[bucket]
            for token in members[np.argsort(u[members], kind="mergesort")]:
                cumulative += p[token]
                own[token] += min(max(cumulative - cut, 0), p[token])
