"""What `generate` hands a `custom_generate=` strategy, and what it expects back."""

from typing import Any

import torch
from torch import Tensor
from transformers.generation.utils import GenerateDecoderOnlyOutput, GenerateEncoderDecoderOutput

from hfwm.hook import frames
from hfwm.hook.draw import Draw, in_place_of_origins
from hfwm.hook.placement import place
from hfwm.hook.routes import Routes
from hfwm.hook.rows import Rows

EXTRA_OUTPUTS = ("output_scores", "output_logits", "output_attentions", "output_hidden_states")


class Call:
    """One running `generate` call. It takes the arguments that the strategy was called with.

    Attributes:
        copies: `num_return_sequences`. `input_ids` already has that many rows for each prompt.
        draw: Rows -> their next tokens, under the call's processors, filters and watermark.
        streamer: The one given to `generate`, which has put the prompt in it already.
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
        if generation_config.num_beams > 1:
            raise ValueError("This strategy takes the place of beam search. Pass num_beams=1.")
        for name in EXTRA_OUTPUTS:
            if generation_config.return_dict_in_generate and getattr(generation_config, name):
                raise ValueError(f"This strategy returns sequences only. Leave {name} unset.")
        running, self.streamer = frames.call_delegating(logits_processor)
        waiting = next((p for p in logits_processor if isinstance(p, Routes)), None)
        if waiting is not None and running is not None:  # the `logits_processor=` route
            tokenizer = frames.find_tokenizer()
            place(waiting.for_marking(tokenizer), running, tokenizer, Routes)
        self.draw = Draw(logits_processor, len(input_ids), generation_config.do_sample)

    def prompts(self) -> Rows:
        """Each prompt once, not yet read."""
        rows = Rows(self.model, self.input_ids, self.model_kwargs)
        rows.keep(rows.origins[:: self.copies])
        return rows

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

    def require_sampling(self, strategy: str) -> None:
        if not self.config.do_sample or self.config.top_k == 1:
            raise ValueError(
                f"{strategy} chooses among random draws. Pass do_sample=True, and no top_k=1."
            )
