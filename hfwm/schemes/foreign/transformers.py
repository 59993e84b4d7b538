"""transformers' own green list and SynthID. Their keyed values come from its own classes."""

import copy
import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from transformers.generation import configuration_utils as configs
from transformers.generation import logits_process as stock

from hfwm.errors import require
from hfwm.keys import Key
from hfwm.schemes.base import Ids
from hfwm.schemes.foreign.base import ForeignScheme
from hfwm.schemes.synthid import TILT
from hfwm.stats.laws import Binomial
from hfwm.stats.tails import Floats


class TransformersScheme(ForeignScheme):
    # Its random generators differ between kinds of device, so this must be the writer's kind.
    device: str = "cpu"

    writer: ClassVar[str] = "transformers' own config"
    hash_name: ClassVar[str] = "transformers-v1"
    min_context_width: ClassVar[int] = 0
    deduplicate_contexts: str = "none"

    def check_parameters(self) -> None:
        require(
            not self.device.startswith("cuda") or torch.cuda.is_available(),
            "transformers' keyed values depend on the device, so text that it marked on a GPU "
            "can only be read on a GPU, and this machine has none.",
        )


class TransformersGreenList(TransformersScheme):
    vocab_size: int
    greenlist_ratio: float = 0.25
    seeding_scheme: str = "lefthash"

    def check_parameters(self) -> None:
        super().check_parameters()
        require(0 < self.greenlist_ratio < 1, "greenlist_ratio must be between 0 and 1.")
        require(self.vocab_size * self.greenlist_ratio >= 1, "vocab_size is too small.")
        require(self.seeding_scheme in ("lefthash", "selfhash"), "Unknown seeding_scheme.")

    @cached_property
    def _processor(self) -> Any:
        return stock.WatermarkLogitsProcessor(
            self.vocab_size,
            self.device,
            self.greenlist_ratio,
            hashing_key=self.secret.reveal(),
            seeding_scheme=self.seeding_scheme,
            context_width=self.context_width + 1,
        )

    def _seedings(self, contexts: Ids, tokens: Ids) -> tuple[Any, torch.Tensor, Ids]:
        """A processor for this thread, the distinct n-grams that seed it, and each token's."""
        processor = copy.copy(self._processor)
        processor.rng = torch.Generator(self.device)
        seeding = contexts if self.seeding_scheme == "lefthash" else np.hstack([contexts, tokens])
        distinct, which = np.unique(seeding, axis=0, return_inverse=True)
        return processor, torch.from_numpy(distinct).to(self.device), which.ravel()

    def identity(self, contexts: Ids, tokens: Ids) -> Ids:
        require(
            not tokens.size or tokens.max() < self.vocab_size,
            "A token id is past vocab_size, which must be the writer's config.vocab_size.",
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
    def depends_on_key(self) -> bool:
        return True


class TransformersSynthID(TransformersScheme):
    keys: Any
    sampling_table_size: int = 2**16
    sampling_table_seed: int = 0

    def check_parameters(self) -> None:
        super().check_parameters()
        # These keys are usually small, so a fingerprint of each would give them all away.
        values = (Key.parse(key, warn=False).reveal() for key in self.keys)
        self._set("keys", tuple(Key(value, fingerprint="hidden") for value in values))
        require(self.keys, "keys is empty.")
        require(1 < self.sampling_table_size <= 2**24, "sampling_table_size is out of range.")

    @cached_property
    def _processor(self) -> Any:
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
        return Binomial(self._processor.sampling_table.double().mean().item(), len(self.keys), TILT)


def from_transformers(
    config: Any, *, vocab_size: int | None = None, device: Any = "cpu"
) -> TransformersScheme:
    """Read text marked by a `WatermarkingConfig` or a `SynthIDTextWatermarkingConfig`.

    Args:
        config: The config, or its dict from generation_config.json.
        vocab_size: The writer's `config.vocab_size`. Only the green list needs it.
        device: The kind of device that the writer ran on.
    """
    if isinstance(config, Mapping):
        config = configs.GenerationConfig(watermarking_config=dict(config)).watermarking_config
    device = torch.device(device).type
    if isinstance(config, configs.SynthIDTextWatermarkingConfig):
        keys = [int(key) % 2**64 for key in config.keys]
        return TransformersSynthID(
            int.from_bytes(hashlib.sha256(str(keys).encode()).digest()[:8]),  # for the fingerprint
            keys=keys,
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
            "The green list depends on the writer's config.vocab_size: pass vocab_size."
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
