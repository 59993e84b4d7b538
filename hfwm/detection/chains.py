"""Hidden Markov chains that label each token marked or not, as compiled loops.

A marked token counts with its likelihood ratio, and an unmarked one with 1. Averaged over all
labellings, the product of those is the text's ratio E, whose mean over a random key is 1.
"""

import math

import numpy as np
from numba.extending import register_jitable

from hfwm.arrays import Floats, Ids, compiled

# The columns of a [chains, 5] array: the prior weight, the chances of starting marked, of entering
# a passage and of leaving one, and the share of a passage's tokens that follow their ratio.
WEIGHT, START, ENTER, LEAVE, SHARE = range(5)
GUIDE = 256  # The entries of the index that `sample_ratios` looks a uniform up in.


@compiled
def log_ratio(ratios: Floats, chains: Floats, n_entries: int, ends_text: bool) -> float:
    """ln of the total over the labellings with a passage.

    Passages begin in the first `n_entries` tokens. Unless these tokens end the text, one that is
    still going on must be left.
    """
    total = -np.inf
    for chain in chains:
        weight, enter, leave, share = chain[WEIGHT], chain[START], chain[LEAVE], chain[SHARE]
        before, inside, after, log_scale = 1.0, 0.0, 0.0, 0.0
        for t in range(len(ratios)):
            entering = (before + after) * enter
            before, after = before * (1 - enter), after * (1 - enter) + inside * leave
            inside = (inside * (1 - leave) + entering) * (1 - share + share * ratios[t])
            enter = chain[ENTER] if t + 1 < n_entries else 0.0
            if inside > 1e100:
                before, inside, after = before * 1e-100, inside * 1e-100, after * 1e-100
                log_scale += math.log(1e100)
        after += inside if ends_text else inside * leave
        total = np.logaddexp(total, log_scale + np.log(weight * after))
    return total


@compiled
def forward_backward(ratios: Floats, chain: Floats) -> tuple[float, Floats]:
    """ln of one chain's total over all labellings, and each token's chance of being marked."""
    enter, leave, share = chain[ENTER], chain[LEAVE], chain[SHARE]
    chances, predicted, log_total = np.empty(len(ratios)), chain[START], math.log(chain[WEIGHT])
    for t, ratio in enumerate(ratios):
        marked = predicted * (1 - share + share * ratio)
        total = marked + (1 - predicted)
        log_total += math.log(total)
        chances[t] = marked / total
        predicted = chances[t] * (1 - leave) + (1 - chances[t]) * enter
    if leave > 0:
        for t in range(len(ratios) - 2, -1, -1):
            predicted = chances[t] * (1 - leave) + (1 - chances[t]) * enter
            later = chances[t + 1]
            chances[t] *= (1 - leave) * later / predicted + leave * (1 - later) / (1 - predicted)
    return log_total, chances


@compiled
def sample_ratios(
    kinds: Ids,
    ratios: Floats,
    pmfs: Floats,
    chains: Floats,
    n_entries: int,
    n_samples: int,
    rng: np.random.Generator,
) -> Floats:
    """[samples] of `log_ratio`, for texts with passages that are marked as the chains expect.

    Token t has the ratio `ratios[kinds[t], level]`. Unmarked, its level follows `pmfs[kinds[t]]`.
    """
    cdfs = np.empty((2, *pmfs.shape))  # unmarked and marked
    guides = np.empty((2, len(pmfs), GUIDE), np.int16)
    for kind in range(len(pmfs)):
        cdfs[0, kind], cdfs[1, kind] = pmfs[kind].cumsum(), (pmfs[kind] * ratios[kind]).cumsum()
        for state in range(2):
            cdfs[state, kind] /= cdfs[state, kind, -1]
            guides[state, kind] = np.searchsorted(cdfs[state, kind], np.arange(GUIDE) / GUIDE)

    samples, sampled, weights = (
        np.empty(n_samples),
        np.empty(len(kinds)),
        chains[:, WEIGHT].cumsum(),
    )
    for n in range(n_samples):
        start = n_entries
        while start >= n_entries:  # only a labelling with a passage will do
            chain = chains[np.searchsorted(weights, rng.random() * weights[-1])]
            start = 0 if rng.random() < chain[START] else _wait(chain[ENTER], rng)
        stop = start + _wait(chain[LEAVE], rng)
        for t, kind in enumerate(kinds):
            if t == stop:
                start = stop + _wait(chain[ENTER], rng)
                start = start if start < n_entries else len(kinds)
                stop = start + _wait(chain[LEAVE], rng)
            state, u = int(t >= start and rng.random() < chain[SHARE]), rng.random()
            level = guides[state, kind, int(u * GUIDE)]
            while cdfs[state, kind, level] <= u:
                level += 1
            sampled[t] = ratios[kind, level]
        samples[n] = log_ratio(sampled, chains, n_entries, True)
    return samples


@register_jitable
def _wait(chance: float, rng: np.random.Generator) -> int:
    """The number of tokens until something with this chance at each happens: 1 or more."""
    return 1 + int(math.log1p(-rng.random()) / math.log1p(-chance))
