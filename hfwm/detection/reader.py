"""The reader: a language model that reads texts, and reports what it expected at each token."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hfwm.arrays import Floats, Ids
from hfwm.detection.inputs import HashablePrompt
from hfwm.loading import ModelLike, Tokenizer, open_model, tokenizer_saved_with, vocabulary_fits
from hfwm.running import log_probs_and_entropy, running
from hfwm.vocabulary import vocabulary_fingerprint

N_RIVALS = 16
# Logits exist for one pass at a time, so this bounds the memory whatever the text's length.
TOKENS_PER_PASS = 1024
ROWS_AT_ONCE = 32  # of logits, so that they stay in the processor's cache
# A chat model expects answers, not bare text. This stands in for an unknown prompt.
GENERIC_PROMPT = "Please answer my question."


@dataclass(frozen=True)
class Reading:
    """One row per token, the texts laid end to end. All in nats, at temperature 1."""

    log_prob: Floats  # [n], of the token that stands there
    entropy: Floats  # [n]
    rivals: Ids  # [n, N_RIVALS], the likeliest other tokens, best first
    rival_log_probs: Floats  # [n, N_RIVALS]

    def __getitem__(self, rows: slice | Ids) -> "Reading":
        return Reading(*(getattr(self, field.name)[rows] for field in fields(self)))


class Window(NamedTuple):
    """As much of a text as the model reads in one pass."""

    ids: list[int]  # the lead-in, some tokens already read, then the new ones
    n_new: int
    first_row: int


class Reader:
    """Stands in for the generating model, to tell where that one had a choice.

    Args:
        model: A causal language model, or its name.
        tokenizer: The generating model's. It serves if the reader was saved without one.
    """

    def __init__(self, model: ModelLike, tokenizer: Tokenizer | None = None) -> None:
        self.model = model = open_model(model)
        if not hasattr(model, "generate") or model.config.is_encoder_decoder:
            raise TypeError(
                f"A reader must be a causal language model or its name, not {type(model).__name__}."
            )
        config = model.config.get_text_config()
        self.name = config.name_or_path or type(model).__name__
        self.vocabulary_size = config.vocab_size
        self.tokenizer = tokenizer
        if getattr(tokenizer, "name_or_path", None) != config.name_or_path:
            self.tokenizer = tokenizer_saved_with(model) or tokenizer
        self.start_token = getattr(config, "bos_token_id", None) or 0
        limit = getattr(config, "max_position_embeddings", None) or TOKENS_PER_PASS
        self.window = min(limit, TOKENS_PER_PASS)

    def check_vocabulary(self, tokenizer: Tokenizer) -> None:
        """Raise a ValueError unless the reader has this tokenizer's vocabulary."""
        is_same = vocabulary_fingerprint(self.tokenizer) == vocabulary_fingerprint(tokenizer)
        if not (is_same and vocabulary_fits(tokenizer, self.model)):
            raise ValueError(
                f"The reader {self.name} has another vocabulary than the tokenizer "
                f"{tokenizer.name_or_path}. Choose a model of the generating model's family."
            )

    def read(self, documents: Sequence[Ids], prompts: Sequence[HashablePrompt]) -> Reading:
        """Read each text as the answer to its prompt."""
        n = sum(map(len, documents))
        reading = Reading(
            np.empty(n, np.float32),
            np.empty(n, np.float32),
            np.empty((n, N_RIVALS), np.int64),
            np.empty((n, N_RIVALS), np.float32),
        )
        windows = sorted(self._windows(documents, prompts), key=lambda window: len(window.ids))
        with running(self.model):
            while windows:
                size = max(1, TOKENS_PER_PASS // len(windows[-1].ids))
                self._read_batch(windows[-size:], reading)
                del windows[-size:]
        if np.isnan(reading.entropy).any():
            raise ValueError(f"The reader {self.name} gave NaN logits. Try it in float32.")
        return reading

    def lead_in(self, prompt: HashablePrompt) -> list[int]:
        """The ids that come before a text. Prompts given as ids are taken as they are."""
        if isinstance(prompt, tuple):
            ids = list(prompt)
        elif self.tokenizer is None:
            if prompt:
                raise ValueError("A prompt given as text needs a tokenizer.")
            ids = []
        elif self.tokenizer.chat_template:
            turn = [{"role": "user", "content": prompt or GENERIC_PROMPT}]
            ids = self.tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
        else:
            ids = self.tokenizer.encode(prompt or "")
        return ids[-self.window // 2 :] or [self.start_token]

    def _windows(
        self, documents: Sequence[Ids], prompts: Sequence[HashablePrompt]
    ) -> Iterator[Window]:
        lead_ins = {prompt: self.lead_in(prompt) for prompt in set(prompts)}
        first_row = 0
        for ids, prompt in zip(documents, prompts, strict=True):
            lead_in, done = lead_ins[prompt], 0
            while done < len(ids):
                start = max(0, done - self.window // 16)
                stop = min(len(ids), start + self.window - len(lead_in))
                yield Window(lead_in + ids[start:stop].tolist(), stop - done, first_row + done)
                done = stop
            first_row += len(ids)

    @torch.inference_mode()
    def _read_batch(self, windows: list[Window], reading: Reading) -> None:
        # Padding on the right needs no mask: a causal model never looks at it.
        rows = [torch.tensor(window.ids) for window in windows]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.model.device)
        ids = ids.clamp(max=self.vocabulary_size - 1)  # tokens added after the reader was trained
        logits = self.model(input_ids=ids[:, :-1], use_cache=False).logits
        for row, window in enumerate(windows):
            new = slice(len(window.ids) - window.n_new, len(window.ids))
            tokens, predictions = ids[row, new], logits[row, new.start - 1 : new.stop - 1]
            for at in range(0, window.n_new, ROWS_AT_ONCE):
                part = slice(at, at + ROWS_AT_ONCE)
                _summarize(predictions[part], tokens[part, None], reading[window.first_row + at :])


def _summarize(logits: Tensor, tokens: Tensor, out: Reading) -> None:
    """Fill the first rows of `out`."""
    out = out[: len(tokens)]
    log_probs, entropy = log_probs_and_entropy(logits)
    out.log_prob[:] = log_probs.gather(1, tokens)[:, 0].cpu()
    out.entropy[:] = entropy.cpu()
    best = log_probs.scatter_(1, tokens, -torch.inf).topk(N_RIVALS)
    out.rivals[:], out.rival_log_probs[:] = best.indices.cpu(), best.values.cpu()
