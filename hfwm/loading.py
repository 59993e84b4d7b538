"""Opens the models and tokenizers that users pass as objects, Hub names or folders."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import torch
import transformers

from hfwm.secrecy import PathLike, refuse_key

if TYPE_CHECKING:
    type Model = transformers.PreTrainedModel
else:
    # Importing transformers' model classes takes a second, which detection does without.
    Model = torch.nn.Module

type Tokenizer = transformers.PreTrainedTokenizerBase
type ModelLike = Model | PathLike
type TokenizerLike = Tokenizer | PathLike

_SAVED_WITH: WeakKeyDictionary[Model, Tokenizer | None] = WeakKeyDictionary()


def open_model(model: ModelLike) -> Model:
    """Take a model as it is, or load one from the Hub or a folder, onto the GPU if there is one."""
    if not isinstance(model, str | os.PathLike):
        return model
    refuse_key(model, "a model's name")
    config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
    loader = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        loader = transformers.AutoModelForSeq2SeqLM
    device, dtype = device_and_dtype()
    return loader.from_pretrained(model, dtype=dtype, trust_remote_code=False).to(device)


def device_and_dtype() -> tuple[str, str | torch.dtype]:
    """Where a model that was given by name runs, and in which precision."""
    # Most CPUs are far slower in the half precision that checkpoints are saved in.
    return ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)


def open_tokenizer(tokenizer: TokenizerLike) -> Tokenizer:
    """Take a tokenizer, a multimodal processor that holds one, or a Hub name or folder."""
    if isinstance(tokenizer, str | os.PathLike):
        refuse_key(tokenizer, "a tokenizer's name")
        return transformers.AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=False)
    if not hasattr(tokenizer, "convert_ids_to_tokens"):
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    if not hasattr(tokenizer, "convert_ids_to_tokens"):
        raise TypeError(
            f"Expected a transformers tokenizer or its name, not {type(tokenizer).__name__}."
        )
    return tokenizer


def tokenizer_saved_with(model: Model) -> Tokenizer | None:
    """The tokenizer in the folder or Hub repository that a model came from, if it has one."""
    if model not in _SAVED_WITH:
        tokenizer, name = None, getattr(model, "name_or_path", None)
        with suppress(OSError, ValueError):
            tokenizer = open_tokenizer(name) if name else None
        # A folder without tokenizer files can give an empty tokenizer.
        _SAVED_WITH[model] = tokenizer if tokenizer and vocabulary_fits(tokenizer, model) else None
    return _SAVED_WITH[model]


def vocabulary_fits(tokenizer: Tokenizer, model: Model) -> bool:
    """Whether the sizes agree. Embeddings are often padded, but never to twice the vocabulary."""
    return tokenizer.vocab_size <= model.config.get_text_config().vocab_size < 2 * len(tokenizer)


def lasting_name(name: str) -> str:
    """A model's name for a file to hold. A relative folder would mean something else elsewhere."""
    return os.path.realpath(name) if name and os.path.isdir(name) else name  # noqa: PTH112
