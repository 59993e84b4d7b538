"""The signing key file: a JSON Web Key Set, in which only the first key has its private half."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, cast

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock
from jwt import PyJWK, PyJWTError
from jwt.algorithms import OKPAlgorithm

from hfwm.errors import require
from hfwm.secrecy import Json, parse_json, read_file, write_secret

FORMAT, VERSION, ALGORITHM = "hfwm-signing-keys", 1, "EdDSA"
DEFAULT_FILE, DEFAULT_NAME = "signing-key.json", "hfwm"
MAX_FILE_BYTES = 2**20
_KIND = "a signing key file or a set of public keys"
_PUBLIC_FIELDS = ("kty", "crv", "x", "kid", "alg", "use")


@dataclass(frozen=True)
class SigningKeys:
    """The keys of one detector: the current one first, and then those that it has retired.

    Attributes:
        name: The detector's name, which every result states.
    """

    keys: list[dict[str, str]] = field(repr=False)
    name: str = DEFAULT_NAME

    @classmethod
    def load(cls, path: Path) -> Self:
        """Open a signing key file, or the public keys that a detector has published."""
        record = parse_json(read_file(path, _KIND, MAX_FILE_BYTES), _KIND)
        keys, name = record.get("keys"), record.get("name", DEFAULT_NAME)
        require(
            isinstance(keys, list) and keys and all(map(_is_key, keys)) and isinstance(name, str),
            f"{path} is not {_KIND}, or is damaged.",
        )
        require(record.get("version", VERSION) == VERSION, f"{path} needs a newer hfwm.")
        return cls(cast(list[dict[str, str]], keys), str(name))

    @classmethod
    def open(cls, path: Path, name: str | None = None, *, rotate: bool = False) -> Self:
        """Open the file to sign with. It is made if it is missing.

        Args:
            name: A new name for the detector.
            rotate: Sign with a new key from now on, and destroy the private half of the old one.
        """
        path = path.expanduser()
        if name or rotate or not path.exists():
            require(
                os.access(path.parent, os.W_OK),
                f"Cannot write the signing key in {path.parent}. Name another file for it.",
            )
            # Servers that start together must not each sign with a key that the next replaces.
            with FileLock(path.with_name(f".{path.name}.lock")):
                old = cls._to_sign_with(path) if path.exists() else cls([])
                keys = [_new_key(), *old._public_keys()] if rotate or not old.keys else old.keys
                record = {"format": FORMAT, "version": VERSION, "name": name or old.name}
                write_secret(
                    path, json.dumps(record | {"keys": keys}, indent=2) + "\n", overwrite=True
                )
        return cls._to_sign_with(path)

    @classmethod
    def _to_sign_with(cls, path: Path) -> Self:
        keys = cls.load(path)
        require("d" in keys.keys[0], f"{path} has only public keys, which cannot sign.")
        return keys

    def public(self) -> dict[str, Json]:
        """The key set to publish."""
        return {"keys": [dict(key) for key in self._public_keys()]}

    def _public_keys(self) -> list[dict[str, str]]:
        return [{name: key[name] for name in _PUBLIC_FIELDS if name in key} for key in self.keys]


def _new_key() -> dict[str, str]:
    private = Ed25519PrivateKey.generate()
    key_id = hashlib.sha256(private.public_key().public_bytes_raw()).hexdigest()[:12]
    return OKPAlgorithm.to_jwk(private, as_dict=True) | {
        "kid": key_id,
        "alg": ALGORITHM,
        "use": "sig",
    }


def _is_key(key: Json) -> bool:
    """Says no more than yes or no, since the library's errors quote the key."""
    if not isinstance(key, dict) or key.get("crv") != "Ed25519" or "kid" not in key:
        return False
    try:
        public = PyJWK({name: value for name, value in key.items() if name != "d"}, ALGORITHM).key
        return "d" not in key or PyJWK(key, ALGORITHM).key.public_key() == public
    except (PyJWTError, ValueError, TypeError):
        return False
