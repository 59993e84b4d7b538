"""Turns each input into tokens or sentences that can be traced back to it."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, compress, dropwhile, islice, pairwise

import numpy as np
import tokenizers

from hfwm.arrays import Ids
from hfwm.detection.boilerplate import Boilerplate, word_ids
from hfwm.detection.cleanup import CleanText, clean
from hfwm.detection.inputs import GROUP_LENGTH, Input
from hfwm.detection.repair import repaired
from hfwm.errors import require
from hfwm.limits import MAX_LENGTH
from hfwm.loading import Tokenizer
from hfwm.semantic.sentences import split
from hfwm.vocabulary import decode, decode_each

# A tokenizer needs hundreds of bytes for each character, so a long text goes through it in pieces.
PIECE_LENGTH = 50_000
# Tokenizers begin a new token at a lone space, so a cut there changes nothing.
_LONE_SPACE = re.compile(r"(?<=\S) (?=\S)")


@dataclass(frozen=True, slots=True, repr=False)
class TextDocument:
    """A text as tokens. Their offsets cost time, and are found only when asked for."""

    sha256: str
    given: str
    cleaned: CleanText
    ids: Ids
    tokenizer: Tokenizer
    # For each piece of the cleaned text: its first and last character, and its first token.
    pieces: list[tuple[int, int, int]]

    def spans(self, units: Ids) -> Ids:
        """[n, 2], the characters of the given text that these tokens came from."""
        require(
            self.tokenizer.is_fast,
            "This tokenizer gives no character offsets. Pass token ids instead.",
        )
        backend, spans = _backend(self.tokenizer), np.empty((len(units), 2), np.int64)
        holders = np.searchsorted([first for _, _, first in self.pieces], units, "right") - 1
        for index in np.unique(holders):
            (start, stop, first), wanted = self.pieces[index], np.flatnonzero(holders == index)
            encoding = backend.encode(self.cleaned.text[start:stop], add_special_tokens=False)
            offsets = [encoding.token_to_chars(at) for at in (units[wanted] - first).tolist()]
            spans[wanted] = start + np.array(offsets)
        return self.cleaned.original_spans(spans)

    def display_text(self) -> str:
        """The text as it was given."""
        return self.given


@dataclass(frozen=True, slots=True, repr=False)
class IdsDocument:
    """A row of ids, without its prompt and padding."""

    sha256: str
    ids: Ids
    positions: Ids | range
    tokenizer: Tokenizer | None

    def spans(self, units: Ids) -> Ids:
        """[n, 2], where these tokens stood in the row as it was given."""
        return np.asarray(self.positions, np.int64)[units, None] + np.arange(2)

    def display_text(self) -> list[str]:
        """The text at each position of the row. Prompt and padding have none."""
        # A model can have more logits than its tokenizer has tokens.
        are_known = self.tokenizer is not None and self.ids.max(initial=0) < len(self.tokenizer)
        texts = decode_each(self.tokenizer if are_known else None, self.ids.tolist())
        by_position = dict(zip(map(int, self.positions), texts, strict=True))
        return [by_position.get(at, "") for at in range(max(by_position, default=-1) + 1)]


@dataclass(frozen=True, slots=True, repr=False)
class SentenceDocument:
    """A text as sentences."""

    sha256: str
    given: str
    sentences: list[str]
    sentence_spans: Ids

    def spans(self, units: Ids) -> Ids:
        """[n, 2], the characters of the given text that these sentences came from."""
        return self.sentence_spans[units]

    def display_text(self) -> str:
        """The text as it was given."""
        return self.given


type TokenDocument = TextDocument | IdsDocument
type Document = TokenDocument | SentenceDocument
# The input's SHA-256, the text that offsets refer to, and what is to be scored of it.
type Form = tuple[str, str, CleanText]


def as_tokens(inputs: list[Input], tokenizer: Tokenizer | None) -> list[list[TokenDocument]]:
    """The forms of each input as tokens. Texts are tokenized in one go, and rows of ids trimmed."""
    texts = [_forms(item, tokenizer) for item in inputs if isinstance(item.content, str)]
    tokenized, counts = _tokenize([*chain.from_iterable(texts)], tokenizer), map(len, texts)
    special = set(tokenizer.all_special_ids if tokenizer and len(texts) < len(inputs) else ())
    return [
        [*islice(tokenized, next(counts))]
        if isinstance(item.content, str)
        else [_trim(item.content, item, tokenizer, special)]
        for item in inputs
    ]


def as_sentences(
    item: Input, tokenizer: Tokenizer | None, boilerplate: Boilerplate | None = None
) -> list[SentenceDocument]:
    """Split each form of a text, or of a row's text, and drop the sentences of boilerplate."""
    if not isinstance(item.content, str) or isinstance(item.prompt, tuple):
        if tokenizer is None:
            raise ValueError(
                "A sentence watermark is read from text. Pass text, or a tokenizer to decode ids."
            )
        if not isinstance(item.content, str):
            item = Input(decode(tokenizer, as_tokens([item], tokenizer)[0][0].ids.tolist()))
    documents: list[SentenceDocument] = []
    for sha256, given, cleaned in _forms(item, tokenizer):
        spans = np.array(split(cleaned.text), np.int64).reshape(-1, 2)
        sentences = [cleaned.text[start:end] for start, end in spans]
        if boilerplate:
            kept = [boilerplate.covers([word_ids(sentence)]).mean() < 0.5 for sentence in sentences]
            sentences, spans = [*compress(sentences, kept)], spans[np.array(kept, bool)]
        # An encoder makes next to nothing of the kind of quotes, so only new breaks count.
        if not documents or len(sentences) != len(documents[0].sentences):
            documents += [SentenceDocument(sha256, given, sentences, cleaned.original_spans(spans))]
    return documents


