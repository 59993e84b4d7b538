"""Step 2 of fitting the scores: learn how races end, from the text alone and with a reader.

    python fitting/fit.py CACHE [--hold-out]

It needs no marked text. Given that token x won, the winning time is an exponential t, x's clock was
t * p_x, and each rival's was t * p_v plus a fresh exponential. A token of an edited text has those
clocks if the answer had its context, and fresh ones if not. A poor fit costs power, never validity.

With --hold-out, the answers of DATA's rewrites.jsonl.gz are left out, to tune on. Raise the
versions when you ship a new fit: results record them.
"""

import json
import pickle
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import special
from torch import nn

import hfwm
from hfwm.detection import fitted, replay
from hfwm.detection.reader import N_RIVALS, Reading
from hfwm.detection.reading_features import reading_features
from hfwm.detection.selection import Selection, select
from hfwm.detection.token_features import (
    OFFSETS,
    PATTERN_SIZES,
    pattern_features,
    spelling_features,
)
from hfwm.loading import open_tokenizer
from hfwm.sampling.filters import Filters

FITTED_VERSION, REPLAY_VERSION = 1, 2
FOLDER = Path(fitted.__file__).parent
# How much each kind of text counts, for each way of choosing contexts.
WEIGHTS = {
    hfwm.SuffixCascade: {"clean": 1, "edited": 2, "translated": 2, "damaged": 1},
    hfwm.Gumbel: {"clean": 1, "edited": 0.7, "translated": 0.7, "damaged": 0.2},
}
# Rarer words than this were only learned by heart.
MIN_WORD_COUNT, N_CLASSES, RACES = 80, 24, 24
rng = np.random.default_rng(0)


@dataclass
class Examples:
    """The counted tokens of some texts under one scheme, and the races that they came from."""

    tokenizer: object
    selection: Selection
    reading: Reading
    weight: float
    # [counted, 1 + rivals]: each runner's probability in that race, and which of them won it. A
    # token whose context no answer had has no race, and all zeros.
    probabilities: np.ndarray
    won: np.ndarray


def examples_of(record: dict, scheme: hfwm.TokenScheme, weight: float) -> Examples:
    selection, reading = select(scheme, record["ids"]), Reading(**record["reading"])
    runners = np.hstack([selection.tokens, reading.rivals[selection.places]])
    probabilities, won = np.zeros(runners.shape), np.zeros(runners.shape, bool)
    for answer, start, stop in zip(
        record["answers"], selection.bounds, selection.bounds[1:], strict=False
    ):
        marked = select(scheme, [np.array(answer["ids"])])
        steps = dict(zip(map(tuple, marked.contexts.tolist()), marked.places, strict=True))
        for row in range(start, stop):
            if (step := steps.get(tuple(selection.contexts[row].tolist()))) is not None:
                is_candidate = runners[row, :, None] == answer["candidates"][step]
                probabilities[row] = is_candidate @ np.maximum(answer["probabilities"][step], 1e-4)
                won[row] = runners[row] == answer["ids"][step]
    tokenizer = record["model"] and open_tokenizer(record["model"])
    return Examples(tokenizer, selection, reading, weight, probabilities, won)


def synthetic(n_texts: int = 500, length: int = 80) -> dict:
    """Random distributions, flat to peaked, under readers that range from exact to clueless.

    Real runs hold no such cases, and without them the network fails on text unlike its training.
    """
    answers, parts = [], []
    for _ in range(n_texts):
        size, spread = int(2 ** rng.uniform(5, 13)), 2 ** rng.uniform(-3, 3.5)
        agreement = rng.choice([1, 1, 0.97, 0.8, 0])
        true, noise = torch.randn(2, length, size)
        seen = (agreement * true + (1 - agreement**2) ** 0.5 * noise) * spread
        seen = (seen * (1 if agreement else 2 ** rng.uniform(-2, 2))).log_softmax(1)
        filters = Filters(top_k=rng.choice([None, 50]), top_p=rng.choice([0.9, 1]))
        probs = filters(None, true * spread / rng.uniform(0.5, 1.3)).softmax(1)
        ids = probs.multinomial(1)
        rivals = seen.scatter(1, ids, -torch.inf).topk(N_RIVALS)
        runners = torch.cat([ids, rivals.indices], 1)
        steps = {"candidates": runners.numpy(), "probabilities": probs.gather(1, runners).numpy()}
        answers.append({"ids": ids[:, 0].numpy(), **steps})
        parts.append((seen.gather(1, ids)[:, 0], -(seen.exp() * seen).sum(1), *reversed(rivals)))
    columns = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
    ids = [answer["ids"] for answer in answers]
    return {"model": None, "answers": answers, "ids": ids, "reading": vars(Reading(*columns))}


