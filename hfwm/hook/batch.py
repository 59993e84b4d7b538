"""Sequences that a strategy is continuing, with what the model has computed of them."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Self

import torch
import transformers
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer
from transformers.utils import ModelOutput

from hfwm.loading import Model
from hfwm.running import running

# Models that learn where a token stands from `position_ids` and the attention mask alone.
BRANCHING = {"gemma", "gpt2", "gpt_neox", "llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3"}
IMAGE_INPUTS = ("mm_encoder_outputs", "pixel_values", "pixel_values_videos")


def cache_names() -> list[str]:
    """The keywords under which models take their caches."""
    return transformers.generation.utils.ALL_CACHE_NAMES


class Batch:
    """Rows that can be extended, dropped and forked, along with the model's cache.

    The model reads new tokens only when `logits` is asked for. So a fork of rows that have been
    read shares that work, and a fork of unread ones repeats it.

    Args:
        model_kwargs: The model's other inputs, as `generate` has prepared them.
        mask_length: The length of the attention mask, if `generate` has dropped it.

    Attributes:
        ids: [rows, length], prompts included.
        origins: For each row, the row of `generate`'s batch that it continues.
        candidate_numbers: For each row, which of its prompt's competing answers it belongs to.
        exact: Whether the logits must be `generate`'s to the last bit.
    """

    def __init__(
        self,
        model: Model,
        ids: Tensor,
        model_kwargs: Mapping[str, Tensor],
        mask_length: int | None = None,
    ) -> None:
        self.model, self.ids, self.kwargs = model, ids, dict(model_kwargs)
        self.origins, self.candidate_numbers = list(range(len(ids))), [0] * len(ids)
        self.prompt_length = ids.shape[1]
        self.exact = False
        self._logits: Tensor | None = None
        self._n_read: int | None = None  # how many of the ids the cache holds

        # A caller with a filled cache may pass only the new ids, under a mask of the full length.
        mask_name = (
            "decoder_attention_mask" if model.config.is_encoder_decoder else "attention_mask"
        )
        mask = self.kwargs.get(mask_name)
        mask_length = mask_length if mask is None else mask.shape[1]
        self._starts_with_cached_ids = mask_length == ids.shape[1]

    @property
    def cache(self) -> Cache:
        """The model's cache of these rows, or None if it keeps none."""
        return next((self.kwargs[name] for name in cache_names() if name in self.kwargs), None)

    def logits(self) -> Tensor:
        """[rows, vocabulary], for the next token."""
        if self._logits is None:
            with running(self.model, keep_mode=True, exact=self.exact):
                logits = self._forward()
            # A view would keep a whole prompt's logits alive, and a CUDA graph reuses its output.
            owns_memory = logits.is_cpu and logits.nbytes == logits.untyped_storage().nbytes()
            self._logits = logits.to(self.ids.device, torch.float32, copy=not owns_memory)
        return self._logits

    def extend(self, tokens: Tensor) -> None:
        """Append [rows, any] tokens."""
        # Once they have a state, recurrent layers and learned prompts take one token at a time.
        one_at_a_time = self._n_read is not None and (
            self._has_learned_prompt() or not self._has_only_attention()
        )
        if tokens.shape[1] > 1 and one_at_a_time:
            for column in torch.split(tokens, 1, dim=1):
                self.logits()
                self.extend(column)
            return
        self.ids, self._logits = torch.cat([self.ids, tokens], 1), None
        self.kwargs = self.model._update_model_kwargs_for_generation(
            ModelOutput(), self.kwargs, self.model.config.is_encoder_decoder, tokens.shape[1]
        )

    def keep(self, rows: list[int]) -> None:
        """Go on with these rows, in this order. A row may be named many times."""
        if rows == list(range(len(self.ids))):
            return
        if self._n_read is None and any(self.kwargs.get(name) is not None for name in IMAGE_INPUTS):
            self.logits()  # only the model knows which images belong to which row
        index = torch.tensor(rows, device=self.ids.device)
        self.kwargs = {name: self._pick(name, value, index) for name, value in self.kwargs.items()}
        if (cache := self.cache) is not None and hasattr(cache, "reorder_cache"):
            cache.reorder_cache(index)
        elif cache is not None:
            self.kwargs = {k: v for k, v in self.kwargs.items() if k not in cache_names()}
            self._n_read = None
        self._keep_ids(rows)

    def fork(self, rows: list[int]) -> Self:
        """As `keep`, on a copy."""
        twin = copy(self)
        twin.kwargs = {k: deepcopy(v) if k in cache_names() else v for k, v in self.kwargs.items()}
        twin.keep(rows)
        return twin

    def branch(self, count: int) -> "Batch":
        """`count` copies of the only row. They share its cache where the model allows."""
        config, cache = self.model.config, self.cache
        if (
            self._logits is not None
            and config.model_type in BRANCHING
            and config._attn_implementation in ("sdpa", "eager")
            and type(cache) is DynamicCache
            and not cache.offloading
            and all(type(layer) is DynamicLayer for layer in cache.layers)
            and "token_type_ids" not in self.kwargs
            and not getattr(config, "sliding_window", None)
            and not self._has_learned_prompt()
        ):
            return Copies(Branches(self.fork([0]), cache.get_seq_length()), [0] * count)
        return Copies(self.fork([0]), [0] * count)

    def _has_only_attention(self) -> bool:
        layers = getattr(getattr(self.cache, "self_attention_cache", self.cache), "layers", None)
        return layers is not None and not any(hasattr(layer, "conv_states") for layer in layers)

    def _has_learned_prompt(self) -> bool:
        """PEFT's prompt and prefix tuning add their tokens by standing in for this method."""
        prepare = self.model.prepare_inputs_for_generation
        return getattr(prepare, "__self__", self.model) is not self.model

    def _keep_ids(self, rows: list[int]) -> None:
        self.ids, self.origins = self.ids[rows], [self.origins[row] for row in rows]
        self.candidate_numbers = [self.candidate_numbers[row] for row in rows]
        self._logits = None if self._logits is None else self._logits[rows]

    def _pick(self, name: str, value: Tensor | ModelOutput, index: Tensor) -> Tensor | ModelOutput:
        """These rows of one of the model's inputs, if it has rows."""
        if name == "encoder_outputs" and isinstance(value, Mapping):
            return type(value)(**{k: self._pick(k, v, index) for k, v in value.items()})
        if not isinstance(value, Tensor) or not value.ndim:
            return value
        dim = int(name == "position_ids" and value.ndim == 3)
        has_rows = value.shape[dim] == len(self.ids)
        return value.index_select(dim, index.to(value.device)) if has_rows else value

    def _forward(self) -> Tensor:
        model, kwargs, cache = self.model, self.kwargs, self.cache
        length, n_unread = self.ids.shape[1], None  # None means all
        if self._n_read is not None:
            n_unread = length - self._n_read
        else:
            if (embeds := kwargs.get("inputs_embeds")) is not None:
                answers = model.get_input_embeddings()(self.ids[:, self.prompt_length :])
                kwargs = kwargs | {"inputs_embeds": torch.cat([embeds, answers], 1)}
                length = kwargs["inputs_embeds"].shape[1]
            may_overlap = embeds is not None or self._starts_with_cached_ids
            if may_overlap and cache is not None and self._has_only_attention():
                n_unread = length - int(cache.get_seq_length())

        inputs = model.prepare_inputs_for_generation(
            self.ids,
            next_sequence_length=n_unread,
            is_first_iteration=self._n_read is None,
            **kwargs,
        )
        outputs = model(**inputs, return_dict=True)
        output_name = next((name for name in cache_names() if name in outputs), None)
        if output_name and kwargs["use_cache"]:
            input_name = next((name for name in cache_names() if name in kwargs), output_name)
            self.kwargs[input_name], self._n_read = outputs[output_name], self.ids.shape[1]
        return outputs.logits[:, -1]


