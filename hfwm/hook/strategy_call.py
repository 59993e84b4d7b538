"""What `generate` hands a `custom_generate=` strategy, and what it expects back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import transformers
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor, StoppingCriteria
from transformers.generation.streamers import BaseStreamer
from transformers.utils import ModelOutput

from hfwm.errors import require
from hfwm.hook import frames
from hfwm.hook.batch import Batch
from hfwm.hook.routes import TokenRoutes
from hfwm.hook.token_sampler import TokenSampler, call_with_original_rows
from hfwm.loading import Model
from hfwm.secrecy import Json

SETTINGS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "max_new_tokens")
EXTRA_OUTPUTS = ("output_scores", "output_logits", "output_attentions", "output_hidden_states")


class StrategyCall:
    """One `generate` call that a strategy is to carry out. It takes the strategy's arguments.

    Attributes:
        copies: `num_return_sequences`. `input_ids` already has that many rows for each prompt.
        end_ids: The tokens that end an answer.
        sampler: Samples next tokens under the call's processors, filters and token watermark.
    """

    def __init__(
        self,
        model: Model,
        input_ids: Tensor,
        logits_processor: list[LogitsProcessor],
        stopping_criteria: list[StoppingCriteria],
        generation_config: GenerationConfig,
        **model_kwargs: Tensor,
    ) -> None:
        self.model, self.input_ids, self.config = model, input_ids, generation_config
        self.processors, self.criteria = logits_processor, stopping_criteria
        self.model_kwargs = model_kwargs
        self.copies: int = generation_config.num_return_sequences
        ends = generation_config._eos_token_tensor
        self.end_ids: set[int] = set() if ends is None else set(ends.flatten().tolist())

        require(
            generation_config.num_beams <= 1,
            "This strategy takes the place of beam search. Pass num_beams=1.",
        )
        for name in EXTRA_OUTPUTS:
            require(
                not (
                    generation_config.return_dict_in_generate and getattr(generation_config, name)
                ),
                f"This strategy returns sequences only. Leave {name} unset.",
            )

        running = frames.call_with(logits_processor)
        if running is None:
            raise frames.unreadable_call()
        self._running = running
        # By the `logits_processor=` route, a watermark is still waiting for its first step.
        if watermark := next((p for p in logits_processor if isinstance(p, TokenRoutes)), None):
            watermark.place_in(running)
        self.sampler = TokenSampler(logits_processor, len(input_ids), generation_config.do_sample)

    @property
    def provenance(self) -> dict[str, Json]:
        """What a trace needs to say about the call."""
        settings = {name: getattr(self.config, name) for name in SETTINGS}
        return {
            "model": self.model.name_or_path,
            "settings": {name: value for name, value in settings.items() if value is not None},
            "seed": torch.initial_seed(),
        }

    def prompts(self) -> Batch:
        """Each prompt once. The model has not read them yet."""
        # `generate` drops a mask that hides nothing, and keeps its length.
        mask_length = getattr(self.config, "_mask_length", None)
        batch = Batch(self.model, self.input_ids, self.model_kwargs, mask_length)
        batch.keep(batch.origins[:: self.copies])
        return batch

    def prompt_ids(self) -> list[list[int]]:
        """Each prompt once, without padding. It is empty if it did not come as ids."""
        ids, mask = self.input_ids[:: self.copies], self.model_kwargs.get("attention_mask")
        if self.model.config.is_encoder_decoder:
            encoder_ids = self._running.encoder_ids
            ids = ids[:, :0] if encoder_ids is None else encoder_ids
        is_real = ids >= 0
        if mask is not None and mask[:: self.copies].shape == ids.shape:
            is_real &= mask[:: self.copies].to(ids.device) != 0
        return [row[kept].tolist() for row, kept in zip(ids, is_real, strict=True)]

    def has_ended(self, batch: Batch) -> list[bool]:
        """For each row, whether a stopping criterion ends its answer here."""
        ended = torch.zeros(len(batch.ids), dtype=torch.bool, device=batch.ids.device)
        for criterion in self.criteria:
            ended |= call_with_original_rows(criterion, batch, len(self.input_ids), None)
        return ended.tolist()

    def output(self, answers: list[list[int]]) -> Tensor | ModelOutput:
        """The result of `generate`, from one answer for each row of `input_ids`."""
        pad = self.config._pad_token_tensor
        new = torch.nn.utils.rnn.pad_sequence(
            [self.input_ids.new_tensor(answer) for answer in answers],
            batch_first=True,
            padding_value=0 if pad is None else int(pad),
        )
        sequences = torch.cat([self.input_ids, new], 1)
        if not self.config.return_dict_in_generate:
            return sequences
        if self.model.config.is_encoder_decoder:
            return transformers.generation.GenerateEncoderDecoderOutput(sequences)
        return transformers.generation.GenerateDecoderOnlyOutput(sequences)

    @contextmanager
    def streaming(self, extra: BaseStreamer | None) -> Iterator[Callable[[Tensor], None]]:
        """Give a function that sends new tokens to `generate`'s streamer, and to an `extra` one."""
        given = self._running.streamer  # which `generate` has already sent the prompt
        streamers = [] if given is None else [given]

        def put(tokens: Tensor) -> None:
            for streamer in streamers:
                streamer.put(tokens.cpu())

        try:
            if extra is not None and extra is not given:
                streamers.append(extra)
                extra.put(self.input_ids.cpu())
            require(
                not streamers or len(self.input_ids) == 1,
                "With this strategy, a streamer takes one answer at a time.",
            )
            yield put
        finally:
            for streamer in streamers:
                streamer.end()

    def require_sampling(self, strategy: str) -> None:
        """Raise unless two answers to one prompt can differ."""
        config = self.config
        require(
            config.do_sample and config.top_k != 1 and config.top_p != 0 and config.min_p != 1,
            f"{strategy} chooses among random samples. Pass do_sample=True, and no top_k=1.",
        )
