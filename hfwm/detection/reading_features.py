"""What a reading says about how sure the generating model was. None of it involves the key."""

from itertools import pairwise

import numpy as np
from scipy import ndimage, special

from hfwm.arrays import Floats, Ids
from hfwm.detection.reader import Reading
from hfwm.detection.selection import Selection
from hfwm.detection.token_features import MAX_MATCH, pattern_features

# Text is sampled below temperature 1 and with truncation, which is sharper than a reader's view.
SHARPNESS = 1.8


def reading_features(
    reading: Reading, selection: Selection, surprise: Floats | None, correlation: Floats | float
) -> Floats:
    """[counted, features], the replay network's inputs. Its weights depend on this order.

    Args:
        reading: Of all the selection's tokens.
        selection: The texts, and the tokens that count.
        surprise: [counted], the fitted test's guess. Without a tokenizer there is none.
        correlation: Below 1 if the scheme mixes fresh noise into its PRF values.
    """
    texts = (slice(*bounds) for bounds in pairwise(selection.starts))
    read = np.concatenate([_of_text(reading[text], selection.ids[text]) for text in texts])
    patterns, zeros = pattern_features(selection), np.zeros(len(selection.places))
    matches = np.hstack(np.divmod(patterns[:, :2], MAX_MATCH + 1)) / 2 - 1
    widths = patterns[:, -1:] == np.arange(1, 5)
    guess = (zeros, zeros) if surprise is None else (surprise, zeros + 1)
    noise = zeros + 3 * np.sqrt(1 - np.square(correlation))
    columns = [read[selection.places], matches, widths, *guess, noise]
    return np.column_stack(columns).astype(np.float32)


def _of_text(reading: Reading, ids: Ids) -> Floats:
    log_prob, entropy = np.maximum(reading.log_prob, -12), np.minimum(reading.entropy, 6)
    rivals = np.maximum(reading.rival_log_probs, -14)
    lead = log_prob - rivals[:, 0]
    all_rivals = special.logsumexp(SHARPNESS * rivals, axis=1)
    this_step = [
        log_prob / 3,
        np.exp(log_prob),
        entropy / 2,
        2 * np.tanh(lead / 4),
        lead.clip(-2, 2),
        *(rivals[:, [0, 1, 2, 4, 8, 15]].T / 4 + 1),
        np.exp(rivals[:, 0]),
        (SHARPNESS * log_prob - all_rivals).clip(-12, 12) / 5,
        np.exp(SHARPNESS * rivals[:, 0] - all_rivals),
        (np.exp(rivals) * (rivals > log_prob[:, None])).sum(1),  # how deep in the nucleus it lies
    ]
    # How the text nearby compares with what the reader expected tells the temperature, and the fit.
    nearby = [
        np.log1p(np.minimum(np.arange(len(ids)), 200)) / 2 - 2,
        *(3 * _average(log_prob + entropy, 201), _average(log_prob + entropy, 13)),
        *(_average(log_prob, 201) + 1, _average(log_prob, 13) + 1),
        *(_average(entropy, 201) - 1.5, 20 * _average(log_prob < -5, 201)),
        *(_shifted(log_prob, by) / 3 for by in (1, 2, 3, 4, -1, -2)),
        *(_shifted(entropy, by) / 2 for by in (1, 2, -1)),
    ]
    # A token that recurs probably came from the prompt, which the reader has not seen.
    pairs = _shifted(ids, 1) << 31 | ids
    recurring = [*_seen(ids, ids), *_seen(pairs, pairs), *_seen(reading.rivals[:, 0], ids)]
    return np.stack([*this_step, *nearby, *recurring], 1, dtype=np.float32)


def _average(values: np.ndarray, width: int) -> Floats:
    total = ndimage.uniform_filter1d(values.astype(float), width, mode="constant")
    count = ndimage.uniform_filter1d(np.ones(len(values)), width, mode="constant")
    return total / (count + 2 / width)


def _shifted(values: np.ndarray, by: int) -> np.ndarray:
    return np.pad(values, 4)[4 - by :][: len(values)]


def _seen(wanted: Ids, sequence: Ids) -> tuple[Floats, Floats]:
    """Whether each wanted value stands in the sequence before that position, and after it."""
    distinct, first = np.unique(sequence, return_index=True)
    last = len(sequence) - 1 - np.unique(sequence[::-1], return_index=True)[1]
    slot = np.searchsorted(distinct, wanted).clip(max=len(distinct) - 1)
    found, here = distinct[slot] == wanted, np.arange(len(sequence))
    return found & (first[slot] < here), found & (last[slot] > here)
