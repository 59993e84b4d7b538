"""A result's tokens or sentences, one by one."""

from dataclasses import dataclass, field

import numpy as np

from hfwm.arrays import Floats, Ids
from hfwm.results.score import UnitScores

# A shade pools this many counted units, so that a view does not spell out the green list. The
# pools do not overlap: each step of a sliding window would tell what came in and what went out.
POOL = 5
SHADE_Z_SCORES = (0.8, 1.6, 2.6)
SHADE_NAMES = ("none", "some", "more", "strong")


@dataclass(frozen=True, slots=True)
class Unit:
    """One token or sentence of a checked text.

    The last three fields come from exact PRF values, and are as secret as the key.

    Attributes:
        start: Where it begins, in characters of the text or in positions of the ids.
        end: One past where it ends.
        counted: Whether it is part of the score.
        reason: Why not, such as "context", "repeat" or "skipped".
        shade: From 0 to 3, how far the evidence here stands above chance. Safe to show.
        evidence: What it adds to the score.
        z_score: The standard score of that.
        running_z: The standard score of the text up to here.
    """

    start: int
    end: int
    counted: bool
    reason: str | None
    shade: int
    evidence: float = field(repr=False)
    z_score: float = field(default=0.0, repr=False)
    running_z: float = field(default=0.0, repr=False)


def build_units(spans: Ids, scores: UnitScores) -> list[Unit]:
    """Join the [units, 2] spans of a text with their scores."""
    counted = scores.reason_codes == 0
    excess, variances = scores.values - scores.means, scores.variances

    shades = np.zeros(len(counted), int)
    if n_pools := len(excess) // POOL:
        pools = np.minimum(np.arange(len(excess)) // POOL, n_pools - 1)
        pooled = standard_score(np.bincount(pools, excess), np.bincount(pools, variances))
        shades[counted] = np.digitize(pooled, SHADE_Z_SCORES)[pools]

    evidence, z_scores = np.zeros((2, len(counted)))
    evidence[counted], z_scores[counted] = scores.values, standard_score(excess, variances)
    running = np.append(0, standard_score(excess.cumsum(), variances.cumsum()))[counted.cumsum()]

    reasons = [scores.reasons[code] for code in scores.reason_codes.tolist()]
    figures = (column.tolist() for column in (shades, evidence, z_scores, running))
    return list(map(Unit, *spans.reshape(-1, 2).T.tolist(), counted.tolist(), reasons, *figures))


def standard_score(excess: np.ndarray, variance: np.ndarray) -> Floats:
    """The z-score of sums that lie so far above their means. It is 0 for an empty sum."""
    return excess / np.sqrt(np.maximum(variance, 1e-12))
