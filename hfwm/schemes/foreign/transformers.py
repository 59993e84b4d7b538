"""transformers' own green list and SynthID. Their PRF values come from its own classes."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from transformers.generation import configuration_utils as configs
from transformers.generation import logits_process as stock

from hfwm.arrays import Floats, Ids
from hfwm.errors import require
from hfwm.schemes.foreign.base import ForeignScheme, LayerKeys, hidden_keys, key_of_layers
from hfwm.schemes.parameters import Share
from hfwm.schemes.synthid import MARKED_SHIFT
from hfwm.schemes.token_scheme import MAX_CONTEXT_WIDTH, Deduplication
from hfwm.secrecy import Json
from hfwm.stats.laws import Binomial


class TransformersScheme(ForeignScheme, abstract=True):
    """One of transformers' marks. `from_transformers` makes one, and explains the parameters."""

    context_width: Annotated[int, Field(ge=0, le=MAX_CONTEXT_WIDTH)] = 4
    deduplicate_contexts: Deduplication = "none"
    # Its random generators differ between kinds of device, so this must be the generating one.
    device: str = "cpu"

    system: ClassVar[str] = "transformers' own config"
    hash_name: ClassVar[str] = "transformers-v1"

    def check_parameters(self) -> None:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        require(
            self.device.partition(":")[0] in ("cpu", accelerator and accelerator.type),
            "transformers' PRF values depend on the device, so text that it marked on a GPU can "
            "only be read on that kind of GPU, and this machine has none.",
        )


class TransformersGreenList(TransformersScheme):
    """The mark of transformers' `WatermarkingConfig`."""

    vocab_size: int
    greenlist_ratio: Share = 0.25
    seeding_scheme: Literal["lefthash", "selfhash"] = "lefthash"

    def check_parameters(self) -> None:
        super().check_parameters()
        require(self.vocab_size * self.greenlist_ratio >= 1, "vocab_size is too small.")

    @cached_property
    def _processor(self) -> stock.WatermarkLogitsProcessor:
        return stock.WatermarkLogitsProcessor(
            self.vocab_size,
            self.device,
            self.greenlist_ratio,
            hashing_key=self.secret.reveal(),
            seeding_scheme=self.seeding_scheme,
            context_width=self.context_width + 1,
        )

    def _seedings(
        self, contexts: Ids, tokens: Ids
    ) -> tuple[stock.WatermarkLogitsProcessor, torch.Tensor, Ids]:
        """A processor for this thread, the distinct n-grams that seed it, and each token's."""
        processor = copy.copy(self._processor)
        processor.rng = torch.Generator(self.device)
        seeding = contexts if self.seeding_scheme == "lefthash" else np.hstack([contexts, tokens])
        distinct, which = np.unique(seeding, axis=0, return_inverse=True)
        return processor, torch.from_numpy(distinct).to(self.device), which.ravel()

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        require(
            not tokens.size or tokens.max() < self.vocab_size,
            "A token id is past vocab_size, which must be the model's config.vocab_size.",
        )
        processor, ngrams, which = self._seedings(contexts, tokens)
        seeds = np.zeros(len(ngrams), np.int64)
        for index, ngram in enumerate(ngrams):
            processor.set_seed(ngram)
            seeds[index] = processor.rng.initial_seed() % 2**32
        seeds = seeds[which, None]
        # After token 0 the seed is 0 under every key, so all those tokens count as one.
        return np.hstack([seeds, tokens * (seeds != 0)])

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        processor, ngrams, which = self._seedings(contexts, tokens)
        groups = np.split(np.argsort(which), np.cumsum(np.bincount(which)))
        evidence, green = np.zeros(tokens.shape), np.zeros(self.vocab_size, bool)
        for ngram, rows in zip(ngrams, groups, strict=False):
            green[:] = False
            green[processor._get_greenlist_ids(ngram).numpy(force=True)] = True
            evidence[rows] = green[tokens[rows]]
        return evidence

    @property
    def null(self) -> Binomial:
        return Binomial(int(self.vocab_size * self.greenlist_ratio) / self.vocab_size)

    @property
    def fpr_varies_by_key(self) -> bool:
        return True


