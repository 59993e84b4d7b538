"""Searches one text for marked passages, and corrects the p-value for that search.

Most schemes need one pass over the whole text. But each passage has its own voice and payload, and
under `SuffixCascade` a token's context depends on where its answer began. Those are searched for in
windows too, each read as if it were a text by itself. docs/statistics.md has the proofs.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

from hfwm.arrays import Ids
from hfwm.detection.cover import cover
from hfwm.detection.posterior import posterior, posterior_of_one_passage
from hfwm.detection.statistics import Statistic
from hfwm.detection.stream_search import FEW_STREAMS, shortlist
from hfwm.prf.streams import payload_of
from hfwm.results.score import Passage

# (statistic, stream, ln of the p-value to reach) -> ln p, and passages of counted tokens
Localizer = Callable[[Statistic, int | None, float], tuple[float, list[Passage]]]
LOCALIZERS: dict[str, Localizer] = {"posterior": posterior, "cover": cover}

# A window begins every STRIDE tokens, and serves the passages that begin before the next one does.
STRIDE, WINDOW = 128, 640
# The share of the false-positive rate that goes to the windows, and not to the whole text.
WINDOWS_SHARE = 0.75


def find_passages(
    whole: Statistic,
    of_window: Callable[[slice], Statistic],
    streams: Ids | None,
    method: str,
    log_fpr: float,
) -> tuple[float, list[Passage]]:
    """Search a text.

    Args:
        whole: The test of the whole text.
        of_window: Makes the test of some of its tokens, with nothing before them.
        streams: Every stream that a passage may be marked in.
        method: The name of a localizer.
        log_fpr: ln of the p-value at which passages are wanted.

    Returns:
        The text's ln p, which covers every window and stream, and its passages in tokens.
    """
    log_p, passages = 0.0, []
    for first, statistic, localize, log_cost in _searches(whole, of_window, streams, method):
        n_scored = len(statistic.selection.places)
        candidates: list[int | None] = [None]
        if streams is not None:
            log_cost += math.log(len(streams))
            candidates = shortlist(statistic, slice(0, n_scored), streams).tolist()
        for stream in candidates if n_scored else ():
            found_log_p, found = localize(statistic, stream, log_fpr - log_cost)
            log_p = min(log_p, found_log_p + log_cost)
            places, width = statistic.selection.places, statistic.scheme.context_width
            for run in found:
                # The first marked token's context belongs to the passage too.
                start, stop = places[run.start] - width, places[run.stop - 1] + 1
                span = first + int(start), first + int(stop)
                passages.append(Passage(*span, run.log_p + log_cost, payload_of(stream)))
    return log_p, _joined(passages, whole.scheme.context_width)


def _searches(
    whole: Statistic, of_window: Callable[[slice], Statistic], streams: Ids | None, method: str
) -> Iterator[tuple[int, Statistic, Localizer, float]]:
    """Each search's first token, test and localizer, and ln of the factor on its p-value."""
    length = len(whole.selection.ids)
    has_many_streams = streams is not None and len(streams) > FEW_STREAMS
    if length <= 2 * STRIDE or not (whole.scheme.has_history or has_many_streams):
        yield 0, whole, LOCALIZERS[method], 0.0
        return
    yield 0, whole, LOCALIZERS[method], -math.log(1 - WINDOWS_SHARE)
    localize = LOCALIZERS[method]
    if method == "posterior":
        localize = partial(posterior_of_one_passage, begins_before=STRIDE)
    firsts = range(0, length, STRIDE)
    for first in firsts:
        window = of_window(slice(first, first + WINDOW))
        yield first, window, localize, math.log(len(firsts) / WINDOWS_SHARE)


def _joined(passages: list[Passage], context_width: int) -> list[Passage]:
    """In order and without overlaps. Windows overlap, so one passage can be found several times."""
    joined: list[Passage] = []
    for passage in sorted(passages, key=lambda passage: passage[:2]):
        last = joined[-1] if joined else None
        if last is None or passage.start >= last.stop:
            joined.append(passage)
        elif passage.payload == last.payload and passage.start < last.stop - context_width:
            stop, log_p = max(last.stop, passage.stop), min(last.log_p, passage.log_p)
            joined[-1] = last._replace(stop=stop, log_p=log_p)
        elif passage.stop > last.stop:
            joined.append(passage._replace(start=last.stop))
        elif passage.payload != last.payload:
            # It lies inside a passage with another payload, which it parts in two.
            joined[-1:] = [
                last._replace(stop=passage.start),
                passage,
                last._replace(start=passage.stop),
            ]
    return [passage for passage in joined if passage.stop > passage.start]
