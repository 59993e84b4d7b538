"""Follows one `generate` call, to give a receipt for each answer that it returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from hfwm.arrays import Ids
from hfwm.hook.processor import MarkingProcessor, MarkingRule
from hfwm.hook.receipts import Listener, ScoresSentences, sentence_receipt, token_receipt
from hfwm.hook.witness import OBSERVER, Step, report_marking, setting, witness_marking
from hfwm.loading import Model, Tokenizer
from hfwm.results.receipt import Receipt

# That of the call that is running here.
LEDGER: ContextVar["Ledger | None"] = ContextVar("hfwm_ledger", default=None)


class Ledger:
    """Files each step under the ids that came before it.

    Beams, drafts and strategies reorder and drop rows, so only the finished answers tell which of
    the steps were theirs.

    Args:
        args: With `kwargs`, the call's arguments.
        by_sentences: The sentence watermark that the call runs under, if it has one.

    Attributes:
        config: The call's settings, once `generate` has prepared them.
    """

    def __init__(
        self,
        model: Model,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        listeners: Sequence[Listener],
        by_sentences: object,
        tokenizer: Tokenizer | None,
    ) -> None:
        self.config: GenerationConfig | None = None
        self._listeners, self._by_sentences, self._tokenizer = listeners, by_sentences, tokenizer
        self._is_streamed = kwargs.get("streamer") is not None
        self._scheme: MarkingRule | None = None
        self._steps: dict[int, Step] = {}
        self._last_ids: Tensor | None = None
        given = [*args[:1], kwargs.get("inputs"), kwargs.get("input_ids"), torch.empty(0)]
        if getattr(model.config, "is_encoder_decoder", False):
            given = [kwargs.get("decoder_input_ids"), torch.empty(1)]
        self._prompt_length = next(ids for ids in given if isinstance(ids, Tensor)).shape[-1]

    def follow(self, generate: Callable[[], object]) -> object:
        """Make the call, and send the receipts."""
        output = None
        try:
            with setting(LEDGER, self), setting(OBSERVER, self._record), witness_marking() as seen:
                output = generate()
        finally:
            if "receipt" not in seen:  # or else a call inside this one has sent them
                report_marking("receipt")
                # A streamer has passed on what there was of an answer that was cut short.
                is_partial = output is None and self._is_streamed
                for receipt in self._receipts(self._last_ids if is_partial else output):
                    for listener in self._listeners:
                        listener(receipt)
        return output

    def _record(self, processor: MarkingProcessor, input_ids: Tensor, steps: list[Step]) -> None:
        self._scheme, self._prompt_length = processor.scheme, processor.prompt_length
        self._last_ids = input_ids
        self._steps.update(zip(map(_label, _on_host(input_ids)), steps, strict=True))

    def _receipts(self, output: object) -> Iterator[Receipt]:
        """For each row of the output, a receipt from each watermark, or one from none."""
        sequences = getattr(output, "sequences", output)
        if not isinstance(sequences, Tensor) or sequences.ndim != 2:
            return  # a model that gives audio, say
        for number, row in enumerate(_on_host(sequences)):
            tokens = self._answer(row)
            if isinstance(self._by_sentences, ScoresSentences) and self._tokenizer is not None:
                text = self._tokenizer.decode(tokens, skip_special_tokens=True)
                yield sentence_receipt(self._by_sentences, text)
                if self._scheme is None:
                    continue
            scheme = self._scheme
            if scheme is not None and isinstance(scheme.payload, tuple):
                prompt = number * len(scheme.payload) // len(sequences)
                scheme = scheme.with_payload(scheme.payload[prompt])
            ends = range(self._prompt_length, self._prompt_length + len(tokens)) if scheme else ()
            steps = [self._steps.get(_label(row[:end]), Step()) for end in ends]
            yield token_receipt(scheme, tokens, steps)

    def _answer(self, row: Ids) -> list[int]:
        """The generated tokens, without the padding that follows a finished answer."""
        tokens = row[self._prompt_length :]
        eos, pad = (getattr(self.config, f"{name}_token_id", None) for name in ("eos", "pad"))
        if len(ends := np.flatnonzero(np.isin(tokens, [] if eos is None else eos))):
            return tokens[: ends[0] + 1].tolist()
        return tokens[: np.flatnonzero(tokens != pad).max(initial=-1) + 1].tolist()


def _on_host(ids: Tensor) -> Ids:
    return ids.long().cpu().numpy()


def _label(ids: Ids) -> int:
    return hash(ids.tobytes())