def train(
    network: nn.Module, inputs: list, targets: torch.Tensor, epochs: int, decay: float
) -> None:
    """Maximize the expected log ratio. `targets` is [examples, cells]: chances, times a weight."""
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimizer, size = torch.optim.AdamW(groups), 1024
    steps = epochs * (len(targets) // size + 1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for epoch in range(epochs):
        gains = []
        for batch in torch.randperm(len(targets)).split(size):
            gain = (network(*(x[batch] for x in inputs)) * targets[batch]).sum(1).mean()
            optimizer.zero_grad()
            (-gain).backward()
            optimizer.step()
            schedule.step()
            gains.append(gain.item())
        print(f"{type(network).__name__}, epoch {epoch}: {np.mean(gains):.4f}", flush=True)
    network.eval()


class TextNetwork(nn.Module):
    """`fitted.TextNetwork`, with each token's vectors as a product of two small matrices."""

    def __init__(self, n_words: int, width: int = 24, hidden: int = 16) -> None:
        super().__init__()
        self.words = nn.Embedding(n_words + 1, width, padding_idx=0)
        self.spelling = nn.Linear(len(spelling_features("", 0)), width, bias=False)
        self.mix = nn.Linear(len(OFFSETS) * width, hidden, bias=False)
        self.patterns = nn.Embedding(sum(PATTERN_SIZES), hidden)
        self.output = nn.Linear(hidden, 1, bias=False)
        self.words.weight.data *= 0.02
        self.patterns.weight.data *= 0.05
        size = len(fitted.PROBABILITIES)
        self.slopes = nn.Parameter(torch.linspace(-1, 1, size))
        self.levels = nn.Parameter(3.0 * (torch.arange(size) == 0))
        ratios = fitted.cell_chances_when_marked(fitted.PROBABILITIES) / fitted.CELL_CHANCES
        self.ratios = torch.tensor(ratios).float()

    def surprise(self, words, spellings, patterns):
        if self.training:  # as in other languages, whose words it does not know
            words = words * (torch.rand(words.shape) > 0.15)
        vectors = self.words(words) + self.spelling(spellings)
        vectors = nn.functional.dropout(vectors, 0.1, self.training)
        return self.output((self.mix(vectors.flatten(1)) + self.patterns(patterns).sum(1)).relu())

    def mixtures(self, surprise):
        return (surprise * self.slopes + self.levels).softmax(1)

    def forward(self, *inputs):
        return (self.mixtures(self.surprise(*inputs)) @ self.ratios).log()


def text_inputs(part: Examples, words: dict[str, int]) -> list[torch.Tensor]:
    selection = part.selection
    tokens, which = np.unique(selection.ids, return_inverse=True)
    texts = fitted.token_texts(part.tokenizer, tokens.tolist())
    rows = np.array([words.get(text, 0) for text in texts])
    spellings = np.array(list(map(spelling_features, texts, tokens.tolist())), np.float32)

    around = selection.places[:, None] + OFFSETS
    text = np.searchsorted(selection.starts, selection.places, "right")[:, None]
    inside = (selection.starts[text - 1] <= around) & (around < selection.starts[text])
    around = which[around * inside]
    patterns = pattern_features(selection) + np.cumsum([0, *PATTERN_SIZES[:-1]])
    arrays = rows[around] * inside, spellings[around] * inside[..., None], patterns
    return [torch.from_numpy(array) for array in arrays]


def fit_text_network(parts: list[Examples], clean: list[Examples]) -> None:
    counts = Counter(
        text
        for part in clean
        for text in fitted.token_texts(part.tokenizer, part.selection.ids.tolist())
    )
    words = [word for word, count in counts.most_common() if count >= MIN_WORD_COUNT]
    rows = {word: row for row, word in enumerate(words, 1)}
    inputs = [torch.cat(x) for x in zip(*(text_inputs(part, rows) for part in parts), strict=True)]
    targets = [
        p.weight * fitted.cell_chances_when_marked(np.where(p.won[:, 0], p.probabilities[:, 0], 1))
        for p in parts
    ]
    network = TextNetwork(len(words))
    train(network, inputs, torch.tensor(np.concatenate(targets)).float(), epochs=3, decay=0.1)

    with torch.no_grad():
        surprise = network.surprise(*inputs)
        # The classes are equally wide in surprise, but for the two at the ends.
        low, high = np.quantile(surprise, [0.01, 0.998])
        centers, half = np.linspace(low, high, N_CLASSES, retstep=True)
        mix = network.mix.weight.T.unflatten(0, (len(OFFSETS), -1))
        arrays = {
            "word_weights": torch.einsum("wd,odh->woh", network.words.weight, mix),
            "spelling_weights": torch.einsum("df,odh->foh", network.spelling.weight, mix),
            "pattern_weights": network.patterns.weight,
            "output_weights": network.output.weight[0],
            "class_edges": torch.tensor(centers[1:] - half / 2).float(),
            "class_mixtures": network.mixtures(torch.tensor(centers)[:, None]),
        }
    arrays = {name: tensor.detach().contiguous().numpy() for name, tensor in arrays.items()}
    listed = np.frombuffer(json.dumps(words).encode(), np.uint8)
    np.savez_compressed(FOLDER / "fitted_score.npz", version=FITTED_VERSION, words=listed, **arrays)


def replay_examples(part: Examples, with_noise: bool) -> tuple[np.ndarray, np.ndarray]:
    """The network's inputs, and the chances of the cells by simulating each race."""
    n, selection = len(part.won), part.selection
    # Some tokens come with noisy clocks, as under TextSeal2, and some as without a tokenizer.
    rho = np.where(with_noise & (rng.random(n) < 0.2), 1 - 0.6 * rng.random(n) ** 2, 1)[:, None]
    inputs = reading_features(part.reading, selection, None, rho[:, 0])
    if part.tokenizer:
        surprise = fitted.classifier_for(part.tokenizer).surprise(selection)
        guessed = rng.random(n) < 0.85
        inputs[guessed] = reading_features(part.reading, selection, surprise, rho[:, 0])[guessed]

    weights = replay.rival_weights(part.reading.rival_log_probs[selection.places])
    chances, noisy = np.zeros((n, len(replay.CELL_CHANCES)), np.float32), rho[:, 0] < 1
    for _ in range(RACES):
        clocks = rng.standard_exponential((n, 1)) * part.probabilities
        clocks += ~part.won * rng.standard_exponential(clocks.shape)
        raced = special.ndtri_exp(-clocks[noisy])
        mixed = rho[noisy] * raced + np.sqrt(1 - rho[noisy] ** 2) * rng.standard_normal(raced.shape)
        clocks[noisy] = -special.log_ndtr(mixed)
        chances[np.arange(n), replay.race_cells(clocks, weights)] += 1 / RACES
    chances[~part.probabilities.any(1)] = replay.CELL_CHANCES
    return inputs, part.weight * chances


class ReadingNetwork(nn.Module):
    def __init__(self, n_inputs: int) -> None:
        super().__init__()
        self.log_null = torch.tensor(replay.CELL_CHANCES).log().float()
        self.layers = nn.Sequential(
            *(nn.Linear(n_inputs, 96), nn.SiLU()),
            *(nn.Linear(96, 32), nn.SiLU()),
            nn.Linear(32, len(self.log_null)),
        )

    def forward(self, inputs):
        return (self.layers(inputs) + self.log_null).log_softmax(1) - self.log_null


def fit_reading_network(parts: list[Examples]) -> None:
    # Only a scheme whose contexts all have four tokens mixes noise in.
    pairs = (replay_examples(part, (part.selection.contexts >= 0).all()) for part in parts)
    inputs, targets = (torch.from_numpy(np.concatenate(x)) for x in zip(*pairs, strict=True))
    network = ReadingNetwork(inputs.shape[1])
    train(network, [inputs], targets, epochs=8, decay=0.05)
    arrays = {}
    for index, layer in enumerate(network.layers[::2]):
        arrays[f"weight{index}"] = layer.weight.detach().numpy().T
        arrays[f"bias{index}"] = layer.bias.detach().numpy()
    np.savez_compressed(FOLDER / "replay_score.npz", version=REPLAY_VERSION, **arrays)


def main(folder: Path, hold_out: bool) -> None:
    torch.manual_seed(0)
    paths = [p for p in sorted(folder.glob("*.pickle")) if not (hold_out and "-set" in p.stem)]
    records = [(path.stem.split("-")[0], pickle.loads(path.read_bytes())) for path in paths]
    parts = [
        (kind, examples_of(record, scheme(hfwm.new_key()), weights.get(kind, 1)))
        for kind, record in [*records, ("synthetic", synthetic())]
        for scheme, weights in WEIGHTS.items()
    ]
    # The other kinds are the clean texts again, under other readers.
    texts = [(kind, part) for kind, part in parts if kind in WEIGHTS[hfwm.Gumbel]]
    fit_text_network([p for _, p in texts], [p for kind, p in texts if kind == "clean"][::2])
    fit_reading_network([part for _, part in parts])


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--hold-out" in sys.argv)
