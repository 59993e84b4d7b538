"""Finds the wanted columns among a table's own."""

from collections.abc import Collection
from dataclasses import dataclass


class MissingColumnError(ValueError):
    pass


@dataclass(frozen=True)
class Columns:
    # For each text, the names that it may go by.
    texts: tuple[tuple[str, ...], ...]
    # None takes the column "id" if there is one.
    id: str | None = None
    # Whether a list of chat messages may stand for a text.
    chats: bool = False

    def among(self, names: Collection[str]) -> list[str]:
        """The table's own spelling of the id's column, and then of each text's."""
        found: list[str] = []
        for choices in [(self.id or "id",), *self.texts]:
            name = next(filter(None, (_spelling(choice, names) for choice in choices)), None)
            if name is None and (found or self.id):
                others = ", ".join(repr(name[:40]) for name in list(names)[:20]) or "none"
                raise MissingColumnError(f"no column {choices[0]!r}. Its columns are: {others}.")
            found.append(name or "id")
        return found

    def are_among(self, names: Collection[str]) -> bool:
        try:
            return bool(self.among(names))
        except MissingColumnError:
            return False


def _spelling(wanted: str, names: Collection[str]) -> str | None:
    matches = [name for name in names if name == wanted] or [
        name for name in names if name.strip().casefold() == wanted.strip().casefold()
    ]
    if len(matches) > 1:
        raise ValueError(f"{len(matches)} columns are named {wanted!r}. Rename all but one.")
    return matches[0] if matches else None
