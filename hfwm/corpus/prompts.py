"""Files of prompts, as `hfwm generate` and `hfwm evaluate` take them."""

from itertools import islice
from pathlib import Path
from typing import Any

from hfwm.corpus.columns import Columns
from hfwm.corpus.reading import TABLES, Corpus, kind
from hfwm.corpus.tables import json_lines, plain_lines

PROMPT_FILES = {**TABLES, ".txt": plain_lines}


def prompt_corpus(path: Path, column: str | None, id_column: str | None = None) -> Corpus:
    columns = Columns(((column,) if column else ("prompt", "text"),), id_column, chats=True)
    piped = json_lines if column or id_column else plain_lines
    return Corpus([path], columns, {**PROMPT_FILES, "-": piped})


def read_prompts(path: Path, column: str | None, limit: int | None) -> list[Any]:
    """The first prompts that are not empty. A bad row raises ValueError."""
    corpus = prompt_corpus(path, column)
    # One prompt is of no use here, so a text file of any name is split.
    corpus.readers = {kind(path): plain_lines, **corpus.readers}
    found = list(islice((prompt for (prompt,) in corpus.texts() if not is_empty(prompt)), limit))
    if not found:
        raise ValueError(f"{path} holds no prompts.")
    return found


def is_empty(prompt: Any) -> bool:
    return isinstance(prompt, str) and not prompt.strip()
