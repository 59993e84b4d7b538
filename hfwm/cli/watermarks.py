"""Makes and opens the watermarks that the subcommands name. Importing this loads torch."""

import json
from collections.abc import Iterable
from pathlib import Path

from hfwm.keys import new_key
from hfwm.schemes.files import load
from hfwm.schemes.registry import find_scheme, marking_schemes
from hfwm.schemes.watermark import Watermark
from hfwm.secrecy import Json, spell_keys


class WatermarkFiles:
    """The watermarks of the -w options.

    Attributes:
        watermarks: One for each file.
        texts: Each as its file's text, key included, for a worker to open.
        keys: All their keys, which no row may show.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self.watermarks: list[Watermark] = [load(path) for path in paths]
        self.texts = tuple(wm.file_text() for wm in self.watermarks)
        self.keys = spell_keys(self.texts)

    @property
    def need_tokenizer(self) -> bool:
        """Whether one of them marks tokens, and does not say whose."""
        by_token = (wm for wm in self.watermarks if wm.unit == "token")
        return not all(wm.pin and wm.pin.name for wm in by_token)

    @property
    def need_encoder(self) -> bool:
        """Whether one of them is detected with a sentence encoder."""
        return any(wm.unit == "sentence" for wm in self.watermarks)


def new_watermark(scheme: str, settings: list[str]) -> Watermark:
    """Make the scheme of that name, with a new key and these NAME=VALUE parameters.

    Raises:
        ValueError: If the scheme or a parameter is unknown, or a value is out of range.
    """
    chosen, offered = find_scheme(scheme), marking_schemes()
    if chosen is None or chosen not in offered:
        names = ", ".join(other.name for other in offered)
        raise ValueError(f"Unknown scheme {scheme!r}. Choose from: {names}.")
    parameters = dict(map(_parse_setting, settings))
    known = chosen.parameter_names()
    if unknown := parameters.keys() - set(known):
        raise ValueError(f"{chosen.__name__} has no {min(unknown)!r}. It has: {', '.join(known)}.")
    return chosen(new_key(), **parameters)  # type: ignore[arg-type]


def _parse_setting(setting: str) -> tuple[str, Json]:
    name, _, value = setting.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
