"""Secret keys: how they are made, read and derived."""

import hashlib
import secrets
import unicodedata
import warnings
from numbers import Integral
from typing import Self

GUESSABLE_BELOW = 2**32
KEY_LIMIT = 2**64


def new_key() -> int:
    """Make a random secret key for a watermark.

    Whoever holds the key can detect, forge and remove the mark. Without it, marked text can never
    be detected, so save the watermark before you use it.

    Returns:
        A 64-bit integer, from the operating system's secure random source.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key())
        >>> wm.save("watermark.json")
    """
    return GUESSABLE_BELOW + secrets.randbelow(KEY_LIMIT - GUESSABLE_BELOW)


class Key:
    """A 64-bit secret. It prints as its fingerprint, and a pickle of it leaves the value out.

    Attributes:
        fingerprint: Eight hexadecimal digits that name the key without giving it away.
    """

    __slots__ = ("_value", "fingerprint")

    def __init__(self, value: int | None, fingerprint: str | None = None) -> None:
        self._value = value
        self.fingerprint: str = fingerprint or self._digest("hfwm-fingerprint")[:4].hex()

    @classmethod
    def parse(cls, key: "KeyLike", *, warn: bool = True) -> "Key":
        """Read a key as users give it. With `warn`, one that could be guessed draws a warning.

        Integers and strings of digits are used as they are. Any other text is a passphrase.
        """
        if isinstance(key, Key):
            return key
        if isinstance(key, str):
            # A key read from a file must equal the same key typed.
            text = unicodedata.normalize("NFC", key.lstrip("\ufeff").strip())
            if warn and ("hfwm-watermark" in text or text.lower().endswith(".json")):
                warnings.warn(
                    "This key is taken as a passphrase, but looks like a watermark file or its "
                    "name. To open one, use hfwm.load(path) or hfwm.loads(text).",
                    stacklevel=2,
                )
            is_number = text.isascii() and text.isdigit()
            # An encoding error would hold the passphrase.
            key = int(text) if is_number else text.encode(errors="surrogatepass")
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
                "Make one with hfwm.new_key(), or open a watermark file with hfwm.load."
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
        """Return the secret number itself.

        Raises:
            RuntimeError: If this key came out of a pickle, which holds only its fingerprint.
        """
        if self._value is None:
            raise RuntimeError(
                "This watermark came from a pickle, which never holds the key. "
                "Save it with wm.save(path) and open it with hfwm.load(path)."
            )
        return self._value

    def derive(self, label: str) -> "Key":
        """Make an independent key from this one. Marked text depends on the label for ever."""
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

    def __reduce__(self) -> tuple[type["Key"], tuple[None, str]]:
        # Trainer pickles generation configs into checkpoints, which get published.
        return Key, (None, self.fingerprint)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


KeyLike = Key | int | str | bytes
