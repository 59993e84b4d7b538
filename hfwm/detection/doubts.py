"""Whether a mark would probably have shown in a text. It never changes a p-value or a flag.

A mark lies in free choices, and a model at a low temperature makes next to none. Yet even its text
has some tokens that look free, so only those above that share count. docs/statistics.md has the
rule, and benchmarks/verdicts.py measures it.
"""

from typing import NamedTuple

import numpy as np

from hfwm.arrays import Bools, Ids, compiled
from hfwm.detection.fitted import classifier_for
from hfwm.detection.reader import Reading
from hfwm.detection.selection import BOILERPLATE, SKIPPED, Selection
from hfwm.detection.token_features import REPEAT_REACH
from hfwm.loading import Tokenizer
from hfwm.results.score import Doubt

# So many free choices are needed in any case, and so many more for each nat of evidence.
LEAST_CHOICES, CHOICES_A_NAT = 20, 3
# Ordinary prose has about so many a token.
CHOICES_IN_PROSE = 0.25


class Guess(NamedTuple):
    """Which counted tokens look like free choices, and the share that do in predictable text."""

    is_free: Bools
    idle_share: float


def doubts(
    selection: Selection, tokenizer: Tokenizer | None, reading: Reading | None, nats: float
) -> list[Doubt | None]:
    """For each text, why a mark might not have reached this much evidence, or None."""
    is_free, idle_share = _guess(selection, tokenizer, reading)
    needed, lengths = LEAST_CHOICES + CHOICES_A_NAT * nats, np.diff(selection.starts)
    choices = selection.sum_by_text(is_free.astype(float)) - idle_share * np.diff(selection.bounds)
    n_skipped = selection.count_reasons()[:, [SKIPPED, BOILERPLATE]].sum(1)
    causes = [choices >= needed, n_skipped > lengths / 2, CHOICES_IN_PROSE * lengths < needed]
    names: list[Doubt | None] = [None, "mostly_skipped", "too_short", "too_predictable"]
    return [names[cause] for cause in np.select(causes, [0, 1, 2], 3).tolist()]


def _guess(selection: Selection, tokenizer: Tokenizer | None, reading: Reading | None) -> Guess:
    ids, starts, places = selection.ids, selection.starts, selection.places
    if reading is not None:
        return Guess(reading.log_prob[places] < reading.rival_log_probs[places, 0], 0.3)
    if tokenizer is None:
        return Guess(_are_new(ids, starts, 1)[places], 0.33)
    is_telling = classifier_for(tokenizer).are_uncommon(selection.tokens[:, 0])
    return Guess(_are_new(ids, starts, 2)[places] & is_telling, 0.25)


@compiled
def _are_new(ids: Ids, starts: Ids, length: int) -> Bools:
    """[all tokens], false where the text has lately had the same one or two tokens."""
    are_new, latest = np.ones(len(ids), np.bool_), np.zeros(2**14, np.int32) - 1
    for text in range(len(starts) - 1):
        first = starts[text] + length - 1
        for place in range(first, starts[text + 1]):
            token, before = ids[place], ids[place - length + 1]
            slot = (token + 7918 * before) % len(latest)
            other, latest[slot] = latest[slot], place
            if other >= max(first, place - REPEAT_REACH):
                are_new[place] = ids[other] != token or ids[other - length + 1] != before
    return are_new
