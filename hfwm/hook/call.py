"""What `generate` hands a `custom_generate=` strategy, and what it expects back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers.generation.utils import GenerateDecoderOnlyOutput, GenerateEncoderDecoderOutput

from hfwm.hook import frames
from hfwm.hook.draw import Draw, in_place_of_origins
from hfwm.hook.placement import place
from hfwm.hook.routes import Routes
from hfwm.hook.rows import Rows

SETTINGS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "max_new_tokens")
EXTRA_OUTPUTS = ("output_scores", "output_logits", "output_attentions", "output_hidden_states")


class Call:
    """One running `generate` call. It takes the arguments that the strategy was called with.

    Attributes:
        copies: `num_return_sequences`. `input_ids` already has that many rows for each prompt.
        draw: Rows -> their next tokens, under the call's processors, filters and watermark.
    """

    def __init__(
        self,
        model: Any,
        input_ids: Tensor,
        logits_processor: list[Any],
        stopping_criteria: list[Any],
        generation_config: Any,
        **model_kwargs: Any,
    ) -> None:
        self.model, self.input_ids, self.config = model, input_ids, generation_config
        self.criteria, self.model_kwargs = stopping_criteria, model_kwargs
        self.copies: int = generation_config.num_return_sequences
        ends = generation_config._eos_token_tensor
        self.end_ids = set() if ends is None else set(ends.flatten().tolist())
        if generation_config.num_beams > 1:
            raise ValueError("This strategy takes the place of beam search. Pass num_beams=1.")
        for name in EXTRA_OUTPUTS:
            if generation_config.return_dict_in_generate and getattr(generation_config, name):
                raise ValueError(f"This strategy returns sequences only. Leave {name} unset.")
        running, self._streamer = frames.call_delegating(logits_processor)
        self._encoder_ids = running.encoder_ids if running else None
        waiting = next((p for p in logits_processor if isinstance(p, Routes)), None)
        if waiting is not None and running is not None:  # the `logits_processor=` route
            tokenizer = frames.find_tokenizer()
            place(waiting.for_marking(tokenizer), running, tokenizer, Routes)
        self.draw = Draw(logits_processor, len(input_ids), generation_config.do_sample)

    @property
    def provenance(self) -> dict[str, Any]:
        """What a trace needs to say about the call."""
        settings = {name: getattr(self.config, name) for name in SETTINGS}
        return {
            "model": self.model.name_or_path,
            "settings": {name: value for name, value in settings.items() if value is not None},
            "seed": torch.initial_seed(),
        }

    def prompts(self) -> Rows:
        """Each prompt once, not yet read."""
        rows = Rows(self.model, self.input_ids, self.model_kwargs)
        rows.keep(rows.origins[:: self.copies])
        return rows

    def prompt_ids(self) -> list[list[int]]:
        """Each prompt once, without padding. It is empty if it did not come as ids."""
        ids, mask = self.input_ids[:: self.copies], self.model_kwargs.get("attention_mask")
        if self.model.config.is_encoder_decoder:
            ids = ids[:, :0] if self._encoder_ids is None else self._encoder_ids
        real = ids >= 0
        if mask is not None and mask[:: self.copies].shape == ids.shape:
            real &= mask[:: self.copies].to(ids.device) != 0
        return [row[kept].tolist() for row, kept in zip(ids, real, strict=True)]

    def stops(self, rows: Rows) -> list[bool]:
        """For each row, whether its answer has ended."""
        stopped = torch.zeros(len(rows.ids), dtype=torch.bool, device=rows.ids.device)
        for criterion in self.criteria:
            stopped |= in_place_of_origins(criterion, rows, len(self.input_ids), None)
        return stopped.tolist()

    def output(self, answers: list[list[int]]) -> Any:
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
        two_parts = self.model.config.is_encoder_decoder
        return (GenerateEncoderDecoderOutput if two_parts else GenerateDecoderOnlyOutput)(sequences)

    @contextmanager
    def streaming(self, own: Any) -> Iterator[Callable[[Tensor], None]]:
        """A function that sends new tokens to `generate`'s streamer, and to a strategy's `own`."""
        streamers = [] if self._streamer is None else [self._streamer]  # it has the prompt already

        def put(tokens: Tensor) -> None:
            for streamer in streamers:
                streamer.put(tokens.cpu())

        try:
            if own is not None and own is not self._streamer:
                streamers.append(own)
                own.put(self.input_ids.cpu())
            if streamers and len(self.input_ids) > 1:
                raise ValueError("With this strategy, a streamer takes one answer at a time.")
            yield put
        finally:
            for streamer in streamers:
                streamer.end()

    def require_sampling(self, strategy: str) -> None:
        if not self.config.do_sample or self.config.top_k == 1:
            raise ValueError(
                f"{strategy} chooses among random draws. Pass do_sample=True, and no top_k=1."
            )