def _trim(ids: Ids, item: Input, tokenizer: Tokenizer | None, special: set[int]) -> IdsDocument:
    """Drop the prompt, and padding and other special tokens at both ends, as decoding would."""
    start, stop = 0, len(ids)
    if prompt := item.prompt:
        if isinstance(prompt, str) and tokenizer is not None:
            prompt = tuple(tokenizer.encode(prompt, add_special_tokens=False))
        prompt_ids = list(dropwhile(special.__contains__, prompt))
        lead = next((at for at in range(stop) if ids[at] not in special), stop)
        if ids[lead : lead + len(prompt_ids)].tolist() == prompt_ids:
            start = lead + len(prompt_ids)
    if start < stop and (ids[start] in special or ids[-1] in special):
        ordinary = start + np.flatnonzero(~np.isin(ids[start:], list(special)))
        start, stop = (ordinary[0], ordinary[-1] + 1) if len(ordinary) else (0, 0)

    positions = range(start, stop) if item.positions is None else item.positions[start:stop]
    sha256 = hashlib.sha256(ids[start:stop].astype("<u4").data).hexdigest()
    return IdsDocument(sha256, ids[start:stop], positions, tokenizer)


def _forms(item: Input, tokenizer: Tokenizer | None) -> list[Form]:
    """What a model may have written: the text, the text repaired, and its file's source."""
    # Half an emoji, as a cut in JavaScript leaves, becomes "?".
    given, origin = str(item.content), item.origin
    data = given.encode(errors="replace")
    text, prompt = data.decode(), item.prompt or ""
    if not isinstance(prompt, str):
        prompt = tokenizer.decode(list(prompt), skip_special_tokens=True) if tokenizer else ""
    lead = text.startswith("\ufeff")
    start = lead + len(prompt) if text.startswith(prompt, lead) else 0
    sha256 = origin.sha256 if origin else hashlib.sha256(data).hexdigest()
    forms = [(sha256, given, cleaned := clean(text, start))]
    if mended := repaired(cleaned):
        forms.append((sha256, given, mended))
    if origin and origin.source:
        forms.append((sha256, origin.source, clean(origin.source)))
    return forms


def _tokenize(forms: list[Form], tokenizer: Tokenizer | None) -> Iterator[TextDocument]:
    if tokenizer is None:
        raise ValueError(
            "Detecting text needs the generating model's tokenizer: Detector(wm, tokenizer). "
            "Without one, pass token ids."
        )
    cuts = [_cuts(cleaned.text) for _, _, cleaned in forms]
    encoded = _encode(
        [
            cleaned.text[a:b]
            for (_, _, cleaned), ends in zip(forms, cuts, strict=True)
            for a, b in pairwise(ends)
        ],
        tokenizer,
    )
    for (sha256, given, cleaned), ends in zip(forms, cuts, strict=True):
        pieces, parts, n_tokens = [], [], 0
        for start, stop in pairwise(ends):
            pieces.append((start, stop, n_tokens))
            parts.append(next(encoded))
            n_tokens += len(parts[-1])
            if n_tokens > MAX_LENGTH:
                raise ValueError(f"A document may have {MAX_LENGTH:,} tokens at most. Split it.")
        ids = parts[0] if len(parts) == 1 else np.concatenate(parts)
        yield TextDocument(sha256, given, cleaned, ids, tokenizer, pieces)


def _cuts(text: str) -> list[int]:
    """Where the pieces of a text begin, and its end."""
    cuts = [0]
    while (longest := cuts[-1] + PIECE_LENGTH) < len(text):
        space = _LONE_SPACE.search(text, longest - 1000, longest)
        cuts.append(space.start() if space else longest)
    return [*cuts, len(text)]


def _encode(pieces: list[str], tokenizer: Tokenizer) -> Iterator[Ids]:
    """The ids of each piece. The tokenizer's threads get a bounded number of pieces at a time."""
    groups = np.cumsum([len(piece) for piece in pieces]) // (2 * GROUP_LENGTH)
    starts = np.flatnonzero(np.diff(groups)) + 1 if groups[-1] else ()
    for start, stop in pairwise([0, *starts, len(pieces)]):
        if tokenizer.is_fast:
            encode = _backend(tokenizer).encode_batch_fast
            rows = (
                encoding.ids for encoding in encode(pieces[start:stop], add_special_tokens=False)
            )
        else:
            rows = tokenizer(pieces[start:stop], add_special_tokens=False, verbose=False).input_ids
        yield from (np.fromiter(row, np.int64, len(row)) for row in rows)


def _backend(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    return _private_backend(tokenizer, len(tokenizer))


@lru_cache(maxsize=8)
def _private_backend(tokenizer: Tokenizer, vocabulary_size: int) -> tokenizers.Tokenizer:
    """A copy, because the user's keeps the padding and truncation of its last call."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    return backend
