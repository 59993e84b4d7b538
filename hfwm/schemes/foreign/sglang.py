"""SGLang's watermarks: its own Gumbel race, and DeepMind's SynthID."""

import re
from typing import ClassVar

import numpy as np

from hfwm.arrays import Floats, Ids
from hfwm.errors import require
from hfwm.keys import Key
from hfwm.prf.foreign import murmur3
from hfwm.schemes.foreign.base import ForeignScheme, SecondKey, ServerConfig, read_config
from hfwm.schemes.foreign.synthid_text import SynthIDText, from_synthid_text
from hfwm.schemes.parameters import Probability
from hfwm.schemes.race import RaceScheme

SETTINGS = ("key", "key_b", "context_window", "mixing_probability")
SYNTHID_SETTINGS = ("keys", "ngram_len")
SERVER_ONLY = (
    *("max_probability", "default_enabled", "enforce_all"),
    *("num_candidates", "context_history_size", "skip_first_ngram_calls"),
)


class SGLangGumbel(ForeignScheme, RaceScheme):
    """The mark of SGLang's Gumbel algorithm. `from_sglang` makes one."""

    key_b: SecondKey = None
    mixing_probability: Probability = 0.5

    system: ClassVar[str] = "SGLang"
    hash_name: ClassVar[str] = "sglang-murmur3-v1"
    max_marked: ClassVar[int | None] = 4096

    def prf_values(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        context = murmur3(list(contexts.T))[:, None]
        key = _halves(self.secret)
        if self.key_b is not None:
            # The coin that picks the key is pseudorandom too, so the detector knows which.
            key_b = _halves(self.key_b)
            first = murmur3([*key, *key_b, context]) < int(self.mixing_probability * 2**32)
            key = [np.where(first, a, b) for a, b in zip(key, key_b, strict=True)]
        return [(murmur3([*key, context, tokens]) + 0.5) / 2**32]


def _halves(key: Key) -> list[Ids]:
    high, low = divmod(key.reveal(), 2**32)
    return [np.array(low), np.array(high)]


def from_sglang(config: ServerConfig) -> SGLangGumbel | SynthIDText:
    """Make a watermark that detects the text of an SGLang server.

    Args:
        config: The server's watermark config, as a dict, as JSON text or as a JSON file. It has
            a hexadecimal `key` for the Gumbel algorithm, or a list of `keys` for SynthID.

    Returns:
        A watermark for `Detector`. It cannot generate.

    Raises:
        ValueError: If the config has no key, or a setting that hfwm does not know.

    Example:
        >>> wm = hfwm.from_sglang({"key": "9e3779b97f4a7c15", "context_window": 4})
        >>> detector = hfwm.Detector(wm, tokenizer)
    """
    settings = read_config(config, SETTINGS + SYNTHID_SETTINGS + SERVER_ONLY)
    if "keys" in settings:
        require(
            settings.keys().isdisjoint(SETTINGS),
            "The config mixes Gumbel's settings with SynthID's.",
        )
        return from_synthid_text(settings["keys"], settings.get("ngram_len", 5))  # type: ignore[arg-type]
    require("key" in settings, "The config has no key.")
    parameters = {
        "key_b": _from_hex(settings["key_b"]) if "key_b" in settings else None,
        "context_width": settings.get("context_window", 4),
        "mixing_probability": settings.get("mixing_probability", 0.5),
    }
    return SGLangGumbel(_from_hex(settings["key"]), **parameters)  # type: ignore[arg-type]


def _from_hex(key: object) -> int:
    require(
        isinstance(key, str) and re.fullmatch(r"(0x)?[0-9a-f]{1,16}", key.strip(), re.IGNORECASE),
        "An SGLang key is a string of 1 to 16 hexadecimal digits.",
    )
    return int(str(key), 16)
