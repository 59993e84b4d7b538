"""What a text says by itself about where its model had a choice. None of it involves the key.

A word that begins a phrase was usually one of many, while the rest of a word, or of a phrase that
the text has had before, was nearly certain. The fitted score depends on these definitions.
"""

import math

import numpy as np

from hfwm.arrays import Codes, Ids, compiled
from hfwm.detection.selection import Selection
from hfwm.sampling.repeats import NO_TOKEN

# A token's spelling bears on the tokens this far from it.
OFFSETS = (-2, -1, 0, 1, 2)
# Repeats are looked for this far around a token, so that other text in a document changes little.
REPEAT_REACH, MAX_MATCH, MAX_COUNT = 320, 5, 4
# How many values each column of `pattern_features` takes.
PATTERN_SIZES = ((MAX_MATCH + 1) ** 2, (MAX_MATCH + 1) ** 2, (MAX_COUNT + 1) ** 2, 8, 5)


def spelling_features(text: str, token: int) -> list[float]:
    """Describe a token by the text that it adds, and by its id, which follows its frequency."""
    word = text.strip()
    starts_word = text[:1].isspace()
    return [
        math.log1p(token) / 3 - 2.5,
        min(len(word), 12) / 4 - 1,
        len(word) == 1,
        starts_word,
        word.isalpha(),
        word.isalpha() and not starts_word,
        word[:1].isupper(),
        word.isdigit(),
        bool(word) and not any(character.isalnum() for character in word),
        "\n" in text,
        not word,
        not text.isascii(),
    ]


def pattern_features(selection: Selection) -> Codes:
    """[counted, columns] small whole numbers: how each token repeats others, and its place."""
    return _patterns(selection.ids, selection.starts, selection.places, selection.contexts)


@compiled
def _patterns(ids: Ids, starts: Ids, places: Ids, contexts: Ids) -> Codes:
    # For each token: its longest match with text before it and after it, and its count in each.
    earlier, later, n_earlier, n_later = np.zeros((4, len(ids) + 1), np.uint8)
    previous, latest = np.empty(len(ids), np.int64), np.full(4096, -1, np.int64)
    patterns, n = np.empty((len(places), len(PATTERN_SIZES)), np.uint8), 0
    for text in range(len(starts) - 1):
        start, stop = starts[text], starts[text + 1]
        for place in range(start, stop):
            # Follow the chain of earlier places whose ids agree in their low bits.
            other = previous[place] = latest[ids[place] & 4095]
            latest[ids[place] & 4095], steps = place, 0
            while other >= max(start, place - REPEAT_REACH) and steps < 12:
                if ids[other] == ids[place]:
                    length, longest = 1, min(MAX_MATCH, other - start + 1)
                    while length < longest and ids[other - length] == ids[place - length]:
                        length += 1
                    earlier[place] = max(earlier[place], length)
                    later[other] = max(later[other], length)
                    n_earlier[place] = min(n_earlier[place] + 1, MAX_COUNT)
                    n_later[other] = min(n_later[other] + 1, MAX_COUNT)
                other, steps = previous[other], steps + 1

        while n < len(places) and places[n] < stop:
            place = places[n]
            following = earlier[place + 1] if place + 1 < stop else 0
            patterns[n, 0] = earlier[place - 1] * (MAX_MATCH + 1) + earlier[place]
            patterns[n, 1] = following * (MAX_MATCH + 1) + later[place]
            patterns[n, 2] = n_earlier[place] * (MAX_COUNT + 1) + n_later[place]
            position, bucket = (place - start) >> 2, 0
            while position and bucket < 7:
                position, bucket = position >> 1, bucket + 1
            width = 0
            for column in range(contexts.shape[1]):
                width += contexts[n, column] != NO_TOKEN
            patterns[n, 3], patterns[n, 4] = bucket, min(width, 4)
            n += 1
    return patterns