class TransformersSynthID(TransformersScheme):
    """The mark of transformers' `SynthIDTextWatermarkingConfig`."""

    keys: LayerKeys
    sampling_table_size: Annotated[int, Field(gt=1, le=2**24)] = 2**16
    sampling_table_seed: int = 0

    def check_parameters(self) -> None:
        super().check_parameters()
        require(self.keys, "keys is empty.")

    @cached_property
    def _processor(self) -> stock.SynthIDTextWatermarkLogitsProcessor:
        keys = np.array([key.reveal() for key in self.keys], np.uint64).view(np.int64).tolist()
        size, seed = self.sampling_table_size, self.sampling_table_seed
        return stock.SynthIDTextWatermarkLogitsProcessor(
            self.context_width + 1, keys, size, seed, 0, self.device
        )

    def _ngrams(self, contexts: Ids, tokens: Ids) -> torch.Tensor:
        return torch.from_numpy(np.hstack([contexts, tokens])).to(self.device)

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        ngrams = self._ngrams(contexts, tokens)
        hashes = self._processor.accumulate_hash(torch.ones_like(ngrams[:, 0]), ngrams)
        # With a table of 2**16 entries, n-grams whose hashes agree in 16 bits share every g-value.
        return (hashes % self.sampling_table_size).numpy(force=True)[:, None]

    def evidence(self, contexts: Ids, tokens: Ids) -> Floats:
        if not len(tokens):
            return np.zeros((0, 1))
        g_values = self._processor.compute_g_values(self._ngrams(contexts, tokens))
        return g_values.sum(2).numpy(force=True).astype(float)

    @property
    def null(self) -> Binomial:
        # The table is not exactly half ones, and on a long text that would pass for a mark.
        return Binomial(
            self._processor.sampling_table.double().mean().item(), len(self.keys), MARKED_SHIFT
        )


def from_transformers(
    config: configs.BaseWatermarkingConfig | Mapping[str, Json],
    *,
    vocab_size: int | None = None,
    device: str | torch.device = "cpu",
) -> TransformersScheme:
    """Make a watermark that detects the text of one of transformers' own two watermarks.

    Args:
        config: A `WatermarkingConfig` or a `SynthIDTextWatermarkingConfig`, or its dict from
            generation_config.json.
        vocab_size: The generating model's `config.vocab_size`. Only the green list needs it.
        device: The kind of device that generated the text. It can be read only on the same kind.

    Returns:
        A watermark for `Detector`. It cannot generate.

    Raises:
        ValueError: If this machine has no such device, or the config's mark cannot be read.

    Example:
        >>> from transformers import WatermarkingConfig
        >>> wm = hfwm.from_transformers(WatermarkingConfig(), vocab_size=model.config.vocab_size)
        >>> detector = hfwm.Detector(wm, tokenizer)
    """
    if isinstance(config, Mapping):
        config = configs.GenerationConfig(watermarking_config=dict(config)).watermarking_config
    device = torch.device(device).type
    if isinstance(config, configs.SynthIDTextWatermarkingConfig):
        require(
            config.ngram_len > 1,
            "With ngram_len=1 every step has the same empty context, so transformers marks only "
            "the first token, and there is nothing to detect.",
        )
        keys = [int(key) % 2**64 for key in config.keys]
        return TransformersSynthID(
            key_of_layers(keys),
            keys=hidden_keys(keys),
            context_width=config.ngram_len - 1,
            sampling_table_size=config.sampling_table_size,
            sampling_table_seed=config.sampling_table_seed,
            device=device,
        )
    if not isinstance(config, configs.WatermarkingConfig):
        raise TypeError(
            "Expected a WatermarkingConfig or a SynthIDTextWatermarkingConfig, not "
            f"{type(config).__name__}."
        )
    if vocab_size is None:
        raise ValueError(
            "The green list depends on the generating model's config.vocab_size: pass vocab_size."
        )
    return TransformersGreenList(
        config.hashing_key,
        vocab_size=vocab_size,
        greenlist_ratio=config.greenlist_ratio,
        seeding_scheme=config.seeding_scheme,
        # Its lefthash uses one token whatever the width, and its selfhash counts the candidate.
        context_width=1 if config.seeding_scheme == "lefthash" else config.context_width - 1,
        device=device,
    )
