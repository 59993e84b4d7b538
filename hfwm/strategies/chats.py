"""Prompts as the user gave them, and the way back to that from a chat template's tokens."""

import re
from typing import Any

from hfwm.strategies.answers import Prompt
from hfwm.vocabulary import as_text

Chat = list[dict[str, Any]]

_SLOT = "hfwmslot"


def as_chat(prompt: Prompt) -> Chat:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def as_words(prompt: Prompt) -> str:
    return "\n\n".join(message["content"] for message in as_chat(prompt))


def read_prompt(tokenizer: Any, ids: list[int]) -> tuple[Prompt, str]:
    """The prompt that these ids were made from, and the start of the answer if it holds one.

    `generate` sees only ids, so the template is undone by finding what it puts around messages.
    """
    text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
    specials = [t.content for t in tokenizer.added_tokens_decoder.values() if t.special]
    special = re.compile("|".join(map(re.escape, specials)))
    turns = _glue(tokenizer, "user", "assistant", "user")
    if len(turns) == 4 and all(turns[1:3]):
        head, to_assistant, to_user, tail = turns
        openings: list[tuple[str, str, tuple[str, ...]]] = [(head, "user", ())]
        if len(system := _glue(tokenizer, "system", "user")) == 3 and system[1]:
            openings.append((system[0], "system", (system[1],)))
        for opening, role, after_system in openings:
            found = re.search(opening, text)
            if not found or special.sub("", text[: found.start()]).strip():
                continue
            rest, chat = text[found.end() :], []
            for closing in after_system:
                content, *others = re.split(closing, rest, maxsplit=1)
                chat, rest = [(role, content)], "".join(others)
            body = re.sub(rf"{tail}\s*$", "", rest)
            pieces = re.split(f"({to_assistant})|{to_user}", body)
            roles = ["user", *("assistant" if glue else "user" for glue in pieces[1::2])]
            chat += zip(roles, pieces[::2], strict=True)
            messages = [{"role": r, "content": special.sub("", c).strip()} for r, c in chat]
            if body == rest and roles[-1] == "assistant":
                return messages[:-1], special.sub("", pieces[-1]).lstrip()
            return messages, ""
    return as_text(tokenizer, ids), ""


def _glue(tokenizer: Any, *roles: str) -> list[str]:
    """Patterns for the template's text before, between and after messages with these roles."""
    from jinja2 import TemplateError

    if not tokenizer.chat_template:
        return []
    chat = [{"role": role, "content": _SLOT} for role in roles]
    try:
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    except TemplateError:  # some have no system role
        return []
    # Decoding may add or drop spaces around special tokens.
    return [r"\s*".join(map(re.escape, "".join(part.split()))) for part in text.split(_SLOT)]