class Copies(Batch):
    """Rows that start as copies. For as long as some agree, the model reads only one of them.

    Args:
        distinct: The rows to copy. It is used up.
        rows: Which of them each copy starts from.
    """

    def __init__(self, distinct: Batch, rows: list[int]) -> None:
        vars(self).update(vars(distinct))
        self.distinct, self.sources = distinct, rows
        self._keep_ids(rows)

    def logits(self) -> Tensor:
        if self._logits is None:
            new = self.ids[:, self.distinct.ids.shape[1] :]
            paths = list(zip(self.sources, map(tuple, new.tolist()), strict=True))
            places = {path: place for place, path in enumerate(dict.fromkeys(paths))}
            self.distinct.keep([source for source, _ in places])
            if new.shape[1]:
                self.distinct.extend(new.new_tensor([tokens for _, tokens in places]))
            self.sources = [places[path] for path in paths]
            self._logits = self.distinct.logits()[self.sources]
        return self._logits

    def extend(self, tokens: Tensor) -> None:
        self.ids, self._logits = torch.cat([self.ids, tokens], 1), None

    def keep(self, rows: list[int]) -> None:
        self.sources = [self.sources[row] for row in rows]
        self._keep_ids(rows)


class Branches(Batch):
    """Continuations of one row, laid side by side in its cache, one token a step.

    The mask lets each see the shared prefix and its own tokens. Copying a long prefix for every
    candidate, at every step, would cost more than the model's weights do.
    """

    def __init__(self, trunk: Batch, n_cached: int) -> None:
        vars(self).update(vars(trunk))
        # [rows, cached tokens], true for padding and for the tokens of other branches.
        self.hidden = torch.zeros(1, n_cached, dtype=torch.bool, device=self.model.device)
        if (mask := self.kwargs.get("attention_mask")) is not None:
            self.hidden[0] = mask[0] == 0
        self.position = int(self.kwargs["position_ids"][0, -1])

    def extend(self, tokens: Tensor) -> None:
        self.ids, self._logits = torch.cat([self.ids, tokens], 1), None
        self.position += 1

    def keep(self, rows: list[int]) -> None:
        self.hidden = self.hidden[rows]
        self._keep_ids(rows)

    def _forward(self) -> Tensor:
        others = ~torch.eye(len(self.ids), dtype=torch.bool, device=self.hidden.device)
        self.hidden = torch.cat([self.hidden, others], 1)
        mask = self.hidden.to(self.model.dtype) * torch.finfo(self.model.dtype).min
        tokens = self.ids[None, :, -1].to(self.model.device)
        return self.model(
            input_ids=tokens,
            attention_mask=mask[None, None],
            position_ids=torch.full_like(tokens, self.position),
            use_cache=True,
            **{name: value for name, value in self.kwargs.items() if name in cache_names()},
        ).logits[0]
