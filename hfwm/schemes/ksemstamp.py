"""Hou et al. (2024): a mark in what each sentence means, and not in its tokens."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, PlainValidator

from hfwm.arrays import Bools, Floats, Ids
from hfwm.errors import require
from hfwm.loading import Tokenizer
from hfwm.prf import philox
from hfwm.results.score import Score, UnitScores
from hfwm.results.sentence_trace import Candidate, SentenceStep
from hfwm.schemes.parameters import NOT_SAVED, Share
from hfwm.schemes.sentence_scheme import SentenceScheme
from hfwm.schemes.watermark import Mechanism
from hfwm.semantic.centroids import Centroids, open_centroids
from hfwm.semantic.encoder import Encoder, EncoderLike, embed
from hfwm.semantic.sentences import wording
from hfwm.stats.subsets import table_sum_pmf
from hfwm.strategies.candidates import CandidateSource

# Why a candidate is rejected, from the least fault to the worst.
FAULTS = {
    "used": "allowed, but this answer has taken that step before",
    "margin": "too near the next cluster",
    "cluster": "the key does not allow its cluster",
    "end": "it would end the answer, which only the first candidate may",
    "repeat": "it copies an earlier sentence",
    "boundary": "it would move the end of the sentence before",
}
# Why one is accepted.
MERITS = {
    "valid": "the key allows its cluster",
    "first": "the first sentence only seeds the next",
    "end": "the answer ends here",
}
MIN_SCORED = 3


class KSemStamp(SentenceScheme):
    """A watermark in what sentences mean, which is detected without a tokenizer.

    An encoder puts each sentence in a cluster of meaning. The key and that cluster say which
    clusters the next sentence may fall in, and the model samples candidates until one does. It
    costs many candidates a sentence, and shifts what the model says. Choose it to work with the
    published method. From Hou et al., "k-SemStamp: A Clustering-Based Semantic Watermark for
    Detection of Machine-Generated Text" (2024).

    Args:
        key: From `hfwm.new_key()`, or a passphrase.
        centroids: From `hfwm.fit_centroids`, or their file. The default ones are multilingual.
        gamma: The share of the clusters that are valid at each step.
        margin: How much nearer, in cosine, a sentence must be to its cluster than to the next. More
            survives rewording better, and costs more candidates. By default, the centroids' own.
        max_trials: How many candidates a sentence gets before one is taken anyway.
        rule: "change" allows and counts only steps to another cluster. Under "paper" a sentence
            may stay in its cluster, as human text so often does.
        encoder: The centroids' encoder, as an object or by another name. It is not saved.

    Raises:
        ValueError: If a parameter is out of range, or the encoder is not the centroids'.

    Example:
        >>> sem = hfwm.KSemStamp(hfwm.new_key())
        >>> with sem.apply(pipe):
        ...     [reply] = pipe("Once upon a time", max_new_tokens=20)
        >>> hfwm.Detector(sem).detect(reply["generated_text"]).unit
        'sentence'
    """

    centroids: Annotated[Centroids, PlainValidator(open_centroids)] = None  # type: ignore[assignment]
    gamma: Share = 0.25
    margin: Annotated[float | None, Field(ge=0, lt=2)] = None
    max_trials: Annotated[int, Field(ge=1)] = 32
    rule: Literal["change", "paper"] = "change"
    encoder: EncoderLike | None = field(default=None, compare=False, metadata=NOT_SAVED)

    title: ClassVar[str] = "k-SemStamp"
    mechanism: ClassVar[Mechanism] = "clusters"

    def check_parameters(self) -> None:
        if self.margin is None:
            self._set("margin", float(self.centroids.margin))
        require(
            0 < self.n_valid < self.eligible[0].sum(),
            f"gamma must make some of the {len(self.centroids)} clusters valid, and not all.",
        )

    @property
    def n_valid(self) -> int:
        """How many clusters may follow each one."""
        return round(self.gamma * len(self.centroids))

    @property
    def eligible(self) -> Bools:
        """[previous, next], the steps that can be valid, and that the detector counts."""
        return ~np.eye(len(self.centroids), dtype=bool) | (self.rule == "paper")

    @cached_property
    def valid(self) -> Bools:
        """[previous, next], the steps that the key allows. As secret as the key."""
        clusters = np.arange(len(self.centroids))
        nexts = np.tile(clusters, (len(clusters), 1))
        words = philox.words(self.hash_key, clusters[:, None], nexts)
        order = np.where(self.eligible, words, 2**32).argsort(1, kind="stable")
        return order.argsort(1) < self.n_valid

    def clusters(self, sentences: Sequence[str]) -> tuple[Ids, Floats]:
        """Each sentence's cluster, and its margin there."""
        if not sentences:
            return np.zeros(0, np.int64), np.zeros(0)
        return self.centroids.place(embed(self._encoder, sentences, self.centroids.prompt))

    def choose(self, previous: Sequence[Candidate], source: CandidateSource) -> SentenceStep:
        """Take the first candidate that passes, or else the one with the least fault."""
        candidates: list[Candidate] = []
        size = source.batch_size if previous else 1  # any first sentence passes
        for done in range(0, self.max_trials, size):
            count = min(size, self.max_trials - done)
            for candidate in source.sample_until_accepted(count, partial(self._judge, previous)):
                # Only the first candidate may end the answer, so that it ends as often as the
                # model's own would. If any could, it would end at the first chance.
                if candidate.reason == "end" and all(c.reason == "boundary" for c in candidates):
                    candidate = _with_outcome(candidate, "accepted", "end")
                candidates.append(candidate)
                source.report(candidate)
                if candidate.outcome == "accepted":
                    break
            if any(c.outcome == "accepted" or c.reason == "used" for c in candidates):
                break

        best = min(range(len(candidates)), key=lambda index: _rank(candidates[index]))
        if candidates[best].reason == "used":
            candidates[best] = _with_outcome(candidates[best], "accepted", "valid")
        elif candidates[best].outcome == "rejected":
            candidates[best] = replace(candidates[best], outcome="forced")

        last = _cluster(previous[-1]) if previous else None
        allowed = self._allowed_after(last)
        explanation = f"After cluster {last}, the key allows {' or '.join(map(str, allowed))}"
        details = {"previous_cluster": last, "valid_clusters": [*allowed]}
        return SentenceStep(tuple(candidates), explanation if allowed else "", details)  # type: ignore[arg-type]

    def review(self, steps: Sequence[SentenceStep]) -> None:
        path = [cluster for step in steps if (cluster := _cluster(step.chosen)) is not None]
        missed = sum(not self.valid[step] for step in pairwise(path))
        if missed >= 4 and 2 * missed > len(path) - 1:
            warnings.warn(
                f"{missed} of {len(path) - 1} sentences had no valid candidate, so this answer is "
                "barely marked. Raise the temperature or max_trials, or fit centroids to this kind "
                "of text.",
                stacklevel=2,
            )

    def score(self, sentences: Sequence[str]) -> Score:
        return self.score_clusters(self.clusters(sentences)[0])

    def score_batch(self, texts: Sequence[Sequence[str]]) -> list[Score]:
        clusters, _ = self.clusters([sentence for text in texts for sentence in text])
        paths = np.split(clusters, np.cumsum([len(text) for text in texts])[:-1])
        return [self.score_clusters(path) for path in paths]

    def score_clusters(self, clusters: Ids) -> Score:
        """Count the valid steps between one text's clusters, with that count's exact p-value."""
        steps = clusters[:-1], clusters[1:]
        counted = self.eligible[steps]
        hits = self.valid[steps][counted]
        n_hits, n_scored = int(hits.sum()), len(hits)

        # Steps repeat, so the count is not binomial. Given the table of steps, though, each row
        # has its own random valid set.
        table = np.zeros(self.eligible.shape, int)
        np.add.at(table, steps, 1)
        pmf = table_sum_pmf(table[self.eligible].reshape(len(table), -1).tolist(), self.n_valid)

        chance = self.n_valid / self.eligible[0].sum()
        variance = n_scored * chance * (1 - chance)  # the paper's, as if steps never repeated
        if self.rule != "paper":
            variance = pmf @ (np.arange(len(pmf)) - n_scored * chance) ** 2
        reasons = ["first", *(None if c else "same cluster" for c in counted)][: len(clusters)]
        return Score(
            log_p=math.log(pmf[n_hits:].sum() / pmf.sum()),
            statistic=float(n_hits),
            z_score=float((n_hits - n_scored * chance) / math.sqrt(max(variance, 1e-12))),
            n_scored=n_scored,
            best_log_p=math.log(pmf[-1]) if n_scored >= MIN_SCORED else 0.0,
            units=UnitScores.of(reasons, hits.astype(float), chance, variance / max(n_scored, 1)),
        )

    @property
    def fpr_varies_by_key(self) -> bool:
        return True

    def prepare(self, tokenizer: Tokenizer | None = None) -> None:
        super().prepare(tokenizer)
        _ = self._encoder

    def unsaved_arguments(self) -> dict[str, object]:
        return super().unsaved_arguments() | {"encoder": self.encoder or self.centroids.model}

    @cached_property
    def _encoder(self) -> Encoder:
        return self.centroids.open_encoder(self.encoder)

    def _allowed_after(self, cluster: int | None) -> list[int]:
        return [] if cluster is None else self.valid[cluster].nonzero()[0].tolist()

    def _judge(self, previous: Sequence[Candidate], candidates: list[Candidate]) -> list[Candidate]:
        clusters, margins = self.clusters([c.sentence for c in candidates if c.sentence])
        places = zip(clusters.tolist(), margins.tolist(), strict=True)
        judged = []
        for candidate in candidates:
            cluster, margin = next(places) if candidate.sentence else (None, None)
            reason = self._reason(previous, candidate, cluster, margin or 0)
            placed = replace(candidate, details={"cluster": cluster, "margin": margin})
            judged.append(
                _with_outcome(placed, "rejected" if reason in FAULTS else "accepted", reason)
            )
        return judged

    def _reason(
        self,
        previous: Sequence[Candidate],
        candidate: Candidate,
        cluster: int | None,
        margin: float,
    ) -> str:
        if candidate.sentence is None:
            return "end"
        if candidate.moves_boundary:
            return "boundary"
        if not previous:
            return "first"
        # A loop of copied sentences, once valid, would stay so, and small models love to copy.
        if any(wording(candidate.sentence) == wording(c.sentence or "") for c in previous):
            return "repeat"
        last = _cluster(previous[-1])
        allowed = self._allowed_after(last)
        if cluster not in allowed:
            return "cluster"
        if margin < (self.margin or 0):
            return "margin"
        # A step that the answer has not taken yet carries more evidence.
        taken = {after for before, after in pairwise(map(_cluster, previous)) if before == last}
        return "used" if cluster in taken and not taken >= set(allowed) else "valid"


def _cluster(candidate: Candidate) -> int | None:
    cluster = candidate.details["cluster"]
    return cluster if isinstance(cluster, int) else None


def _with_outcome(
    candidate: Candidate, outcome: Literal["accepted", "rejected"], reason: str
) -> Candidate:
    explanation = (MERITS if outcome == "accepted" else FAULTS)[reason]
    if _cluster(candidate) is not None:
        explanation += f" · cluster {_cluster(candidate)}, margin {candidate.details['margin']:.2f}"
    return replace(candidate, outcome=outcome, reason=reason, explanation=explanation)


def _rank(candidate: Candidate) -> tuple[int, float]:
    """Lower is better. Among those that only lack the margin, the widest one is best."""
    if candidate.outcome == "accepted":
        return -1, 0
    margin = candidate.details["margin"] if candidate.reason == "margin" else 0
    return list(FAULTS).index(candidate.reason), -margin if isinstance(margin, float) else 0
