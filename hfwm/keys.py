"""Secret keys: how they are made, read, derived and kept out of sight."""

import hashlib
import os
import secrets
import tempfile
import unicodedata
import warnings
from numbers import Integral
from pathlib import Path
from typing import Any, Self

GUESSABLE_BELOW = 2**32
KEY_LIMIT = 2**64


def new_key() -> int:
    """A random 64-bit key. Whoever holds it can detect, forge and remove the mark."""
    return GUESSABLE_BELOW + secrets.randbelow(KEY_LIMIT - GUESSABLE_BELOW)


class Key:
    """A 64-bit secret that shows only its fingerprint, and that a pickle leaves behind."""

    __slots__ = ("_value", "fingerprint")

    def __init__(self, value: int | None, fingerprint: str | None = None) -> None:
        self._value = value
        self.fingerprint: str = fingerprint or self._digest("hfwm-fingerprint")[:4].hex()

    @classmethod
    def parse(cls, key: "KeyLike", *, warn: bool = True) -> "Key":
        """Integers and strings of digits are used as they are. Other text is a passphrase."""
        if isinstance(key, Key):
            return key
        if isinstance(key, str):
            # A key read from a file must equal the same key typed.
            text = unicodedata.normalize("NFC", key.lstrip("\ufeff").strip())
            key = int(text) if text.isascii() and text.isdigit() else text.encode()
        if isinstance(key, bytes):
            if not key:
                raise ValueError("The key is empty. Make one with hfwm.new_key().")
            stretched = hashlib.scrypt(
                key, salt=b"hfwm-key-v1", n=2**15, r=8, p=1, maxmem=2**26, dklen=8
            )
            return cls(int.from_bytes(stretched, "big"))
        if isinstance(key, bool) or not isinstance(key, Integral):
            raise TypeError(
                f"A key is an integer, a string or bytes, not {type(key).__name__}. "
                "Make one with hfwm.new_key()."
            )
        if not 0 <= int(key) < KEY_LIMIT:
            raise ValueError("A numeric key must lie in [0, 2**64).")
        if warn and int(key) < GUESSABLE_BELOW:
            warnings.warn(
                "This key is under 2**32, so anyone with a marked text can find it by trying "
                "them all. Make one with hfwm.new_key().",
                stacklevel=2,
            )
        return cls(int(key))

    def reveal(self) -> int:
        if self._value is None:
            raise RuntimeError(
                "This watermark came from a pickle, which never holds the key. "
                "Save it with wm.save(path) and open it with hfwm.load(path)."
            )
        return self._value

    def derive(self, label: str) -> "Key":
        """An independent key. Labels are part of the format and never change."""
        return Key(int.from_bytes(self._digest(label)[:8], "big"))

    def _digest(self, label: str) -> bytes:
        return hashlib.sha256(label.encode() + self.reveal().to_bytes(8, "big")).digest()

    def __repr__(self) -> str:
        return f"<key {self.fingerprint}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Key):
            return NotImplemented
        return (self._value, self.fingerprint) == (other._value, other.fingerprint)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __reduce__(self) -> tuple[Any, ...]:
        # Trainer pickles generation configs into checkpoints, which get published.
        return Key, (None, self.fingerprint)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


KeyLike = Key | int | str | bytes


def write_secret(path: str | os.PathLike[str], text: str, *, overwrite: bool) -> None:
    """Write a file that only its owner can read, whole or not at all."""
    path = Path(path).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        if not overwrite:
            path.touch(mode=0o600, exist_ok=False)
        Path(draft).replace(path)
    except FileExistsError:
        raise FileExistsError(
            f"{path} exists, and text marked with a lost key can never be detected. "
            "Choose another name, or pass overwrite=True (--overwrite on the command line)."
        ) from None
    finally:
        Path(draft).unlink(missing_ok=True)
