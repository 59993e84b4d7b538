"""The report's edits, on the texts of the Edit stage."""

from pydoc_data.topics import topics
from weakref import WeakKeyDictionary

from hfwm.errors import require
from hfwm.evaluation.edits import REWORDED, Edit, standard_edits
from hfwm.microscope.runs import RANDOM_GENERATOR, Answer
from hfwm.microscope.sides import Side
from hfwm.results.detection import Detection

MAX_TEXT, MAX_REWORDED = 100_000, 5_000
TOO_LONG = f"The editor takes {MAX_TEXT:,} characters. For more, use hfwm detect."
# Text that people wrote, and that every machine with Python has: pages of its manual.
HUMAN_TEXTS = [" ".join(topics[name].split()) for name in ("objects", "execmodel", "exceptions")]

_SURVIVAL: WeakKeyDictionary[Answer, dict[str, Detection]] = WeakKeyDictionary()


def apply_edit(name: str, texts: list[str], baseline: Answer) -> list[str]:
    """Edit each text as `survival` edits an answer. The page's model does the rewording."""
    edit = _edits(baseline)[name]
    require(all(len(text) <= MAX_TEXT for text in texts), TOO_LONG)
    if name != REWORDED:
        return [edit([text])[0] for text in texts]
    require(
        all(len(text) <= MAX_REWORDED for text in texts),
        f"The model rewords {MAX_REWORDED:,} characters at most.",
    )
    require(RANDOM_GENERATOR.acquire(timeout=1), "The model is busy. Try again when the run ends.")
    try:
        return edit(texts)
    finally:
        RANDOM_GENERATOR.release()


def survival(side: Side) -> dict[str, Detection]:
    """The verdict on the marked answer as it is, and after each edit that needs no model."""
    if side.marked not in _SURVIVAL:
        text, edits = side.marked.trace.text, _edits(side.baseline)
        texts = {name: edit([text])[0] for name, edit in edits.items() if name != REWORDED}
        results = {name: side.checker.check(t) for name, t in ({"Unedited": text} | texts).items()}
        _SURVIVAL[side.marked] = results
    return _SURVIVAL[side.marked]


def _edits(baseline: Answer) -> dict[str, Edit]:
    # The model may have answered with nothing, so the human texts supply words too.
    words = [baseline.trace.text] if baseline.trace.text.strip() else HUMAN_TEXTS
    return standard_edits(words, HUMAN_TEXTS, (baseline.model, baseline.tokenizer))
