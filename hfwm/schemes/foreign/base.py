"""What the marks of other systems have in common."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Annotated, ClassVar, NoReturn

from pydantic import PlainValidator
from torch import Tensor

from hfwm.errors import require
from hfwm.keys import Key, KeyLike
from hfwm.loading import Tokenizer
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.secrecy import Json, PathLike, holds_key, parse_json, read_file

MAX_CONFIG_BYTES = 2**20
ServerConfig = Mapping[str, Json] | PathLike


def _second_key(key: KeyLike | None) -> Key | None:
    return None if key is None else Key.parse(key, warn=False)


def hidden_keys(keys: Iterable[KeyLike]) -> tuple[Key, ...]:
    """SynthID's keys are usually small, so a fingerprint of each would give them all away."""
    return tuple(Key(Key.parse(key, warn=False).reveal(), fingerprint="hidden") for key in keys)


def key_of_layers(keys: list[int]) -> int:
    """One key that stands for all of SynthID's, and gives their watermark its fingerprint."""
    return int.from_bytes(hashlib.sha256(str(keys).encode()).digest()[:8])


SecondKey = Annotated[Key | None, PlainValidator(_second_key)]
LayerKeys = Annotated[tuple[Key, ...], PlainValidator(hidden_keys)]


class ForeignScheme(TokenScheme, abstract=True):
    """A mark that another system writes, and that hfwm only reads."""

    system: ClassVar[str]
    can_mark: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.voices == 1 and not self.payload_bits, f"{self.system} has no such option.")

    def marking_rule(self, tokenizer: Tokenizer | None) -> NoReturn:
        raise ValueError(
            f"This watermark is for detection only. Generate with {self.system}, or mark text "
            "here with one of hfwm's own schemes, such as hfwm.TextSeal."
        )

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> NoReturn:
        self.marking_rule(None)


def read_config(config: ServerConfig, known: tuple[str, ...]) -> dict[str, Json]:
    """A server's settings, from a mapping, JSON text or a JSON file. Errors never quote a value."""
    kind = "a server's watermark config"
    if isinstance(config, str) and config.lstrip("\ufeff \t\r\n").startswith("{"):
        config = parse_json(config, kind)
    elif isinstance(config, str | os.PathLike):
        config = parse_json(read_file(config, kind, MAX_CONFIG_BYTES), kind)
    if not isinstance(config, Mapping):
        raise ValueError("The config must be a dict, the text of a JSON object, or its file.")
    unknown = [name for name in sorted(map(str, config)) if name not in known]
    shown = ["..." if holds_key(name) else name for name in unknown]
    require(not unknown, f"Unknown settings {shown}. The known ones are {sorted(known)}.")
    return {name: value for name, value in config.items() if value is not None}
