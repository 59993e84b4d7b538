"""Which positions lie between an opening and a closing delimiter, for `skip_between`."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from numbers import Integral

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor
from torch.nn.functional import pad

from hfwm.arrays import Bools, Codes, Ids, compiled
from hfwm.loading import Tokenizer

Delimiter = str | tuple[int, ...]
DelimiterPairs = tuple[tuple[Delimiter, Delimiter], ...]
MAX_DELIMITER_LENGTH = 64
CPU = torch.device("cpu")


def parse_pairs(pairs: Iterable[Sequence[str | int | Sequence[int]]]) -> DelimiterPairs:
    """Check `skip_between` as a user gives it, and make it immutable."""

    def parse(delimiter: str | int | Sequence[int]) -> Delimiter:
        if not isinstance(delimiter, str):
            delimiter = list(delimiter) if isinstance(delimiter, Iterable) else [delimiter]
            if not all(isinstance(id_, Integral) and 0 <= int(id_) < 2**20 for id_ in delimiter):
                raise ValueError
            delimiter = tuple(map(int, delimiter))
        if not 0 < len(delimiter) <= MAX_DELIMITER_LENGTH:
            raise ValueError
        return delimiter

    try:
        pairs = list(pairs or ())
        if any(isinstance(pair, str) for pair in pairs):
            raise ValueError
        return tuple((parse(opener), parse(closer)) for opener, closer in pairs)
    except (TypeError, ValueError):
        raise ValueError(
            'It takes a list of (open, close) pairs, such as [("<tool_call>", '
            '"</tool_call>")]. Each delimiter is a string, a token id or a list of token ids, '
            f"1 to {MAX_DELIMITER_LENGTH} long."
        ) from None


class DelimiterMatcher:
    """Finds a delimiter however it is split into tokens: `>` and a newline often share one.

    It is a string-matching automaton that takes a token at a time. State s means that the text
    ends with the delimiter's first s characters.
    """

    def __init__(self, delimiter: str, pieces: dict[int, str]) -> None:
        self.length = length = len(delimiter)
        endings = tuple(delimiter[i:] for i in range(length))
        # The last row serves every token that has nothing to do with the delimiter.
        next_state = torch.zeros(max(pieces) + 2, length, dtype=torch.uint8)
        completes = torch.zeros_like(next_state, dtype=torch.bool)
        for token, piece in pieces.items():
            if piece and (delimiter[0] in piece or piece in delimiter or piece.startswith(endings)):
                texts = [delimiter[:state] + piece for state in range(length)]
                completes[token] = torch.tensor([delimiter in text for text in texts])
                rests = [text.split(delimiter)[-1] for text in texts]
                next_state[token] = torch.tensor(
                    [
                        max(s for s in range(length) if rest.endswith(delimiter[:s]))
                        for rest in rests
                    ]
                )
        self.tables = {CPU: [next_state, completes, completes.any(1)]}

    def ends(self, ids: Tensor) -> Tensor:
        """[rows, n] ids -> [rows, n], true at each token that completes the delimiter."""
        if ids.device not in self.tables:
            self.tables[ids.device] = [table.to(ids.device) for table in self.tables[CPU]]
        next_state, completes, may_complete = self.tables[ids.device]
        other = len(next_state) - 1
        # A match spans no more tokens than it has characters, so these windows settle it.
        padded = pad(ids.clamp(0, other), (self.length, 0), value=other)
        windows = padded.unfold(1, self.length, 1)[:, 1:]
        # Few tokens can end the delimiter. A GPU tries all, so that the host need not wait.
        places = may_complete.take(windows[..., -1]).nonzero(as_tuple=True) if ids.is_cpu else ...
        *earlier, last = windows[places].unbind(-1)
        state, ends = torch.zeros_like(last), torch.zeros_like(ids, dtype=torch.bool)
        for tokens in earlier:
            state = next_state[tokens, state].long()
        ends[places] = completes[last, state]
        return ends


@lru_cache(maxsize=32)
def _matcher(
    delimiter: Delimiter, tokenizer: Tokenizer | None, vocabulary_size: int
) -> DelimiterMatcher:
    if not isinstance(delimiter, str):
        return DelimiterMatcher(
            "".join(map(chr, delimiter)), {token: chr(token) for token in delimiter}
        )
    if tokenizer is None:
        raise ValueError(
            f"skip_between has the text delimiter {delimiter!r}, which needs a tokenizer: pass "
            "tokenizer=tokenizer to generate, processor or Detector, or give it as token ids."
        )
    pieces = tokenizer.batch_decode([[token] for token in range(vocabulary_size)])
    matcher = DelimiterMatcher(delimiter, dict(enumerate(pieces)))
    ids = tokenizer.encode(delimiter, add_special_tokens=False)
    if not matcher.ends(torch.tensor([ids], dtype=torch.long)).any():
        raise ValueError(
            f"This tokenizer does not spell the skip_between delimiter {delimiter!r} in whole "
            "characters. Give it as token ids."
        )
    return matcher


class Spans:
    """Finds the spans of `skip_between`, in the same way for marking and for detection."""

    def __init__(self, pairs: DelimiterPairs, tokenizer: Tokenizer | None) -> None:
        size = 0 if tokenizer is None else len(tokenizer)
        self.pairs: Sequence[tuple[DelimiterMatcher, DelimiterMatcher]] = [
            (_matcher(opener, tokenizer, size), _matcher(closer, tokenizer, size))
            for opener, closer in pairs
        ]

    def inside(self, ids: Tensor, answer_start: int | Tensor = 0) -> Tensor:
        """[rows, n] ids -> [rows, n + 1], true where the token at that position is in a span.

        A span runs from after its opener to the end of its closer. Of the prompt, only an opener
        in the last two tokens counts, as in a chat template that ends in "<think>\\n". Otherwise
        a prompt that merely mentions a delimiter would switch the watermark off.

        `answer_start` is one position for all rows, or [rows, 1].
        """
        if not ids.is_cpu:
            return self.inside_by_torch(ids, answer_start)
        inside = np.zeros((len(ids), ids.shape[1] + 1), bool)
        starts = np.zeros(len(ids), np.int64) + np.asarray(answer_start).ravel()
        for opener, closer in self.pairs:
            _fill_spans(ids.numpy(), starts, opener is closer, *_tables(opener, closer), inside)
        return torch.from_numpy(inside)

    def inside_by_torch(self, ids: Tensor, answer_start: int | Tensor) -> Tensor:
        """`inside` on any device."""
        inside = torch.zeros(len(ids), ids.shape[1] + 1, dtype=torch.bool, device=ids.device)
        if not ids.shape[1]:
            return inside
        positions = torch.arange(1, ids.shape[1] + 1, device=ids.device)
        for opener, closer in self.pairs:
            if opener is closer:  # a fence at the end of a prompt more likely closes than opens
                inside[:, 1:] |= (opener.ends(ids) & (positions > answer_start)).cumsum(1) % 2 == 1
            else:
                opens = opener.ends(ids) & (positions >= answer_start - 1)
                last_open = (opens * positions).cummax(1).values
                inside[:, 1:] |= last_open > (closer.ends(ids) * positions).cummax(1).values
        return inside

    def closed(self, ids: Tensor) -> tuple[Tensor, int]:
        """Find the spans of a finished text's [n] ids.

        An opener that never closes may be a mere mention, and must not hide the rest.

        Returns:
            [n], true in the closed spans, and the number of tokens up to the end of a first closer
            that has no opener. Those went unmarked if the prompt opened the span.
        """
        closed, maybe_skipped = torch.zeros(len(ids), dtype=torch.bool), 0
        for opener, closer in self.pairs:
            opens, closes = (
                m.ends(ids[None])[0].nonzero()[:, 0].tolist() for m in (opener, closer)
            )
            if opener is closer:  # with an odd number, there is no telling which ones pair up
                opens, closes = ([], []) if len(opens) % 2 else (opens[::2], opens[1::2])
            elif closes and not (opens and opens[0] < closes[0]):
                maybe_skipped = max(maybe_skipped, closes[0] + 1)
            done = -1
            for start in opens:
                if start > done and (index := bisect_right(closes, start)) < len(closes):
                    done = closes[index]
                    closed[start + 1 : done + 1] = True
        return closed, maybe_skipped


Automaton = tuple[Codes, Bools]  # a `DelimiterMatcher`'s next states, and where it completes


@lru_cache(maxsize=32)
def _tables(
    opener: DelimiterMatcher, closer: DelimiterMatcher
) -> tuple[Bools, Automaton, Automaton]:
    """Which tokens can end either delimiter, and the two automata, as arrays."""
    first, second = ([table.numpy() for table in m.tables[CPU]] for m in (opener, closer))
    may_end = np.zeros(max(len(first[2]), len(second[2])), bool)
    may_end[np.r_[first[2].nonzero()[0], second[2].nonzero()[0]]] = True
    return may_end, (first[0], first[1]), (second[0], second[1])


@register_jitable
def _known(token: int, other: int) -> int:
    """The token, or the row that stands for all the tokens that a table does not list."""
    return token if 0 <= token < other else other


@register_jitable
def _ends_at(ids: Ids, place: int, automaton: Automaton) -> bool:
    next_state, completes = automaton
    other, state = len(next_state) - 1, 0
    for token in ids[max(0, place + 1 - next_state.shape[1]) : place]:
        state = next_state[_known(token, other), state]
    return completes[_known(ids[place], other), state]


@compiled
def _fill_spans(
    ids: Ids,
    answer_starts: Ids,
    is_fence: bool,
    may_end: Bools,
    opener: Automaton,
    closer: Automaton,
    inside: Bools,
) -> None:
    """One pass over each row, which stops only at the few tokens that can end a delimiter."""
    other = np.uint64(len(may_end) - 1)
    for row in range(len(ids)):
        own, answer_start = ids[row], answer_starts[row]
        opened = 0  # where the open span begins, or 0
        for place in range(len(own)):
            if not may_end[min(np.uint64(own[place]), other)]:
                continue
            opens = _ends_at(own, place, opener) and place >= answer_start - 2 * (not is_fence)
            closes = opens and opened > 0 if is_fence else _ends_at(own, place, closer)
            if closes and opened:
                inside[row, opened : place + 1], opened = True, 0
            elif opens and not closes and not opened:
                opened = place + 1
        if opened:
            inside[row, opened:] = True
