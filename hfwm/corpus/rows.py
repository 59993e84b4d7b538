"""A document with its place in the corpus, or what is wrong in that place."""

from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from hfwm.corpus.tables import NOT_TEXT
from hfwm.limits import MAX_LENGTH, TOO_LONG


class Row(NamedTuple):
    file: str
    # Counts a table's rows from 1, without the header or empty rows. None for a whole file.
    number: int | None = None
    id: str | int | None = None
    texts: Sequence[Any] = ()
    error: str | None = None


def place(file: str, number: int | None) -> str:
    return file if number is None else f"{file}, row {number}"


def table_row(file: str, number: int, cells: list[Any] | str, chats: bool) -> Row:
    if isinstance(cells, str):
        return Row(file, number, error=cells)
    id_, *texts = cells
    if id_ is not None and type(id_) is not int:
        id_ = str(id_)
    for index, text in enumerate(texts):
        if chats and isinstance(text, list) and text and all(map(_is_message, text)):
            texts[index] = [{"role": turn["role"], "content": turn["content"]} for turn in text]
        elif not isinstance(text, str):
            found = "missing" if text is None else f"of type {type(text).__name__}, not a string"
            return Row(file, number, id_, error=f"the text is {found}")
        elif len(text) > MAX_LENGTH:
            return Row(file, number, id_, error=TOO_LONG)
    return Row(file, number, id_, texts)


def read_text(file: IO[bytes]) -> str:
    """The text exactly as saved, so that offsets and SHA-256 refer to the file."""
    data = file.read(4 * MAX_LENGTH + 1)
    if b"\0" in data:
        raise ValueError(NOT_TEXT)
    try:
        if len(data) <= 4 * MAX_LENGTH and len(text := data.decode()) <= MAX_LENGTH:
            return text
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 text, at byte {error.start}. Save it as UTF-8.") from None
    raise ValueError(TOO_LONG)


def _is_message(turn: Any) -> bool:
    return isinstance(turn, dict) and all(isinstance(turn.get(k), str) for k in ("role", "content"))
