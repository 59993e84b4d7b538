"""A verdict in words that can be passed on to outsiders. They hold no figure and no place."""

from hfwm.results.score import Doubt

WATERMARKED = (
    "This text carries the watermark: all or part of it very probably came from a model that uses "
    "it. That does not show who sent it, or that nobody changed it afterwards."
)
NOT_DETECTED = (
    "The watermark was not found, in a text where it would probably have shown. That does not "
    "mean that a person wrote it: it may come from another model, or have been rewritten."
)
# Each doubt in a few words, and in full.
DOUBTS: dict[Doubt, tuple[str, str]] = {
    "too_short": (
        "too short to tell",
        "This text is too short to tell whether it carries the watermark. A few more paragraphs "
        "from the same source could settle it.",
    ),
    "too_predictable": (
        "too predictable to tell",
        "This text is too predictable to tell whether it carries the watermark, which lies in free "
        "choices of wording. Repeats, code, tables and stock phrases leave few of those.",
    ),
    "mostly_skipped": (
        "mostly skipped",
        "Most of this text was skipped, as standard wording or as parts that are never marked, and "
        "the rest is too little to tell whether it carries the watermark.",
    ),
    "partly_unread": (
        "partly unread",
        "The watermark was not found, but an attachment or a scanned page of this file could not "
        "be read. Send that part as text, Word or a PDF with text.",
    ),
}
