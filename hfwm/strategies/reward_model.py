"""Reward models: loading one, and giving it text in the form that it was trained on."""

import os
from collections.abc import Sequence
from typing import Literal

import torch
import transformers

from hfwm.errors import require, require_extra
from hfwm.loading import (
    Model,
    ModelLike,
    Tokenizer,
    TokenizerLike,
    device_and_dtype,
    open_model,
    open_tokenizer,
)
from hfwm.running import running
from hfwm.secrecy import refuse_key
from hfwm.strategies.prompts import Chat, Prompt, as_chat, as_plain_text

Format = Literal["chat", "plain", "pair"]


class RewardModel:
    """A reward model for `BestOfN`, for when its defaults need changing.

    The model is a sequence classifier with one label, whose raw logit is the reward.

    Args:
        model: The classifier, or the Hub name or folder of one or of a PEFT adapter.
        tokenizer: Its tokenizer or that one's name. By default, the one saved with the model.
        format: How it reads a prompt and an answer: "chat" (its chat template), "plain" (prompt,
            answer and EOS, as TRL trains on text) or "pair" (two segments). By default this is
            worked out from the tokenizer and the checkpoint.
        max_length: By default the model's limit. Longer input loses the start of the prompt first,
            and the end of the answer last.
        batch_size: How many answers it scores at once.
        trust_remote_code: Whether a model that is given by name may run its own code.

    Raises:
        ValueError: If the model has several labels, or no trained head.

    Example:
        >>> reward = hfwm.RewardModel("cross-encoder/ms-marco-MiniLM-L6-v2", batch_size=8)
        >>> good, bad = reward(["Why is the sea salty?"] * 2, ["Rivers carry salt to it.", "No."])
        >>> good > bad
        True
    """

    def __init__(
        self,
        model: ModelLike,
        tokenizer: TokenizerLike | None = None,
        *,
        format: Format | None = None,
        max_length: int | None = None,
        batch_size: int = 16,
        trust_remote_code: bool = False,
    ) -> None:
        is_name = isinstance(model, str | os.PathLike)
        source = os.fspath(model) if is_name else getattr(model, "name_or_path", None)
        if source is None or not (source or tokenizer):
            raise TypeError(
                "A reward is a Hub name, a folder, a (model, tokenizer) pair or a function, "
                f"not {type(model).__name__} alone."
            )
        require(format in (None, "chat", "plain", "pair"), 'format is "chat", "plain" or "pair".')
        require(batch_size >= 1, "batch_size must be at least 1.")
        refuse_key(source, "a reward model's name")
        if tokenizer is None or isinstance(tokenizer, str | os.PathLike):
            refuse_key(tokenizer, "a tokenizer's name")
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                tokenizer or source, trust_remote_code=trust_remote_code
            )
        self.tokenizer = open_tokenizer(tokenizer)
        self.batch_size = batch_size
        self.model = open_model(
            _load(source, self.tokenizer, trust_remote_code) if is_name else model
        )
        if (labels := self.model.config.num_labels) != 1:
            raise ValueError(
                f"{source or 'This model'} is not a reward model: it has {labels} labels, not one. "
                "To rank by one label of a classifier, pass a reward function."
            )
        positions = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        self.max_length = max_length or min(self.tokenizer.model_max_length, positions or torch.inf)
        self.format = format or self._trained_format(source)

    def __call__(self, prompts: Sequence[Prompt], completions: Sequence[str]) -> list[float]:
        """Return the reward of each completion, as the answer to its prompt."""
        rows = [
            self._encode_to_fit(as_chat(p), c) for p, c in zip(prompts, completions, strict=True)
        ]
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]["input_ids"]))
        # A decoder finds each row's end by this id, and without one takes a row at a time.
        pad = self.model.config.get_text_config().pad_token_id
        size = 1 if pad is None else self.batch_size
        rewards = torch.empty(len(rows))
        with running(self.model):
            for start in range(0, len(rows), size):
                batch = order[start : start + size]
                rewards[batch] = self._forward([rows[index] for index in batch], pad or 0)
        return rewards.tolist()

    def _forward(self, rows: list[dict[str, list[int]]], pad: int) -> torch.Tensor:
        inputs = {
            name: torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(row[name]) for row in rows], True, pad if name == "input_ids" else 0
            ).to(self.model.device)
            for name in rows[0]
        }
        return self.model(**inputs).logits[:, 0].float().cpu()

    def _encode_to_fit(self, chat: Chat, answer: str) -> dict[str, list[int]]:
        while len((row := self._encode(chat, answer))["input_ids"]) > self.max_length:
            excess = len(row["input_ids"]) - int(self.max_length)
            if len(chat) > 1:
                later = (i for i, message in enumerate(chat) if i and message["role"] == "user")
                chat = chat[next(later, -1) :]
            elif words := as_plain_text(chat):
                kept = self._spans(words)[excess:]
                chat = as_chat(words[max(1, kept[0][0]) :] if kept else "")
            elif answer:
                kept = self._spans(answer)[:-excess]
                answer = answer[: min(len(answer) - 1, kept[-1][1])] if kept else ""
            else:
                raise ValueError(f"max_length={self.max_length} leaves no room for any text.")
        return row

    def _spans(self, text: str) -> list[tuple[int, int]]:
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        return self.tokenizer(text, **options)["offset_mapping"]

    def _encode(self, chat: Chat, answer: str) -> dict[str, list[int]]:
        tokenizer = self.tokenizer
        if self.format == "pair":
            # In lists, since an empty second text would otherwise be taken for none.
            pair = tokenizer([as_plain_text(chat)], [answer], verbose=False)
            return {name: rows[0] for name, rows in pair.items()}
        if self.format == "chat":
            chat = [*chat, {"role": "assistant", "content": answer}]
            text = tokenizer.apply_chat_template(chat, tokenize=False)
        else:
            text = as_plain_text(chat) + answer + (tokenizer.eos_token or "")
        ids = tokenizer.encode(text, add_special_tokens=self.format == "plain", verbose=False)
        return {"input_ids": ids, "attention_mask": [1] * len(ids)}

    def _trained_format(self, source: str) -> Format:
        if self.tokenizer.chat_template:
            return "chat"
        tags = getattr(self.model, "model_tags", None) or ()
        if not self.tokenizer.sep_token or "reward-trainer" in tags or _saved_by_trl(source):
            return "plain"
        return "pair"


