"""The rows of a corpus, and the columns of a table that they are taken from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hfwm.files.reading import Origin
from hfwm.limits import MAX_LENGTH, TOO_LONG
from hfwm.secrecy import HIDDEN, hide_keys, holds_key

# A text, or the messages of a chat.
Content = str | list[dict[str, str]]
# What a parser yields for a row: its id and then its texts, unchecked, or what is wrong with it.
Cells = list[object] | ValueError


class Row(NamedTuple):
    """A document with its place in the corpus, or what is wrong in that place.

    Attributes:
        file: The input file's name.
        number: Counts a table's rows from 1, without the header or empty rows. None for a file
            that is one document, or that could not be read.
        id: The value in the id column.
        texts: One for each text column. Empty in a bad row.
        error: What makes this a bad row.
        origin: More about a file that is one document.
        shared: In the second pass, the hashes of the wording to leave out.
    """

    file: str
    number: int | None = None
    id: str | int | None = None
    texts: Sequence[Content] = ()
    error: str | None = None
    origin: Origin | None = None
    shared: bytes = b""

    @property
    def place(self) -> str:
        """The file and the row, as messages name them."""
        return self.file if self.number is None else f"{self.file}, row {self.number}"


class MissingColumnError(ValueError):
    """A file lacks a wanted column, and so may be no table at all."""


class NoTableError(MissingColumnError):
    """A JSON file is one value with no text column, as an API's response is."""


@dataclass(frozen=True)
class Columns:
    """The columns to take from a table. Letter case and spaces around a name do not matter.

    Attributes:
        texts: For each text, the names that its column may have, in order of preference.
        id: The id column. None takes the column "id", if there is one.
        allows_chats: Whether a list of chat messages may stand for a text.
    """

    texts: tuple[tuple[str, ...], ...]
    id: str | None = None
    allows_chats: bool = False

    def find(self, names: Collection[str]) -> list[str]:
        """Return the id column and then each text column, as the table's `names` spell them.

        Raises:
            MissingColumnError: If one is not there.
            ValueError: If one is there twice.
        """
        found: list[str] = []
        for choices in [(self.id or "id",), *self.texts]:
            name = next(filter(None, (_spelling(choice, names) for choice in choices)), None)
            if name is None and (found or self.id):
                wanted, listed = _quote(choices[0]), ", ".join(map(_quote, list(names)[:20]))
                raise MissingColumnError(
                    f"no column {wanted}. Its columns are: {listed or 'none'}."
                )
            found.append(name or "id")
        return found

    def are_among(self, names: Collection[str]) -> bool:
        """Whether `find` would find them all."""
        try:
            return bool(self.find(names))
        except MissingColumnError:
            return False

    def make_row(self, file: str, number: int, cells: Cells) -> Row:
        """Check the types and lengths of a parser's cells. Any fault makes a bad row."""
        if isinstance(cells, ValueError):
            return Row(file, number, error=str(cells))
        id_ = cells[0] if cells[0] is None or type(cells[0]) is int else str(cells[0])
        try:
            return Row(file, number, id_, [self._content(cell) for cell in cells[1:]])
        except ValueError as error:
            return Row(file, number, id_, error=str(error))

    def _content(self, cell: object) -> Content:
        if self.allows_chats and isinstance(cell, list) and cell and all(map(_is_message, cell)):
            return [{"role": turn["role"], "content": turn["content"]} for turn in cell]
        if not isinstance(cell, str):
            found = "missing" if cell is None else f"of type {type(cell).__name__}, not a string"
            raise ValueError(f"the text is {found}")
        if len(cell) > MAX_LENGTH:
            raise ValueError(TOO_LONG)
        return cell


def is_blank(content: Content) -> bool:
    """Whether this is a text with nothing but white space."""
    return isinstance(content, str) and not content.strip()


def _spelling(wanted: str, names: Collection[str]) -> str | None:
    matches = [name for name in names if name == wanted] or [
        name for name in names if name.strip().casefold() == wanted.strip().casefold()
    ]
    if len(matches) > 1:
        raise ValueError(f"{len(matches)} columns are named {wanted!r}. Rename all but one.")
    return matches[0] if matches else None


def _quote(name: str) -> str:
    # When a key file is mistaken for a table, its key is the name of a column.
    return HIDDEN if name.strip().isdigit() or holds_key(name) else repr(hide_keys(name)[:40])


def _is_message(turn: object) -> bool:
    return isinstance(turn, dict) and all(isinstance(turn.get(k), str) for k in ("role", "content"))
