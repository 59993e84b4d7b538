"""Opens language models by name."""

import os
from typing import Any

import torch


def open_model(model: Any) -> Any:
    """Take a model as it is, or load one from the Hub or a folder, onto the GPU if there is one."""
    if not isinstance(model, str | os.PathLike):
        return model
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    config = AutoConfig.from_pretrained(model, trust_remote_code=False)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    # Most CPUs are far slower in the half precision that checkpoints are saved in.
    device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
    return kind.from_pretrained(model, dtype=dtype, trust_remote_code=False).to(device)
