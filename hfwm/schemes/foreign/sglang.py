"""SGLang's Gumbel watermark."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from hfwm.errors import require
from hfwm.keys import Key
from hfwm.prf.foreign import murmur3
from hfwm.schemes.base import Ids
from hfwm.schemes.foreign.base import ForeignScheme
from hfwm.schemes.gumbel import RaceScheme
from hfwm.schemes.vllm import read_config
from hfwm.stats.tails import Floats

SETTINGS = ("key", "key_b", "context_window", "mixing_probability")
SERVER_ONLY = ("max_probability", "default_enabled", "enforce_all")


class SGLangGumbel(ForeignScheme, RaceScheme):
    key_b: Any = None
    mixing_probability: float = 0.5

    writer: ClassVar[str] = "SGLang"
    hash_name: ClassVar[str] = "sglang-murmur3-v1"

    def check_parameters(self) -> None:
        require(0 <= self.mixing_probability <= 1, "mixing_probability must be from 0 to 1.")
        if self.key_b is not None:
            self._set("key_b", Key.parse(self.key_b, warn=False))

    def uniforms(self, contexts: Ids, tokens: Ids) -> list[Floats]:
        context = murmur3(list(contexts.T))[:, None]
        key: Any = _halves(self.secret)
        if self.key_b is not None:
            # A keyed coin picks the key, so that, unlike with TextSeal, the detector knows which.
            key_b = _halves(self.key_b)
            first = murmur3([*key, *key_b, context]) < int(self.mixing_probability * 2**32)
            key = [np.where(first, a, b) for a, b in zip(key, key_b, strict=True)]
        return [(murmur3([*key, context, tokens]) + 0.5) / 2**32]


def _halves(key: Key) -> tuple[int, int]:
    high, low = divmod(key.reveal(), 2**32)
    return low, high


def from_sglang(config: Mapping[str, Any] | str) -> SGLangGumbel:
    """Read the text of an SGLang server, given its watermark config. Keys are hexadecimal text."""
    settings = read_config(config, SETTINGS + SERVER_ONLY)
    require("key" in settings, "The config has no key.")
    return SGLangGumbel(
        _from_hex(settings["key"]),
        key_b=_from_hex(settings["key_b"]) if "key_b" in settings else None,
        context_width=settings.get("context_window", 4),
        mixing_probability=settings.get("mixing_probability", 0.5),
    )


def _from_hex(key: Any) -> int:
    require(
        isinstance(key, str) and re.fullmatch(r"(0x)?[0-9a-f]{1,16}", key.strip(), re.IGNORECASE),
        "An SGLang key is a string of 1 to 16 hexadecimal digits.",
    )
    return int(key, 16)
