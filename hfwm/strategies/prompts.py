"""Prompts as users give them, their token ids, and the way back from a chat template's tokens."""

import re
from collections.abc import Iterable, Mapping, Sequence

import torch
from jinja2 import TemplateError
from torch import Tensor

from hfwm.errors import require
from hfwm.loading import Model, Tokenizer
from hfwm.vocabulary import decode

type Chat = list[dict[str, str]]
type Prompt = str | Chat

# Stands for a message's content, to find out what a template puts around it.
_PLACEHOLDER = "hfwmslot"


def as_chat(prompt: Prompt) -> Chat:
    """A plain text becomes the user's one message."""
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def as_plain_text(prompt: Prompt) -> str:
    """A chat's messages, joined by blank lines."""
    return "\n\n".join(message["content"] for message in as_chat(prompt))


def checked_prompts(prompts: Iterable[Prompt]) -> list[Prompt]:
    """The prompts as a list, or an error that names the first that is no string or chat."""
    listed = [] if isinstance(prompts, str | dict) else list(prompts)
    require(
        listed and all(isinstance(prompt, str | list) for prompt in listed),
        "prompts must be a list of one or more strings or chats. From a dataset, pass one "
        'column, such as dataset["prompt"].',
    )
    for index, prompt in enumerate(listed):
        require(prompt.strip() if isinstance(prompt, str) else prompt, f"Prompt {index} is empty.")
        require(
            isinstance(prompt, str) or all(isinstance(message, Mapping) for message in prompt),
            f'Prompt {index} is a list, but no chat: a message is a dict of "role" and "content".',
        )
    return listed


def encode_prompts(
    model: Model, tokenizer: Tokenizer, prompts: Sequence[Prompt]
) -> dict[str, Tensor]:
    """A batch for `generate`, under the chat template if there is one.

    It is padded here, so that the user's tokenizer needs no pad token and keeps its settings.
    """
    rows = [_encode(tokenizer, prompt) for prompt in prompts]
    require(all(rows), "A prompt is empty.")
    side = "right" if model.config.is_encoder_decoder else "left"

    def padded(rows: list[list[int]], filler: int) -> Tensor:
        tensors = [torch.tensor(row) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, filler, side).to(model.device)

    mask = padded([[1] * len(row) for row in rows], 0)
    return {"input_ids": padded(rows, pad_id(tokenizer)), "attention_mask": mask}


def pad_id(tokenizer: Tokenizer) -> int:
    """A token to pad with, also for a tokenizer that names none."""
    return next((i for i in (tokenizer.pad_token_id, tokenizer.eos_token_id) if i is not None), 0)


def recover_prompt(tokenizer: Tokenizer, ids: list[int]) -> tuple[Prompt, str]:
    """The prompt that these ids were made from, and the start of the answer if it holds one.

    `generate` sees only ids, so the template is undone by finding what it puts around messages.
    """
    text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
    specials = [t.content for t in tokenizer.added_tokens_decoder.values() if t.special]
    special = re.compile("|".join(map(re.escape, specials)))

    parts = _template_patterns(tokenizer, "user", "assistant", "user")
    if len(parts) != 4 or not all(parts[1:3]):
        return decode(tokenizer, ids), ""
    head, to_assistant, to_user, tail = parts
    # A chat opens with the user's message, or with a system message that has a closing pattern.
    openings: list[tuple[str, str | None]] = [(head, None)]
    if len(system := _template_patterns(tokenizer, "system", "user")) == 3 and system[1]:
        openings.append((system[0], system[1]))

    for opening, end_of_system in openings:
        found = re.search(opening, text)
        if not found or special.sub("", text[: found.start()]).strip():
            continue
        rest, turns = text[found.end() :], []
        if end_of_system:
            content, *others = re.split(end_of_system, rest, maxsplit=1)
            turns, rest = [("system", content)], "".join(others)
        body = re.sub(rf"{tail}\s*$", "", rest)
        pieces = re.split(f"({to_assistant})|{to_user}", body)
        roles = ["user", *("assistant" if matched else "user" for matched in pieces[1::2])]
        turns += zip(roles, pieces[::2], strict=True)
        messages = [{"role": role, "content": special.sub("", c).strip()} for role, c in turns]
        if body == rest and roles[-1] == "assistant":
            return messages[:-1], special.sub("", pieces[-1]).lstrip()
        return messages, ""
    return decode(tokenizer, ids), ""


def _encode(tokenizer: Tokenizer, prompt: Prompt) -> list[int]:
    if isinstance(prompt, str) and not tokenizer.chat_template:
        return tokenizer.encode(prompt)
    return tokenizer.apply_chat_template(as_chat(prompt), add_generation_prompt=True)["input_ids"]


def _template_patterns(tokenizer: Tokenizer, *roles: str) -> list[str]:
    """Patterns for the template's text before, between and after messages with these roles."""
    if not tokenizer.chat_template:
        return []
    chat = [{"role": role, "content": _PLACEHOLDER} for role in roles]
    try:
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    except TemplateError:  # some have no system role
        return []
    # Decoding may add or drop spaces around special tokens.
    parts = ("".join(part.split()) for part in text.split(_PLACEHOLDER))
    return [r"\s*".join(map(re.escape, part)) for part in parts]
