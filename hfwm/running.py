"""Runs a model quickly, and leaves its mode and the random generators as they were."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import Tensor, nn

from hfwm.products import fast_products


@contextmanager
def running(model: object, *, keep_mode: bool = False, exact: bool = False) -> Iterator[None]:
    """The context of every forward pass that hfwm makes: no gradients, and no dropout.

    Args:
        model: Any model. A sentence encoder need not be a torch module.
        keep_mode: Leave dropout as the caller has set it, as `generate` does.
        exact: Round as `generate` does, to the last bit, in place of the faster matrix products.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        if isinstance(model, nn.Module) and not keep_mode:
            stack.enter_context(_eval_mode(model))
        if isinstance(model, nn.Module) and not exact:
            stack.enter_context(fast_products(model))
        yield


def preserve_rng_state(*devices: torch.device) -> AbstractContextManager[None]:
    """Put the random generators of the CPU and of these devices back afterwards."""
    others = [device for device in devices if device.type != "cpu"]
    return torch.random.fork_rng(others, device_type=others[0].type if others else "cpu")


@contextmanager
def seeded(model: nn.Module, seed: int) -> Iterator[None]:
    """Seed the random generators that this model samples from, and put them back afterwards."""
    # `torch.manual_seed` would reach every GPU, also those of other processes.
    devices = {p.device for p in model.parameters() if p.device.type not in ("cpu", "meta")}
    with preserve_rng_state(*devices):
        torch.default_generator.manual_seed(seed)
        for device in devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def log_probs_and_entropy(logits: Tensor) -> tuple[Tensor, Tensor]:
    """[rows, vocabulary] logits -> their log probabilities, and each row's entropy in nats."""
    log_probs = logits.float().log_softmax(1).clamp_(min=-80)  # so that 0 log 0 is 0
    return log_probs, -log_probs.exp().mul_(log_probs).sum(1)


@contextmanager
def _eval_mode(model: nn.Module) -> Iterator[None]:
    # Parts of a model in training may be frozen, so each module gets its own mode back.
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
