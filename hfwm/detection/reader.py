"""A language model reads texts and reports what it expected at each token."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hfwm.detection.inputs import Prompt
from hfwm.models import eval_mode, open_model
from hfwm.products import fast_products
from hfwm.stats.entropy import log_probs_and_entropy
from hfwm.vocabulary import fingerprint, open_tokenizer

N_RIVALS = 16
# Logits exist for one pass at a time, so this bounds the memory whatever the text's length.
TOKENS_PER_PASS = 1024
ROWS_IN_CACHE = 32
# A chat model expects answers, not bare text. This stands in for an unknown prompt.
GENERIC_PROMPT = "Please answer my question."


@dataclass(frozen=True)
class Reading:
    """One row per token, the texts laid end to end. All in nats, at temperature 1."""

    log_prob: NDArray[np.float32]  # [n], of the token that stands there
    entropy: NDArray[np.float32]  # [n]
    rivals: NDArray[np.int64]  # [n, N_RIVALS], the likeliest other tokens, best first
    rival_log_probs: NDArray[np.float32]  # [n, N_RIVALS]

    def __getitem__(self, rows: Any) -> "Reading":
        return Reading(*(getattr(self, field.name)[rows] for field in fields(self)))


class Window(NamedTuple):
    ids: list[int]  # the lead-in, some tokens already read, then the new ones
    n_new: int
    first_row: int


class Reader:
    def __init__(self, model: Any, tokenizer: Any = None) -> None:
        """`tokenizer` is the writer's. It serves if it is the model's, or the model has none."""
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
            self.tokenizer = self._own_tokenizer(config.name_or_path) or tokenizer
        self.start_token = getattr(config, "bos_token_id", None) or 0
        limit = getattr(config, "max_position_embeddings", None) or TOKENS_PER_PASS
        self.window = min(limit, TOKENS_PER_PASS)

    def _own_tokenizer(self, name: str) -> Any:
        try:
            tokenizer = open_tokenizer(name) if name else None
        except (OSError, ValueError):
            return None
        # A folder without tokenizer files can give an empty one.
        return tokenizer if tokenizer and self._fits(tokenizer) else None

    def _fits(self, tokenizer: Any) -> bool:
        # Embeddings are often padded, but never to twice the vocabulary.
        return tokenizer.vocab_size <= self.vocabulary_size < 2 * len(tokenizer)

    def check_vocabulary(self, tokenizer: Any) -> None:
        if not self._fits(tokenizer) or fingerprint(self.tokenizer) != fingerprint(tokenizer):
            raise ValueError(
                f"The reader {self.name} has another vocabulary than the tokenizer "
                f"{tokenizer.name_or_path}. Choose a model of the writer's family."
            )

    def read(self, documents: Sequence[NDArray[np.int64]], prompts: Sequence[Prompt]) -> Reading:
        n = sum(map(len, documents))
        reading = Reading(
            np.empty(n, np.float32),
            np.empty(n, np.float32),
            np.empty((n, N_RIVALS), np.int64),
            np.empty((n, N_RIVALS), np.float32),
        )
        windows = sorted(self._windows(documents, prompts), key=lambda window: len(window.ids))
        with eval_mode(self.model), fast_products(self.model):
            while windows:
                size = max(1, TOKENS_PER_PASS // len(windows[-1].ids))
                self._read_batch(windows[-size:], reading)
                del windows[-size:]
        if np.isnan(reading.entropy).any():
            raise ValueError(f"The reader {self.name} gave NaN logits. Try it in float32.")
        return reading

    def lead_in(self, prompt: Prompt) -> list[int]:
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
        self, documents: Sequence[NDArray[np.int64]], prompts: Sequence[Prompt]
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
            for at in range(0, window.n_new, ROWS_IN_CACHE):
                part = slice(at, at + ROWS_IN_CACHE)
                _summarize(predictions[part], tokens[part, None], reading[window.first_row + at :])


def _summarize(logits: Tensor, tokens: Tensor, out: Reading) -> None:
    """Fill the first rows of `out`."""
    out = out[: len(tokens)]
    log_probs, entropy = log_probs_and_entropy(logits)
    out.log_prob[:] = log_probs.gather(1, tokens)[:, 0].cpu()
    out.entropy[:] = entropy.cpu()
    best = log_probs.scatter_(1, tokens, -torch.inf).topk(N_RIVALS)
    out.rivals[:], out.rival_log_probs[:] = best.indices.cpu(), best.values.cpu()
