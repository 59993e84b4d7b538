"""What every watermark is: a key and parameters, immutable, and saved as one JSON file."""

import json
import operator
import os
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

from hfwm.errors import require
from hfwm.keys import Key, KeyLike
from hfwm.prf import philox
from hfwm.secrecy import write_secret
from hfwm.vocabulary import TokenizerPin, open_tokenizer

FORMAT = "hfwm-watermark"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**24

_SCHEMES: dict[str, type["Watermark"]] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True, repr=False)
class Watermark:
    """Every subclass becomes a frozen dataclass, whose fields are its keyword parameters."""

    key: KeyLike = field(kw_only=False)
    # The tokenizer that the watermark file named, if it did.
    pin: TokenizerPin | None = field(default=None, compare=False, kw_only=True)

    name: ClassVar[str]
    hash_name: ClassVar[str] = philox.NAME
    warns_of_weak_key: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, repr=False)(cls)
        cls.name = cls.__name__.lower()
        # A notebook may define its own class again. Nothing may take over another module's name.
        taken_by = _SCHEMES.get(cls.name, cls).__module__
        require(taken_by == cls.__module__, f"{taken_by} already has a scheme named {cls.name}.")
        _SCHEMES[cls.name] = cls

    def __post_init__(self) -> None:
        self._set("key", Key.parse(self.key, warn=self.warns_of_weak_key))
        for parameter in fields(self):
            name, value = parameter.name, getattr(self, parameter.name)
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if parameter.type is float:
                require(is_number, f"{name} must be a number.")
                self._set(name, float(value))
            elif parameter.type is int:
                require(is_number and hasattr(value, "__index__"), f"{name} must be an integer.")
                self._set(name, operator.index(value))
            elif parameter.type is bool:
                require(isinstance(value, bool), f"{name} must be True or False.")
        self.check_parameters()

    def check_parameters(self) -> None:
        """Raise a ValueError if a parameter is out of range."""

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @property
    def secret(self) -> Key:
        return Key.parse(self.key)

    @property
    def fingerprint(self) -> str:
        """Names the key without giving it away."""
        return self.secret.fingerprint

    @property
    def parameters(self) -> dict[str, Any]:
        """Every parameter, JSON-ready, with any further keys as fingerprints."""
        return json.loads(json.dumps(self._parameters(), default=repr))

    @property
    def provenance(self) -> dict[str, Any]:
        """How results and traces name this watermark."""
        scheme = {"scheme": self.name, "parameters": self.parameters, "hash": self.hash_name}
        return scheme | {"key_fingerprint": self.fingerprint}

    def _parameters(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("key", "pin")}

    def save(
        self, path: str | os.PathLike[str], tokenizer: Any = None, *, overwrite: bool = False
    ) -> None:
        """Write the watermark file, key included. With `tokenizer`, any other will be refused."""
        pin = self.pin if tokenizer is None else TokenizerPin.of(open_tokenizer(tokenizer))
        write_secret(path, reveal_as_json(self, pin), overwrite=overwrite)

    def __repr__(self) -> str:
        parameters = "".join(f", {name}={value!r}" for name, value in self._parameters().items())
        return f"{type(self).__name__}({self.key!r}{parameters})"

    def __getstate__(self) -> dict[str, Any]:
        # Keys pickle without their value, and cached attributes, which may hold it, stay behind.
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def reveal_as_json(watermark: Watermark, pin: TokenizerPin | None) -> str:
    record = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "scheme": watermark.name,
        "parameters": watermark._parameters(),
        "hash": watermark.hash_name,
        "key": watermark.key,
        "tokenizer": pin and vars(pin),
    }
    return json.dumps(record, indent=2, default=_stored) + "\n"


def _stored(value: Any) -> Any:
    # Keys are strings because many JSON tools round integers above 2**53.
    return str(value.reveal()) if isinstance(value, Key) else value.to_dict()


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file written by `save` or `hfwm keygen`."""
    with Path(path).expanduser().open("rb") as file:
        content = file.read(MAX_FILE_BYTES)
    try:
        return from_json(content)
    except (TypeError, ValueError) as error:
        problem = str(error)
    # Raised out here so that it does not link to a JSON error, which holds the file's text.
    raise ValueError(f"Cannot load {path}: {problem}")


def from_json(content: str | bytes) -> Watermark:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        line = f" (line {error.lineno})" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"it is not a watermark file, or is damaged: bad JSON{line}.") from None
    require(
        isinstance(record, dict) and record.get("format") == FORMAT,
        "it is not a watermark file. Make one with `hfwm keygen` or wm.save.",
    )
    version = record.get("version")
    require(type(version) is int and version >= 1, "it has no valid format version.")
    require(
        version <= FORMAT_VERSION,
        f"it has format version {version}, and this hfwm reads up to {FORMAT_VERSION}. Upgrade.",
    )
    for name in ("scheme", "parameters", "hash", "key"):
        require(name in record, f'"{name}" is missing.')
    scheme = _SCHEMES.get(str(record["scheme"]).lower())
    if scheme is None:
        raise ValueError(
            f"the scheme {record['scheme']!r} is unknown. Upgrade hfwm or, if the scheme is "
            "your own, import its module first."
        )
    require(
        record["hash"] == scheme.hash_name,
        f"it uses the hash {record['hash']!r}, but {scheme.__name__} has {scheme.hash_name!r}.",
    )
    # Anything else would pass for a passphrase, and every text would go undetected.
    require(str(record["key"]).isdecimal(), "its key is not a decimal number.")
    pin = TokenizerPin(**record["tokenizer"]) if record.get("tokenizer") else None
    return scheme(record["key"], pin=pin, **record["parameters"])
