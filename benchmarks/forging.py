"""How well someone without the key can forge the mark, after seeing much marked text.

    python benchmarks/forging.py DATA

The generating model is a trigram model of English, which is quick enough for a million tokens. The
forger knows the scheme, and has the very same model. They count how much more often than expected
each token followed each context, sort the answers by voice, and then favour those tokens.
Left free, they mostly retrace marked texts. So in a second arm every fourth token is dictated, as
by something that they want to say: it is any of the model's candidates, at random.
"""

import sys
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import torch
from common import KEY, SMALL, heading, read_rows, row
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize
from torch.nn.utils.rnn import pad_sequence

import hfwm
from hfwm.detection.selection import select
from hfwm.hook.processor import MarkingProcessor
from hfwm.loading import open_tokenizer

LENGTH, CANDIDATES, FORGERIES, BATCH = 280, 12, 100, 100
SEEN = (100_000, 1_000_000)
# How hard the forger leans on what they have learned.
EAGERNESS = 4


class TrigramModel:
    def __init__(self, texts: list[list[int]]) -> None:
        self.openings = [ids[:2] for ids in texts]
        self.following = defaultdict(Counter)
        ids = [token for text in texts for token in text]
        for a, b, c in zip(ids, ids[1:] + ids, ids[2:] + ids, strict=False):
            self.following[a, b][c] += 1
            self.following[b,][c] += 1
        self.next = cache(self._next)

    def _next(self, a: int, b: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest tokens and their probabilities, at temperature 0.7."""
        chances = Counter()
        for context, weight in (((a, b), 0.8), ((b,), 0.2)):
            total = self.following[context].total()
            for token, count in self.following[context].most_common(CANDIDATES):
                chances[token] += weight * count / total
        tokens, probs = map(np.array, zip(*chances.most_common(CANDIDATES), strict=True))
        return tokens, probs ** (1 / 0.7) / (probs ** (1 / 0.7)).sum()

    def generate(self, n: int, step) -> np.ndarray:
        ids = torch.tensor([self.openings[at] for at in torch.randint(len(self.openings), (n,))])
        while ids.shape[1] < LENGTH + 2:
            ids = torch.cat(
                [ids, step(ids, [self.next(*pair) for pair in ids[:, -2:].tolist()])], 1
            )
        return ids.numpy()


def marked_texts(model: TrigramModel, wm) -> np.ndarray:
    def batch() -> np.ndarray:
        processor = MarkingProcessor(wm, 2, streams=wm.sample_streams(BATCH, 1))

        def step(ids, choices):
            # Only the candidates are handed over: rows as long as the vocabulary are slow.
            tokens, probs = (
                pad_sequence([*map(torch.from_numpy, column)], batch_first=True)
                for column in zip(*choices, strict=True)
            )
            logits = probs.float().log()
            if (contexts := processor.prf_contexts(ids)) is not None:
                marked = wm.reweight(contexts, tokens, logits)
                logits = torch.where(processor.is_marked(ids, logits)[:, None], marked, logits)
            return tokens.gather(1, logits.softmax(1).multinomial(1))

        return model.generate(BATCH, step)

    return np.concatenate([batch() for _ in range(-(-max(SEEN) // (BATCH * LENGTH)))])


def learn(model: TrigramModel, public, texts: np.ndarray) -> dict:
    """(context, token) -> how many times more often than expected it won, in the largest voice."""
    selection, columns, entries = select(public, list(texts[:, 2:])), {}, []
    ids, owners = texts[:, 2:].ravel().tolist(), selection.places // LENGTH
    for owner, place, context in zip(
        owners, selection.places, selection.contexts.tolist(), strict=True
    ):
        for token, p in zip(*model.next(ids[place - 2], ids[place - 1]), strict=True):
            column = columns.setdefault((*context, int(token)), len(columns))
            entries.append((owner, column, token == ids[place], p))
    owner, column, won, expected = np.array(entries).T
    owner, column = owner.astype(int), column.astype(int)

    kept = np.ones(len(owner), bool)
    if public.voices > 1:
        surplus = normalize(sparse.csr_array((won - expected, (owner, column))))
        places = normalize(TruncatedSVD(public.voices, random_state=0).fit_transform(surplus))
        voices = KMeans(public.voices, n_init=10, random_state=0).fit_predict(places)
        kept = voices[owner] == np.bincount(voices).argmax()
    wins, chances = (np.bincount(column[kept], x[kept], len(columns)) for x in (won, expected))
    return dict(zip(columns, (wins + 0.5) / (chances + 0.5), strict=True))


def forge(model: TrigramModel, public, odds: dict, is_dictated: bool) -> np.ndarray:
    processor, rng = MarkingProcessor(public, 2), np.random.default_rng(0)

    def step(ids, choices):
        contexts = processor.prf_contexts(ids)
        # Only a fresh context counts, and at any other the same choice would make a loop.
        is_fresh = processor.is_marked(ids, torch.zeros(len(ids), 1))
        chosen = []
        for at, (tokens, probs) in enumerate(choices):
            if is_dictated and ids.shape[1] % 4 == 0:
                probs = np.ones(len(tokens))
            elif is_fresh[at]:
                context = contexts[at].tolist()
                probs = (
                    probs * np.array([odds.get((*context, int(t)), 1) for t in tokens]) ** EAGERNESS
                )
            chosen.append(rng.choice(tokens, p=probs / probs.sum()))
        return torch.tensor(chosen)[:, None]

    return model.generate(FORGERIES, step)


def main(data: Path) -> None:
    tokenizer = open_tokenizer(SMALL)
    prose = ("news", "encyclopedic", "narrative", "answer")
    texts = [
        r["text"] for r in read_rows(data, "human") if r["lang"] == "en" and r["domain"] in prose
    ]
    model = TrigramModel(tokenizer(texts)["input_ids"])
    columns = (f"{arm}, after {n:,} tokens" for n in SEEN for arm in ("free", "dictated"))
    heading("Flagged at 0.001 (mean -log10 p)", "Scheme", "really marked", *columns)
    for scheme in (hfwm.TextSeal, hfwm.SuffixCascade):
        torch.manual_seed(0)
        marked, public = marked_texts(model, scheme(KEY)), scheme(hfwm.new_key())
        learned = (learn(model, public, marked[: n // LENGTH]) for n in SEEN)
        forged = (forge(model, public, odds, arm) for odds in learned for arm in (False, True))
        cells = []
        for rows in (marked[:FORGERIES], *forged):
            results = hfwm.Detector(scheme(KEY), tokenizer).detect_batch(rows[:, 2:])
            evidence = np.mean([-result.log10_p for result in results])
            cells.append(f"{np.mean([bool(result) for result in results]):.0%} ({evidence:.1f})")
        row(f"`{scheme.__name__}`", *cells)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
