"""Tries the kernels on the user's own card, before they are trusted with text."""

import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from hfwm.kernels import filtering, hashing, rounds
from hfwm.keys import Key


def check(device: torch.device) -> None:
    """Raise unless this Triton compiles them for this card, and they agree with the CPU."""
    key, ids = Key(0x243F6A8885A308D3), torch.arange(2 * hashing.NARROW, device="cpu").view(2, -1)
    words = hashing.hash_tokens(key, ids[:, :4].to(device), ids.to(device), torch.int64)
    halves = torch.tensor([divmod(key.reveal(), 2**32)[::-1]], device="cpu")
    if not words.cpu().equal(rounds.words_by_torch(halves, ids[:, :4], ids)):
        raise RuntimeError("The hash kernel gives other words than the CPU.")

    scores = 4 * torch.randn(4, 20_011, generator=torch.Generator().manual_seed(0), device="cpu")
    for top_k in (50, 0):
        expected = TopKLogitsWarper(top_k or scores.shape[1])(None, scores / 0.5)
        expected = TopPLogitsWarper(0.9)(None, expected)
        tokens, logits = filtering.survivors(scores.to(device), 0.5, top_k, 0.9, 0.0)
        if tokens is not None:
            ruled_out = logits.new_full(scores.shape, -torch.inf)
            logits = ruled_out.scatter_reduce_(1, tokens, logits, "amax")
        if not logits.cpu().equal(expected):
            raise RuntimeError("The filter kernel keeps other tokens than the CPU.")

    answers = torch.tensor([[1, 2, 3, 1, 2], [1, 2, 3, 4, 5]], device=device)
    plain = torch.zeros(2, 64, device=device)
    if filtering.restore_repeats(answers, 2, plain, plain + 1).sum(1).tolist() != [0, 64]:
        raise RuntimeError("The repeat kernel finds other repeats than the CPU.")
