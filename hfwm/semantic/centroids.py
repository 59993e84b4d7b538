"""The clusters of meaning that k-SemStamp steps between, and the file that holds them."""

import base64
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Self

import numpy as np

from hfwm.arrays import Floats, Ids
from hfwm.secrecy import Json, PathLike, parse_json, read_file
from hfwm.semantic import sentences
from hfwm.semantic.encoder import Encoder, EncoderLike, embed, open_encoder

FORMAT, FORMAT_VERSION = "hfwm-centroids", 1
# Exact p-values stay above the smallest float up to this many clusters.
MIN_CLUSTERS, MAX_CLUSTERS = 3, 32
# With this many, the file of the widest encoder in use is still under half the size limit.
MAX_DIMENSIONS = 64
MAX_FILE_BYTES = 2**23
PROBES = ("The ferry left before dawn, half empty.", "¿Cuánto cuesta el 7? 明日は雨です。")
ARRAYS = ("mean", "projection", "centers", "probes")


@dataclass(frozen=True, eq=False, repr=False)
class Centroids:
    """The clusters of meaning that `KSemStamp` steps between. `fit_centroids` makes them.

    A sentence's place is `(embedding - mean) @ projection`, and its cluster is the nearest center.
    They are no secret.

    Attributes:
        encoder: The SentenceTransformer's name or folder.
        prompt: What the encoder reads before each sentence.
        margin: How much nearer, in cosine, a generated sentence must be to its center than to the
            next one, so that rewording leaves it there.
        probes: The embeddings of two fixed sentences, which tell this encoder from any other.
        model: The encoder itself, where these were fitted with an object. It is not saved.

    Example:
        >>> hfwm.KSemStamp(hfwm.new_key()).centroids.save("centroids.json")
        >>> len(hfwm.Centroids.load("centroids.json"))
        8
    """

    encoder: str
    prompt: str
    margin: float
    mean: Floats  # [width]
    projection: Floats  # [width, dimensions], or [width, 0] for none
    centers: Floats  # [clusters, dimensions], of length 1
    probes: Floats  # [probes, width]
    model: Encoder | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name in ARRAYS:
            array = np.array(getattr(self, name), "<f4", order="C")
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        width, dimensions = self.projection.shape
        shapes = [
            (width,),
            (width, dimensions),
            (len(self), dimensions or width),
            (len(PROBES), width),
        ]
        arrays = [getattr(self, name) for name in ARRAYS]
        if [a.shape for a in arrays] != shapes or not all(np.isfinite(a).all() for a in arrays):
            raise ValueError("their arrays do not fit together.")
        if not (MIN_CLUSTERS <= len(self) <= MAX_CLUSTERS and 0 <= self.margin < 2):
            raise ValueError("their number or margin is out of range.")

    def __len__(self) -> int:
        return len(self.centers)

    def place(self, embeddings: Floats) -> tuple[Ids, Floats]:
        """Each embedding's cluster, and its margin there."""
        cosines = project(embeddings, self.mean, self.projection) @ self.centers.T
        second, first = np.sort(cosines, 1)[:, -2:].T
        return cosines.argmax(1), first - second

    def open_encoder(self, encoder: EncoderLike | None = None) -> Encoder:
        """The encoder that these were fitted with. Any other is refused."""
        given = next(e for e in (encoder, self.model, self.encoder) if e is not None)
        try:
            model = open_encoder(given or "(unnamed)")
        except OSError as error:
            raise OSError(
                f"The centroids need the encoder {given or '(unnamed)'}, which cannot be opened "
                "here. Say where it is now: dataclasses.replace(wm, encoder=...)."
            ) from error
        probes = embed(model, PROBES, self.prompt)
        # Half precision stays within this, and another encoder or a fine-tuned one does not.
        if probes.shape != self.probes.shape or (probes * self.probes).sum(1).min() < 0.999:
            raise ValueError(
                f"Encoder mismatch: these centroids were fitted with {self.encoder or 'an encoder'}"
                ", and this one embeds sentences differently. Use that encoder, or fit new ones."
            )
        return model

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides a sentence's cluster."""
        content = json.dumps(self.to_dict() | {"encoder": None})
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def to_dict(self) -> dict[str, Json]:
        """What their file holds."""
        header: dict[str, Json] = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "splitter": sentences.VERSION,
        }
        settings: dict[str, Json] = {
            "encoder": self.encoder,
            "prompt": self.prompt,
            "margin": self.margin,
        }
        return header | settings | {name: _pack(getattr(self, name)) for name in ARRAYS}

    @classmethod
    def from_dict(cls, record: object) -> Self:
        """The reverse of `to_dict`."""
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise ValueError("It is not a centroid file. Make one with `hfwm centroids fit`.")
        for name, newest in (("version", FORMAT_VERSION), ("splitter", sentences.VERSION)):
            if record.get(name) != newest:
                raise ValueError(
                    f"The centroids have {name} {record.get(name)!r}, and this hfwm reads "
                    f"{newest}. Upgrade."
                )
        try:
            settings = str(record["encoder"]), str(record["prompt"]), float(record["margin"])
            return cls(*settings, *(_unpack(**record[name]) for name in ARRAYS))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The centroids are damaged: {error}") from None

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write their file. A saved watermark carries its own copy, and does not need it.

        Raises:
            FileExistsError: If the file exists, and `overwrite` is not set.
        """
        with Path(path).expanduser().open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(json.dumps(self.to_dict(), indent=2) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a centroid file.

        Raises:
            ValueError: If it is no centroid file, is damaged, or needs a newer hfwm.
        """
        content = read_file(path, "a centroid file", MAX_FILE_BYTES)
        try:
            return cls.from_dict(parse_json(content, "a centroid file"))
        except ValueError as error:
            raise ValueError(f"Cannot load {path}: {error}") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Centroids) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<{len(self)} centroids {self.fingerprint} for {self.encoder}>"


def open_centroids(given: "Centroids | PathLike | dict[str, Json] | None") -> Centroids:
    """Take centroids, their file or what it holds. None gives the default ones."""
    if isinstance(given, str | os.PathLike):
        return Centroids.load(given)
    if isinstance(given, Centroids):
        return given
    return default_centroids() if given is None else Centroids.from_dict(given)


@cache
def default_centroids() -> Centroids:
    """Part of the format, as the hash is: `KSemStamp(key)` must read its old texts for ever."""
    return Centroids.from_dict(json.loads(files(__package__).joinpath("default.json").read_bytes()))


def project(embeddings: Floats, mean: Floats, projection: Floats) -> Floats:
    """The embeddings' places in the space that is clustered."""
    return normalized((embeddings - mean) @ projection if projection.size else embeddings - mean)


def normalized(vectors: Floats) -> Floats:
    """Each row scaled to length 1."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def _pack(array: Floats) -> Json:
    return {"shape": list(array.shape), "float32": base64.b64encode(array.tobytes()).decode()}


def _unpack(shape: Sequence[int], float32: str) -> Floats:
    return np.frombuffer(base64.b64decode(float32), "<f4").reshape(shape)
