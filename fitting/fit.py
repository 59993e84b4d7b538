"""Step 2 of the replay fit: simulate each collected token's race, and learn how races end.

    python fitting/fit.py CACHE

It needs no marked text. Given that token x won, the winning time is an exponential t, x's clock
was t * p_x, and each rival's was t * p_v plus a fresh exponential. A poor fit costs power, never
validity. Raise VERSION when you ship a new one: results record it.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy import special

import hfwm
from hfwm.detection import replay
from hfwm.detection.features import features
from hfwm.detection.reader import N_RIVALS, Reading
from hfwm.detection.selection import select
from hfwm.sampling.filters import Filters

VERSION = 1
RACES_PER_TOKEN, EPOCHS, BATCH = 24, 24, 512
OUTPUT = Path(replay.__file__).with_name("replay_score.npz")
rng = np.random.default_rng(0)


def synthetic(documents: int = 500, length: int = 80) -> dict:
    """Random laws, flat to peaked, under readers that range from exact to clueless.

    Real runs hold no such cases, and without them the network fails on text unlike its training.
    """
    parts = []
    for _ in range(documents):
        size, spread = int(2 ** rng.uniform(5, 13)), 2 ** rng.uniform(-3, 3.5)
        agreement = rng.choice([1, 1, 0.97, 0.8, 0])
        own, noise = torch.randn(2, length, size)
        seen = (agreement * own + (1 - agreement**2) ** 0.5 * noise) * spread
        seen = (seen * (1 if agreement else 2 ** rng.uniform(-2, 2))).log_softmax(1)
        logits = own * spread / rng.uniform(0.5, 1.3)
        filters = Filters(top_k=rng.choice([None, 50]), top_p=rng.choice([0.9, 1]))
        probs = filters(None, logits).softmax(1)
        ids = probs.multinomial(1)
        rivals = seen.scatter(1, ids, -torch.inf).topk(N_RIVALS)
        runners = torch.cat([ids, rivals.indices], 1)
        entropy = -(seen.exp() * seen).sum(1)
        parts.append(
            (
                ids[:, 0],
                runners,
                probs.gather(1, runners),
                seen.gather(1, ids)[:, 0],
                entropy,
                *rivals,
            )
        )
    names = "ids", "candidates", "probs", "log_prob", "entropy", "rival_log_probs", "rivals"
    columns = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
    return dict(zip(names, columns, strict=True), lengths=[length] * documents)


def examples(data: dict) -> tuple[np.ndarray, np.ndarray]:
    """The network's inputs and simulated cells, for the tokens that a detector would count."""
    documents = np.split(data["ids"], np.cumsum(data["lengths"])[:-1])
    selection = select(hfwm.Gumbel(hfwm.new_key()), documents, None)
    reading = Reading(data["log_prob"], data["entropy"], data["rivals"], data["rival_log_probs"])
    # A quarter of the tokens come again with noisy clocks, as TextSeal2 has them.
    noisy = rng.choice(selection.rows, len(selection.rows) // 4, replace=False)
    rows = np.concatenate([selection.rows, noisy])
    rho = np.concatenate([np.ones(len(selection.rows)), 1 - 0.6 * rng.random(len(noisy)) ** 2])

    runners = np.column_stack([data["ids"], reading.rivals])[rows]
    probs = (
        (runners[:, :, None] == data["candidates"][rows, None]) * data["probs"][rows, None]
    ).sum(2)
    cells = []
    for _ in range(RACES_PER_TOKEN):
        clocks = rng.standard_exponential((len(rows), 1)) * probs
        clocks[:, 1:] += rng.standard_exponential(clocks[:, 1:].shape)
        raced, keyed = special.ndtri_exp(-clocks[-len(noisy) :]), rho[-len(noisy) :, None]
        mixed = keyed * raced + np.sqrt(1 - keyed**2) * rng.standard_normal(raced.shape)
        clocks[-len(noisy) :] = -special.log_ndtr(mixed)
        cells.append(replay.cells(clocks[:, 0], clocks[:, 1:], reading.rival_log_probs[rows]))
    inputs = replay.network_inputs(features(reading, selection.ids, selection.starts)[rows], rho)
    return inputs.astype(np.float32), np.stack(cells, 1)


def fit(inputs: torch.Tensor, cells: torch.Tensor) -> torch.nn.Sequential:
    nn, log_null = torch.nn, torch.tensor(replay.CELL_CHANCES).log().float()
    network = nn.Sequential(
        *(nn.Linear(inputs.shape[1], 96), nn.SiLU()),
        *(nn.Linear(96, 32), nn.SiLU()),
        nn.Linear(32, len(log_null)),
    )
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    steps = EPOCHS * (len(inputs) // BATCH + 1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for epoch in range(EPOCHS):
        gains = []
        for batch in torch.randperm(len(inputs)).split(BATCH):
            log_ratios = (network(inputs[batch]) + log_null).log_softmax(1) - log_null
            gain = log_ratios.gather(1, cells[batch]).mean()
            optimizer.zero_grad()
            (-gain).backward()
            optimizer.step()
            schedule.step()
            gains.append(gain.item())
        print(f"epoch {epoch}: {np.mean(gains):.4f} nats a token", flush=True)
    return network


def main(cache: Path) -> None:
    torch.manual_seed(0)
    runs = [*(dict(np.load(path)) for path in sorted(cache.glob("*.npz"))), synthetic()]
    columns = zip(*map(examples, runs), strict=True)
    network = fit(*(torch.from_numpy(np.concatenate(column)) for column in columns))
    arrays = {}
    for index, layer in enumerate(network[::2]):
        arrays[f"weight{index}"] = layer.weight.detach().numpy().T
        arrays[f"bias{index}"] = layer.bias.detach().numpy()
    np.savez_compressed(OUTPUT, version=VERSION, **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
