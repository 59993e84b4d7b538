"""Hou et al. (2024): a mark in what each sentence means, and not in its tokens."""

import os
from collections.abc import Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

import hfwm
from hfwm.errors import require
from hfwm.hook.strategy import AppliedStrategy, NotAProcessor
from hfwm.prf import philox
from hfwm.schemes.watermark import Watermark
from hfwm.semantic.centroids import Centroids, default_centroids
from hfwm.semantic.encoder import embed
from hfwm.stats.tails import Floats


class KSemStamp(Watermark, NotAProcessor):
    """The key and one sentence's cluster say which clusters the next sentence may fall in.

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        centroids: From `hfwm.fit_centroids`, or their file. The default ones are multilingual.
        gamma: The share of the clusters that are valid at each step.
        margin: In place of the centroids' own. A larger one survives more and costs more.
        max_trials: How many candidates a sentence gets before one is taken anyway.
        rule: "change" allows and counts only steps to another cluster. Under "paper" a sentence
            may stay in its cluster, as human text so often does.
        encoder: The centroids' encoder, as an object or by another name. It is not saved.
    """

    centroids: Any = None
    gamma: float = 0.25
    margin: float | None = None
    max_trials: int = 32
    rule: str = "change"
    encoder: Any = field(default=None, compare=False)

    def check_parameters(self) -> None:
        if self.centroids is None:
            self._set("centroids", default_centroids())
        elif isinstance(self.centroids, str | os.PathLike):
            self._set("centroids", Centroids.load(self.centroids))
        elif not isinstance(self.centroids, Centroids):
            self._set("centroids", Centroids.from_dict(self.centroids))
        margin = self.centroids.margin if self.margin is None else self.margin
        require(isinstance(margin, int | float) and 0 <= margin < 2, "margin must be from 0 to 2.")
        self._set("margin", float(margin))
        require(self.rule in ("change", "paper"), 'rule is "change" or "paper".')
        require(self.max_trials >= 1, "max_trials must be at least 1.")
        require(
            0 < self.gamma < 1 and 0 < self.n_valid < self.eligible[0].sum(),
            f"gamma must make some of the {len(self.centroids)} clusters valid, and not all.",
        )

    @property
    def n_valid(self) -> int:
        return round(self.gamma * len(self.centroids))

    @property
    def eligible(self) -> NDArray[np.bool_]:
        """[previous, next], the steps that can be valid, and that the detector counts."""
        return ~np.eye(len(self.centroids), dtype=bool) | (self.rule == "paper")

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        """[previous, next], the steps that the key allows. As secret as the key."""
        clusters = np.arange(len(self.centroids))
        nexts = np.tile(clusters, (len(clusters), 1))
        words = philox.words(self.secret.derive(self.name), clusters[:, None], nexts)
        order = np.where(self.eligible, words, 2**32).argsort(1, kind="stable")
        return order.argsort(1) < self.n_valid

    def clusters(self, sentences: Sequence[str]) -> tuple[NDArray[np.int64], Floats]:
        """Each sentence's cluster, and its margin there."""
        if not sentences:
            return np.zeros(0, np.int64), np.zeros(0)
        return self.centroids.place(embed(self._encoder, sentences, self.centroids.prompt))

    def ready(self) -> Self:
        """Load the encoder now, or raise the error that the first sentence would."""
        _ = self.secret.reveal(), self._encoder
        return self

    def apply(self, target: Any, tokenizer: Any = None) -> AppliedStrategy:
        """Mark all that a model or pipeline generates, until `.remove()` or the end of `with`.

        A bare model is taken to use the tokenizer of its own name. One call opts out with
        `custom_generate=None`.
        """
        tokenizer = tokenizer or getattr(target, "tokenizer", getattr(target, "name_or_path", None))
        require(tokenizer, "Sentences are cut from text: pass it, as apply(model, tokenizer).")
        # Through the package, because strategies stand a floor above schemes.
        return AppliedStrategy(hfwm.SentenceSampler(self, tokenizer), target)

    def refuse(self) -> NoReturn:
        raise TypeError(
            "KSemStamp chooses whole sentences, so it is no logits processor or watermarking "
            "config. Use sem.apply(pipe), or custom_generate=hfwm.SentenceSampler(sem, tokenizer)."
        )

    @cached_property
    def _encoder(self) -> Any:
        return self.centroids.open_encoder(self.encoder)

    def _parameters(self) -> dict[str, Any]:
        return {name: value for name, value in super()._parameters().items() if name != "encoder"}
