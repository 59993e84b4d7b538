"""A model's uncertainty, which marking and reading must measure alike."""

from torch import Tensor


def log_probs_and_entropy(logits: Tensor) -> tuple[Tensor, Tensor]:
    """[rows, vocabulary] logits -> the same shape and [rows], in nats."""
    log_probs = logits.float().log_softmax(1).clamp_(min=-80)  # so that 0 log 0 is 0
    return log_probs, -log_probs.exp().mul_(log_probs).sum(1)
