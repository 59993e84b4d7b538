"""Says of each candidate sentence whether it carries the mark, and if not, why."""

from hfwm.results.sentence_trace import Candidate
from hfwm.schemes.ksemstamp import KSemStamp
from hfwm.semantic.sentences import wording
from hfwm.strategies.drafts import Draft

# From the least fault to the worst.
FAULTS = ("used", "margin", "cluster", "end", "repeat", "boundary")


class Judge:
    """Follows one answer."""

    def __init__(self, sem: KSemStamp) -> None:
        self.sem = sem
        self.previous: int | None = None
        self.steps_made: set[tuple[int | None, int | None]] = set()
        self.sentences: set[str] = set()

    @property
    def valid_clusters(self) -> tuple[int, ...]:
        if self.previous is None:
            return ()
        return tuple(self.sem.valid[self.previous].nonzero()[0].tolist())

    def judge(self, drafts: list[Draft]) -> list[Candidate]:
        clusters, margins = self.sem.clusters([d.sentence for d in drafts if d.sentence])
        places = zip(clusters.tolist(), margins.tolist(), strict=True)
        candidates = []
        for draft in drafts:
            cluster, margin = next(places) if draft.sentence else (None, None)
            reason = self._reason(draft, cluster, margin)
            outcome = "rejected" if reason in FAULTS else "accepted"
            candidates.append(Candidate(draft.text, outcome, reason, cluster, margin))  # type: ignore[arg-type]
        return candidates

    def best(self, candidates: list[Candidate]) -> int:
        """The accepted one, or else the first with the least fault, or with the widest margin."""

        def rank(candidate: Candidate) -> tuple[int, float]:
            if candidate.outcome == "accepted":
                return -1, 0
            is_narrow = candidate.reason == "margin"
            return FAULTS.index(candidate.reason), -(candidate.margin or 0) * is_narrow

        return min(range(len(candidates)), key=lambda index: rank(candidates[index]))

    def take(self, draft: Draft, candidate: Candidate) -> None:
        self.steps_made.add((self.previous, candidate.cluster))
        self.sentences.add(wording(draft.sentence or ""))
        self.previous = candidate.cluster

    def _reason(self, draft: Draft, cluster: int | None, margin: float | None) -> str:
        if draft.sentence is None:
            return "end"
        if draft.moves_boundary:
            return "boundary"
        if self.previous is None:
            return "first"
        # A loop of copied sentences, once valid, would stay so, and small models love to copy.
        if wording(draft.sentence) in self.sentences:
            return "repeat"
        if cluster not in self.valid_clusters:
            return "cluster"
        if (margin or 0) < (self.sem.margin or 0):
            return "margin"
        is_new = (self.previous, cluster) not in self.steps_made
        has_new = any((self.previous, c) not in self.steps_made for c in self.valid_clusters)
        return "valid" if is_new or not has_new else "used"
