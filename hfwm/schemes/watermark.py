"""What every watermark is: a key and parameters, immutable, and saved as one JSON file."""

import json
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import ClassVar, Literal, Self, dataclass_transform

from hfwm.errors import require
from hfwm.hook import frames
from hfwm.hook.applied import Applied
from hfwm.hook.receipts import Listener
from hfwm.keys import Key, KeyLike
from hfwm.loading import Model, Tokenizer, TokenizerLike, open_tokenizer
from hfwm.prf import philox
from hfwm.results.detection import UnitName
from hfwm.schemes.parameters import NOT_SAVED, checked_parameters, hide_constraints
from hfwm.secrecy import Json, PathLike, write_secret
from hfwm.vocabulary import TokenizerPin

FORMAT, FORMAT_VERSION = "hfwm-watermark", 1
# Every scheme that has been defined, by name. `registry.py` looks things up in it.
REGISTRY: dict[str, type["Watermark"]] = {}

# How a scheme leaves its mark, which decides how the microscope shows it.
Mechanism = Literal["reweighting", "green list", "race", "sentences", "clusters"]


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True, repr=False)
class Watermark(ABC):
    """The type of every watermark: a secret key, and the parameters of a scheme.

    A watermark is immutable, so one object serves any number of calls and threads. To write a
    scheme, subclass `TokenScheme` or `SentenceScheme`. Its annotated attributes become keyword
    parameters, which are checked against their annotations and saved.

    Args:
        key: From `hfwm.new_key()`, or a passphrase.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key(), alpha=0.2)
        >>> isinstance(wm, hfwm.Watermark), wm.parameters["alpha"]
        (True, 0.2)
    """

    key: KeyLike = field(kw_only=False)
    # The tokenizer that the watermark file named, if it did.
    pin: TokenizerPin | None = field(default=None, compare=False, kw_only=True, metadata=NOT_SAVED)

    # The lower-case class name. Files hold it and keys are derived from it, so it never changes.
    name: ClassVar[str]
    # The name that people read.
    title: ClassVar[str]
    unit: ClassVar[UnitName]
    mechanism: ClassVar[Mechanism]
    hash_name: ClassVar[str] = philox.NAME
    # False for the marks of other systems, which hfwm only reads.
    can_mark: ClassVar[bool] = True
    # What tab completion offers besides the parameters. The rest serves hfwm and transformers.
    _offered: ClassVar[tuple[str, ...]] = (
        *("apply", "fingerprint", "name", "parameters", "save", "secret", "to_dict"),
    )

    def __init_subclass__(cls, abstract: bool = False) -> None:
        dataclass(frozen=True, kw_only=True, repr=False)(cls)
        hide_constraints(cls.__init__)
        cls.name, cls.title = cls.__name__.lower(), vars(cls).get("title", cls.__name__)
        if not abstract:
            # A notebook may define its class again. Nothing may take over another module's name.
            owner = REGISTRY.get(cls.name, cls).__module__
            require(owner == cls.__module__, f"{owner} already has a scheme named {cls.name}.")
            REGISTRY[cls.name] = cls

    def __post_init__(self) -> None:
        # Another system's key was chosen elsewhere, and its text is already written.
        self._set("key", Key.parse(self.key, warn=self.can_mark))
        for name, value in checked_parameters(self).items():
            self._set(name, value)
        self.check_parameters()

    def check_parameters(self) -> None:  # noqa: B027
        """Raise a ValueError if the parameters are wrong in a way that no annotation says."""

    @abstractmethod
    def apply(
        self,
        target: object,
        tokenizer: TokenizerLike | None = None,
        *,
        on_answer: Listener | None = None,
    ) -> Applied:
        """Mark everything that a model or pipeline generates from now on.

        Call `remove()` on the result to stop, or use it in a `with` block. The kind of scheme has
        the details: see `TokenScheme.apply` and `SentenceScheme.apply`.
        """

    @abstractmethod
    def generate_arguments(
        self, model: Model, tokenizer: Tokenizer, arguments: dict[str, object]
    ) -> dict[str, object]:
        """The arguments of a `generate` call, changed so that it marks with this watermark."""

    def prepare(self, tokenizer: Tokenizer | None = None) -> None:
        """Load what the scheme needs, and raise now any error that its first use would."""
        self.secret.reveal()
        if self.pin and tokenizer is not None:
            self.pin.check(tokenizer)

    def shares_prf_values(self, other: "Watermark") -> bool:
        """Whether text with either watermark would be evidence of the other."""
        return type(other) is type(self) and other.secret == self.secret

    @property
    def fpr_varies_by_key(self) -> bool:
        """Whether so few PRF values exist that one key's false-positive rate can stray far."""
        return False

    @property
    def secret(self) -> Key:
        """The key. It prints as its fingerprint, and `reveal()` gives the number."""
        return Key.parse(self.key)

    @property
    def fingerprint(self) -> str:
        """Eight hexadecimal digits that name the key without giving it away."""
        return self.secret.fingerprint

    @property
    def parameters(self) -> dict[str, Json]:
        """The scheme's parameters, ready for JSON. Any further keys appear as fingerprints."""
        return json.loads(json.dumps(self.saved_parameters(), default=repr))

    @property
    def provenance(self) -> dict[str, Json]:
        """How results and traces name this watermark."""
        return {
            "scheme": self.name,
            "parameters": self.parameters,
            "hash": self.hash_name,
            "key_fingerprint": self.fingerprint,
        }

    def to_dict(self) -> dict[str, Json] | None:
        """Describe the watermark without its key: the scheme, parameters and key fingerprint.

        To store a watermark, use `save`.
        """
        # transformers writes this into generation_config.json, from where any dict would reload as
        # its own watermark, with its public key. A saved model must carry no watermark.
        return None if frames.is_in_transformers(sys._getframe(1)) else self.provenance

    def save(
        self, path: PathLike, tokenizer: TokenizerLike | None = None, *, overwrite: bool = False
    ) -> None:
        """Write the watermark file, which holds the key. Only its owner can read it.

        Args:
            path: Where to write. `hfwm.load` opens it again.
            tokenizer: The generating model's tokenizer or its name. A detector then needs no other
                argument, and any other vocabulary is refused.
            overwrite: Replace an existing file. Text marked with its key is then lost to detection.

        Raises:
            FileExistsError: If the file exists, and `overwrite` is not set.

        Example:
            >>> hfwm.TextSeal(hfwm.new_key()).save("watermark.json", tokenizer)
        """
        write_secret(path, self.file_text(tokenizer), overwrite=overwrite)

    def file_text(self, tokenizer: TokenizerLike | None = None) -> str:
        """What `save` writes, key included, for `hfwm.loads`."""
        pin = self.pin if tokenizer is None else TokenizerPin.of(open_tokenizer(tokenizer))
        record = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "scheme": self.name,
            "parameters": self.saved_parameters(),
            "hash": self.hash_name,
            "key": self.key,
            "tokenizer": pin and vars(pin),
        }
        return json.dumps(record, indent=2, default=_stored) + "\n"

    def saved_parameters(self) -> dict[str, object]:
        """The parameters that a file holds, as they are."""
        return {
            f.name: getattr(self, f.name)
            for f in fields(self)
            if f.name in self.parameter_names()
            if not (f.metadata.get("omitted_at_default") and getattr(self, f.name) == f.default)
        }

    def unsaved_arguments(self) -> dict[str, object]:
        """What a worker process needs besides the file, such as an encoder given as an object."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.metadata.get("not_saved")}

    @classmethod
    def parameter_names(cls) -> list[str]:
        """Every parameter that a file can hold."""
        return [f.name for f in fields(cls) if f.name != "key" and "not_saved" not in f.metadata]

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        shown = "".join(f", {name}={value!r}" for name, value in self.saved_parameters().items())
        return f"{type(self).__name__}({self.key!r}{shown})"

    def __dir__(self) -> list[str]:
        return [*self._offered, *self.parameter_names()]

    def __getstate__(self) -> dict[str, object]:
        # Keys pickle without their value, and cached attributes, which may hold it, stay behind.
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _stored(value: object) -> Json:
    if isinstance(value, Key):
        return str(value.reveal())  # as text, because many JSON tools round integers above 2**53
    if hasattr(value, "to_dict"):
        return value.to_dict()
    raise TypeError(f"A parameter of type {type(value).__name__} cannot be saved as JSON.")
