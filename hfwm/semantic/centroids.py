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
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hfwm.semantic import sentences
from hfwm.semantic.encoder import embed, open_encoder
from hfwm.stats.tails import Floats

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
    """A sentence's place is `(embedding - mean) @ projection`, and its cluster the nearest center.

    Attributes:
        encoder: The SentenceTransformer's name or folder, and `prompt` what it reads first.
        margin: How much nearer, in cosine, a written sentence must be to its center than to the
            next one, so that rewording leaves it there.
        probes: The embeddings of `PROBES`, which tell this encoder from any other.
        model: The encoder itself, where these were fitted with an object. It is not saved.
    """

    encoder: str
    prompt: str
    margin: float
    mean: Floats  # [width]
    projection: Floats  # [width, dimensions], or [width, 0] for none
    centers: Floats  # [clusters, dimensions], of length 1
    probes: Floats  # [probes, width]
    model: Any = field(default=None, kw_only=True)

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

    def place(self, embeddings: Floats) -> tuple[NDArray[np.int64], Floats]:
        """Each embedding's cluster, and its margin there."""
        cosines = project(embeddings, self.mean, self.projection) @ self.centers.T
        second, first = np.sort(cosines, 1)[:, -2:].T
        return cosines.argmax(1), first - second

    def open_encoder(self, encoder: Any = None) -> Any:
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
        content = json.dumps(self.to_dict() | {"encoder": None})
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def to_dict(self) -> dict[str, Any]:
        header = {"format": FORMAT, "version": FORMAT_VERSION, "splitter": sentences.VERSION}
        settings = {"encoder": self.encoder, "prompt": self.prompt, "margin": self.margin}
        return header | settings | {name: _pack(getattr(self, name)) for name in ARRAYS}

    @classmethod
    def from_dict(cls, record: Any) -> Self:
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise ValueError("it is not a centroid file. Make one with `hfwm centroids fit`.")
        for name, newest in (("version", FORMAT_VERSION), ("splitter", sentences.VERSION)):
            if record.get(name) != newest:
                raise ValueError(
                    f"the centroids have {name} {record.get(name)!r}, and this hfwm reads "
                    f"{newest}. Upgrade."
                )
        try:
            settings = str(record["encoder"]), str(record["prompt"]), float(record["margin"])
            return cls(*settings, *(_unpack(**record[name]) for name in ARRAYS))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the centroids are damaged: {error}") from None

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """They are no secret. A saved watermark carries its own copy of them."""
        with Path(path).expanduser().open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(json.dumps(self.to_dict(), indent=2) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_FILE_BYTES)
        try:
            return cls.from_dict(json.loads(content))
        except json.JSONDecodeError as error:
            problem = f"it is not a centroid file, or is damaged: bad JSON (line {error.lineno})."
        except (ValueError, RecursionError) as error:
            problem = str(error)
        # Raised out here because a JSON error holds the text, which may be a key file's.
        raise ValueError(f"Cannot load {path}: {problem}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Centroids) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<{len(self)} centroids {self.fingerprint} for {self.encoder}>"


@cache
def default_centroids() -> Centroids:
    """Part of the format, as the hash is: `KSemStamp(key)` must read its old texts for ever."""
    return Centroids.from_dict(json.loads(files(__package__).joinpath("default.json").read_bytes()))


def project(embeddings: Floats, mean: Floats, projection: Floats) -> Floats:
    return unit((embeddings - mean) @ projection if projection.size else embeddings - mean)


def unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def _pack(array: Floats) -> dict[str, Any]:
    return {"shape": list(array.shape), "float32": base64.b64encode(array.tobytes()).decode()}


def _unpack(shape: Sequence[int], float32: str) -> Floats:
    return np.frombuffer(base64.b64decode(float32), "<f4").reshape(shape)
