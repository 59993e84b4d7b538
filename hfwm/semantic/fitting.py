"""Fits k-SemStamp's centroids to a corpus. docs/k-semstamp.md says why plain k-means fails."""

import os
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from hfwm.arrays import Floats
from hfwm.loading import lasting_name
from hfwm.semantic.centroids import (
    MAX_CLUSTERS,
    MAX_DIMENSIONS,
    MIN_CLUSTERS,
    PROBES,
    Centroids,
    normalized,
    project,
)
from hfwm.semantic.encoder import DEFAULT_ENCODER, EncoderLike, embed, open_encoder
from hfwm.semantic.sentences import split

MIN_SENTENCES_PER_CLUSTER = 10
# A longer document changes its topic, and counts as several of this many sentences.
PASSAGE = 32
# Added to the noise in every direction, as a share of the sentences' mean variance. Without it,
# directions in which the encoder hardly varies would look free of noise.
RIDGE = 0.1


def fit_centroids(
    texts: Iterable[str | Sequence[str]],
    encoder: EncoderLike = DEFAULT_ENCODER,
    *,
    paraphrases: Iterable[tuple[str, str]] = (),
    n_clusters: int = 8,
    dimensions: int | None = 16,
    topic_weight: float = 3.0,
    clearing: float = 0.85,
    prompt: str = "",
    max_sentences: int = 20_000,
    seed: int = 0,
    progress: bool = False,
) -> Centroids:
    """Fit centroids for `KSemStamp` to your own texts, or to another encoder.

    It clusters the ways in which sentences of one text differ, and that rewording leaves alone.

    Args:
        texts: Documents of several sentences. A list of sentences counts as one document, and a
            model's alternatives for one next sentence make the best kind.
        encoder: A SentenceTransformer, or its name or folder.
        paraphrases: Pairs of sentences that mean the same.
        n_clusters: From 3 to 32. More give each sentence more evidence, and need more candidates.
        dimensions: How many directions to keep. None gives the paper's plain k-means.
        topic_weight: How hard to avoid directions in which whole documents differ. More makes
            valid sentences easier to find, and easier to reword away.
        clearing: The margin is set so that this share of the sentences clears it.
        prompt: What the encoder reads before each sentence, if it was trained with such a prefix.
        max_sentences: A larger corpus is sampled down to about this, by whole passages.
        seed: For that sampling, and for k-means.
        progress: Show a progress bar while encoding.

    Returns:
        Centroids to save, or to pass as `KSemStamp(key, centroids=...)`.

    Raises:
        ValueError: If the texts have under ten different sentences for each cluster.

    Example:
        >>> from pydoc_data.topics import topics
        >>> centroids = hfwm.fit_centroids(topics.values(), max_sentences=150)  # use thousands
        >>> sem = hfwm.KSemStamp(hfwm.new_key(), centroids=centroids)
    """
    if isinstance(texts, str | bytes | os.PathLike):
        raise TypeError("fit_centroids takes a list of documents, not one text or a path.")
    if not MIN_CLUSTERS <= n_clusters <= MAX_CLUSTERS:
        raise ValueError(f"n_clusters must be from {MIN_CLUSTERS} to {MAX_CLUSTERS}.")
    if dimensions is not None and not 2 <= dimensions <= MAX_DIMENSIONS:
        raise ValueError(f"dimensions must be from 2 to {MAX_DIMENSIONS}, or None.")
    if not (0 < clearing <= 1 and topic_weight >= 0):
        raise ValueError("clearing must be above 0 and at most 1, and topic_weight not negative.")
    passages = (
        document[at : at + PASSAGE]
        for document in map(_sentences, texts)
        for at in range(0, len(document), PASSAGE)
    )
    documents = _sample(passages, max_sentences, seed)
    if dimensions is not None:
        documents = [document for document in documents if len(document) > 1]
    sentences = [sentence for document in documents for sentence in document]
    if len(set(sentences)) < (needed := MIN_SENTENCES_PER_CLUSTER * n_clusters):
        raise ValueError(
            f"{n_clusters} clusters need at least {needed} different sentences, in documents of "
            f"several each, and thousands are better. This corpus has {len(set(sentences))}."
        )
    pairs = _sample(map(_pair, paraphrases), max_sentences, seed)

    model = open_encoder(encoder)
    vectors = embed(model, sentences + [s for pair in pairs for s in pair], prompt, progress)
    vectors, paired = vectors[: len(sentences)], vectors[len(sentences) :]
    mean: Floats = np.zeros(vectors.shape[1])
    projection: Floats = np.zeros((vectors.shape[1], 0))
    if dimensions is not None:
        groups = np.split(vectors, np.cumsum([len(document) for document in documents])[:-1])
        mean = vectors.mean(0)
        projection = directions(groups, paired[::2] - paired[1::2], dimensions, topic_weight)
    centers = cluster(project(vectors, mean, projection), n_clusters, seed)
    probes, given = embed(model, PROBES, prompt), model if model is encoder else None
    centroids = Centroids(_name(encoder), prompt, 0, mean, projection, centers, probes, model=given)
    return replace(centroids, margin=float(np.quantile(centroids.place(vectors)[1], 1 - clearing)))


def directions(groups: list[Floats], rewordings: Floats, count: int, topic_weight: float) -> Floats:
    """[width, count]: most variance within a document, for the least from topic and rewording."""
    deviations = np.concatenate([group - group.mean(0) for group in groups], dtype=float)
    within = deviations.T @ deviations / (len(deviations) - len(groups))
    between = np.cov([group.mean(0) for group in groups], rowvar=False, bias=True)
    noise = rewordings.T @ rewordings / (2 * max(len(rewordings), 1))
    ridge = RIDGE * np.trace(within) / len(within) * np.eye(len(within))
    best = linalg.eigh(within, noise + topic_weight * between + ridge)[1][:, ::-1][:, :count]
    return best / (deviations @ best).std(0).clip(min=1e-9)


def cluster(points: Floats, count: int, seed: int) -> Floats:
    """[count, dimensions], the directions of the k-means centers."""
    from sklearn.cluster import KMeans

    return normalized(KMeans(count, n_init=10, random_state=seed).fit(points).cluster_centers_)


def _sentences(document: str | Sequence[str]) -> list[str]:
    if isinstance(document, str):
        return [document[start:end] for start, end in split(document)]
    if not isinstance(document, list | tuple) or not all(isinstance(s, str) for s in document):
        raise TypeError("A document is a string or a list of sentences.")
    return list(document)


def _pair(pair: Sequence[str]) -> list[str]:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise TypeError("paraphrases takes pairs of sentences.")
    return _sentences(pair)


def _sample(documents: Iterable[list[str]], limit: int, seed: int) -> list[list[str]]:
    """Documents from the whole stream, with about `limit` sentences, in bounded memory."""
    rng = random.Random(seed)
    kept: list[tuple[float, list[str]]] = []
    size, share = 0, 1.0
    for document in filter(None, documents):
        if (ticket := rng.random()) < share:
            kept.append((ticket, document))
            size += len(kept[-1][1])
        while size > limit and len(kept) > 1:
            share *= 0.9
            kept = [item for item in kept if item[0] < share] or [min(kept)]
            size = sum(len(document) for _, document in kept)
    return [document for _, document in kept]


def _name(encoder: EncoderLike) -> str:
    if not isinstance(encoder, str | os.PathLike):
        encoder = getattr(getattr(encoder, "tokenizer", None), "name_or_path", "")
    return lasting_name(os.fspath(encoder))
