"""Finds the stream, which is the voice and the payload, under which a text scores highest.

The p-value is multiplied by the number of all streams. So a search that overlooks the best one
loses power, and never validity.
"""

import numpy as np
from scipy import special

from hfwm.arrays import Floats, Ids
from hfwm.detection.statistics import Statistic

# Up to this many streams, each is scored on every token.
FEW_STREAMS = 32
# Among more, each round scores the next so many tokens, and then keeps this share of the streams.
TOKENS_A_ROUND, KEPT_SHARE = 40, 0.3
SCORES_AT_ONCE = 2**15


def best_streams(statistic: Statistic, streams: Ids) -> tuple[Ids, Floats]:
    """Each text's best stream, and the scores of the counted tokens under those."""
    selection = statistic.selection
    counts = np.diff(selection.bounds)
    candidates = shortlists(
        statistic, [*map(slice, selection.bounds[:-1], selection.bounds[1:])], streams
    )
    best, highest = np.zeros(len(counts), np.int64), np.full(len(counts), -np.inf)
    best_values = np.zeros(len(selection.places))
    for of_each_text in candidates.T:
        values = statistic.values(np.repeat(of_each_text, counts), slice(None))
        totals = selection.sum_by_text(values)
        is_better = totals > highest
        best[is_better], highest[is_better] = of_each_text[is_better], totals[is_better]
        np.copyto(best_values, values, where=np.repeat(is_better, counts))
    return best, best_values


def shortlists(statistic: Statistic, runs: list[slice], streams: Ids) -> Ids:
    """[runs, few], the streams that are worth scoring on every token of each run."""
    if len(streams) <= FEW_STREAMS:
        return np.broadcast_to(streams, (len(runs), len(streams)))
    return np.array([shortlist(statistic, run, streams) for run in runs])


def shortlist(statistic: Statistic, run: slice, streams: Ids) -> Ids:
    """The few streams that score highest on a run of counted tokens, by rounds of elimination."""
    # The tokens whose scores vary most tell the most, so they come first.
    waiting = run.start + np.argsort(-statistic.variances[run], kind="stable")
    totals = np.zeros(len(streams))
    while len(streams) > FEW_STREAMS:
        tokens, waiting = waiting[:TOKENS_A_ROUND], waiting[TOKENS_A_ROUND:]
        step = SCORES_AT_ONCE // TOKENS_A_ROUND
        for at in range(0, len(streams) if len(tokens) else 0, step):
            totals[at : at + step] += statistic.rough_totals(streams[at : at + step], tokens)
        n_kept = max(FEW_STREAMS, int(KEPT_SHARE * len(streams)) if len(waiting) else 0)
        kept = np.argpartition(-totals, n_kept - 1)[:n_kept]
        streams, totals = streams[kept], totals[kept]
    return streams


def best_of_many(z_scores: Floats, n_streams: int) -> Floats:
    """Lower the best stream's z-score to that of a single try which would be as surprising.

    People flag a z-score above 4, and the best of thousands of streams reaches that by chance.
    """
    log_tails = np.minimum(special.log_ndtr(-z_scores) + np.log(n_streams), np.log(0.5))
    return np.minimum(z_scores, -special.ndtri_exp(log_tails))