def _saved_by_trl(source: str) -> bool:
    try:
        # This lists the classes that the pickle names, and runs none of it.
        path = transformers.utils.cached_file(source, "training_args.bin")
        classes = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except (OSError, ValueError):
        return False
    return any(name.endswith(".RewardConfig") for name in classes)


def _load(source: str, tokenizer: Tokenizer, trust_remote_code: bool) -> Model:
    classifier = transformers.AutoModelForSequenceClassification
    device, dtype = device_and_dtype()
    options = {"dtype": dtype, "trust_remote_code": trust_remote_code, "output_loading_info": True}
    if transformers.utils.find_adapter_config_file(source) is None:
        model, report = classifier.from_pretrained(source, **options)
        untrained = report["missing_keys"]
    else:
        require_extra("trl", "peft", "A PEFT adapter")
        from peft import PeftConfig, PeftModel

        adapter = PeftConfig.from_pretrained(source)
        model, report = classifier.from_pretrained(
            adapter.base_model_name_or_path, num_labels=1, **options
        )
        # TRL makes these two changes to the base model, and the adapter records neither.
        model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
        if len(tokenizer) > model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model = PeftModel.from_pretrained(model, source)
        saved = set(model.active_peft_config.modules_to_save or ())
        untrained = [key for key in report["missing_keys"] if saved.isdisjoint(key.split("."))]
    if untrained:
        raise ValueError(
            f"{source} is not a trained reward model: it has no weights for {min(untrained)}, so "
            "its rewards would be random."
        )
    return model.to(device).eval()
