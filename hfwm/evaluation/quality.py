"""What a watermark may cost: fluency, variety and a tendency to loop."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

import torch

from hfwm.loading import Model, Tokenizer
from hfwm.strategies.prompts import Prompt, as_plain_text, encode_prompts

# A loop is told by runs of this many tokens, which seldom recur by chance.
LOOP_RUN = 8


@torch.no_grad()
def surprisal(model: Model, tokenizer: Tokenizer, prompt: Prompt, ids: Sequence[int]) -> float:
    """An answer's mean -ln p per token after its prompt, at temperature 1."""
    prompt = prompt if tokenizer.chat_template else as_plain_text(prompt)
    lead_in = encode_prompts(model, tokenizer, [prompt])["input_ids"]
    window = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    answer = torch.tensor([ids[:window]], device=lead_in.device)
    if model.config.is_encoder_decoder:
        logits = model(input_ids=lead_in, labels=answer).logits
    else:
        read = torch.cat([lead_in, answer[:, :-1]], 1)[:, -(window or 0) :]
        logits = model(input_ids=read, use_cache=False).logits[:, -answer.shape[1] :]
    log_probs = logits.float().log_softmax(-1).gather(-1, answer.to(logits.device)[..., None])
    return -log_probs.clamp(min=-80).mean().item()


def diversity(samples: Sequence[Sequence[int]]) -> float:
    """The share of three-token runs that two answers don't have in common: 0 for copies."""
    sets = [set(runs(ids, 3)) or {tuple(ids)} for ids in samples]
    return fmean(len(a ^ b) / len(a | b) for a, b in combinations(sets, 2))


def loops(ids: Sequence[int]) -> bool:
    """Whether most of an answer's second half repeats, in long runs, what came before."""
    first: dict[tuple[int, ...], int] = {}
    repeats = [first.setdefault(run, at) < at for at, run in enumerate(runs(ids, LOOP_RUN))]
    late = repeats[len(repeats) // 2 :]
    return 2 * sum(late) > len(late)


def runs[Item](items: Sequence[Item], length: int) -> list[tuple[Item, ...]]:
    """Every run of this many neighbours."""
    return list(zip(*(items[at:] for at in range(length)), strict=False))
