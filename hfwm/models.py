"""Opens language models by name, and runs them without leaving a mark on the caller's program."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch


def open_model(model: Any) -> Any:
    """Take a model as it is, or load one from the Hub or a folder, onto the GPU if there is one."""
    if not isinstance(model, str | os.PathLike):
        return model
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    config = AutoConfig.from_pretrained(model, trust_remote_code=False)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    device, dtype = device_and_dtype()
    return kind.from_pretrained(model, dtype=dtype, trust_remote_code=False).to(device)


def device_and_dtype() -> tuple[str, Any]:
    # Most CPUs are far slower in the half precision that checkpoints are saved in.
    return ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)


@contextmanager
def eval_mode(model: Any) -> Iterator[None]:
    """Turn dropout off, and afterwards on again in just the modules that had it."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


def borrowed_stream(*devices: torch.device) -> AbstractContextManager[None]:
    """Puts the random streams of the CPU and of these devices back as they were."""
    others = [device for device in devices if device.type != "cpu"]
    return torch.random.fork_rng(others, device_type=others[0].type if others else "cpu")


@contextmanager
def seeded(model: Any, seed: int) -> Iterator[None]:
    """Seed the random streams that this model draws from, and put them back afterwards."""
    # `torch.manual_seed` would reach every GPU, also those of other processes.
    devices = {p.device for p in model.parameters() if p.device.type not in ("cpu", "meta")}
    with borrowed_stream(*devices):
        torch.default_generator.manual_seed(seed)
        for device in devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
