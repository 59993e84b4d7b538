"""The record of how one answer was marked."""

from dataclasses import asdict, dataclass

from hfwm.results.detection import UnitName
from hfwm.secrecy import Json


@dataclass(frozen=True, slots=True)
class Receipt:
    """How one answer was marked, for a provider's log. It holds no text and nothing secret.

    `apply(..., on_answer=...)` gives one for each answer, and so does the logger "hfwm" at INFO.

    Args:
        scheme: The scheme's name, or None if the answer was left unmarked.
        key_fingerprint: Names the key.
        payload: The number that the mark carries, if it carries one.
        unit: What the two counts are of: "token" or "sentence".
        n_marked: How many of the answer's units the watermark had a part in.
        n_skipped: How many were sampled plainly, such as the first few, and repeats.
        detectable: Whether the plain test flags the answer as it was generated, at the default
            `fpr` of 0.001. The detector's default test is usually stronger, and edits weaken any.
        request_id: The id of the request, under continuous batching or `hfwm serve`.

    Example:
        >>> receipts = []
        >>> with hfwm.TextSeal(hfwm.new_key()).apply(pipe, on_answer=receipts.append):
        ...     replies = pipe("Once upon a time", max_new_tokens=100)
        >>> [(r.scheme, r.n_marked + r.n_skipped, r.detectable) for r in receipts]
        [('textseal', 100, True)]
    """

    scheme: str | None = None
    key_fingerprint: str | None = None
    payload: int | None = None
    unit: UnitName = "token"
    n_marked: int = 0
    n_skipped: int = 0
    detectable: bool = False
    request_id: str | None = None

    def to_dict(self) -> dict[str, Json]:
        """Return the fields, ready for JSON."""
        return asdict(self)
