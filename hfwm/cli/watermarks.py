"""Makes and opens the watermarks that the subcommands name. Importing this loads torch."""

import json
from collections.abc import Iterable
from pathlib import Path

import hfwm
from hfwm.schemes import SCHEMES, KSemStamp, TokenScheme, load
from hfwm.schemes.watermark import Watermark, reveal_as_json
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
        self.texts = tuple(reveal_as_json(wm, wm.pin) for wm in self.watermarks)
        self.keys = spell_keys(self.texts)

    @property
    def need_tokenizer(self) -> bool:
        """Whether one of them marks tokens, and does not say whose."""
        by_token = (wm for wm in self.watermarks if isinstance(wm, TokenScheme))
        return not all(wm.pin and wm.pin.name for wm in by_token)

    @property
    def need_encoder(self) -> bool:
        """Whether one of them is detected with a sentence encoder."""
        return not all(isinstance(wm, TokenScheme) for wm in self.watermarks)


def new_watermark(scheme: str, settings: list[str]) -> Watermark:
    """Make the scheme of that name, with a new key and these NAME=VALUE parameters.

    Raises:
        ValueError: If the scheme or a parameter is unknown, or a value is out of range.
    """
    classes: list[type[Watermark]] = [*SCHEMES, KSemStamp]
    by_name = {scheme_class.name: scheme_class for scheme_class in classes}
    chosen = by_name.get(scheme.lower().replace("-", "").replace("_", ""))
    if chosen is None:
        raise ValueError(f"Unknown scheme {scheme!r}. Choose from: {', '.join(by_name)}.")
    parameters = dict(map(_parse_setting, settings))
    known = chosen(hfwm.new_key()).parameters
    if unknown := parameters.keys() - known.keys():
        raise ValueError(f"{chosen.__name__} has no {min(unknown)!r}. It has: {', '.join(known)}.")
    return chosen(hfwm.new_key(), **parameters)  # type: ignore[arg-type]


def _parse_setting(setting: str) -> tuple[str, Json]:
    name, _, value = setting.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
