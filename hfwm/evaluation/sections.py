"""A report's figures as tables in words, which the terminal and the HTML view share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from hfwm.evaluation.edits import DESCRIPTIONS
from hfwm.evaluation.estimates import Estimate
from hfwm.evaluation.figures import Arm, Conditions
from hfwm.views.chart import Chart, line_chart
from hfwm.views.formats import count


@dataclass(frozen=True)
class Section:
    """One table of a report.

    Attributes:
        lead: What the table measures, and which way is better.
        header: The columns, after the one that names the arm.
        meanings: What the columns mean.
    """

    title: str
    lead: str
    header: list[str]
    rows: list[list[str]]
    meanings: Mapping[str, str]
    chart: Chart | None = None


def summary(conditions: Conditions) -> str:
    """How the figures came about, and how to read them."""
    sampling = ", ".join(f"{name}={value}" for name, value in conditions["sampling"].items())
    sizes = f"{count(conditions['prompts'], 'prompt')} x {count(conditions['samples'], 'answer')}"
    return (
        f"{conditions['model']}: {sizes}, {sampling}. A text is flagged if its p-value, the chance "
        f"that unmarked text scores as high, is at most {conditions['fpr']:g}, with "
        f"{conditions['reader'] or 'no model'} reading. Brackets hold 95% intervals, and a dash "
        "stands where nothing was measured."
    )


def report_sections(
    conditions: Conditions, left_intact: Mapping[str, float], arms: Sequence[Arm]
) -> list[Section]:
    """The tables of a report. The first arm is the unmarked one."""
    return [
        _detected(arms[1:]),
        _after_edits(conditions, left_intact, arms[1:]),
        *_payloads(conditions, left_intact, [arm for arm in arms if arm.payload_recovered]),
        _false_positives(conditions, arms[1:]),
        _cost(conditions, arms),
    ]


def number(estimate: Estimate | None, digits: int, scale: int = 1, unit: str = "") -> str:
    """A figure with its interval."""
    if estimate is None:
        return "-"
    value = f"{scale * estimate.value:.{digits}f}{unit}"
    if estimate.low is None or estimate.high is None:
        return value
    return f"{value} ({scale * estimate.low:.{digits}f}-{scale * estimate.high:.{digits}f})"


def percent(estimate: Estimate | None, digits: int = 0) -> str:
    """A share with its interval. It has more digits where it would else round to none or to all."""
    if estimate and 0 < estimate.value < 1:
        while round(100 * estimate.value, digits) in (0, 100):
            digits += 1
    return number(estimate, digits, 100, "%")


def _detected(marked: Sequence[Arm]) -> Section:
    lengths = [count(length, "token") for length in marked[0].detected_by_length]
    rows = [
        [
            arm.name,
            *map(percent, [*arm.detected_by_length.values(), arm.detected]),
            number(arm.evidence, 1),
            _tokens_needed(arm),
        ]
        for arm in marked
    ]
    lines = {
        arm.name: [(n, 100 * share.value) for n, share in arm.detected_by_length.items() if share]
        for arm in marked
    }
    meanings = {
        "Tokens": "Answers cut to that length. A token is a word or part of one. Shorter answers "
        "are left out.",
        "Whole answers": "Every answer, however long.",
        "Mean -log10 p": "The strength of the evidence: 6 means a p-value of one in a million.",
        "Tokens for 95%": "The length from which 95% are flagged, read off between the lengths "
        "that were tried. Lower is better.",
    }
    return Section(
        "Detected",
        "The share of marked answers that the detector flags. Higher is better.",
        [*lengths, "Whole answers", "Mean -log10 p", "Tokens for 95%"],
        rows,
        meanings,
        line_chart(lines, x_label="Tokens", y_label="Detected, %", y_reach=100),
    )


def _tokens_needed(arm: Arm) -> str:
    if not (tried := [length for length, share in arm.detected_by_length.items() if share]):
        return "-"
    if arm.tokens_needed is None:
        return f"over {max(tried)}"
    return f"{arm.tokens_needed}" + " or fewer" * (arm.tokens_needed == min(tried))


def _after_edits(
    conditions: Conditions, left_intact: Mapping[str, float], marked: Sequence[Arm]
) -> Section:
    lead = "The share that is still flagged after each edit. Higher is better."
    lead += "" if conditions["human_texts"] else " Dilution needs human texts."
    lead += "" if conditions["rewriter"] else " Rewording needs a rewriter."
    rows = [[arm.name, *(percent(arm.detected_after[e]) for e in left_intact)] for arm in marked]
    descriptions = DESCRIPTIONS | {
        kind: f"{count(n, 'answer')} rewritten elsewhere."
        for kind, n in conditions["rewrites"].items()
    }
    meanings = {
        edit: f"{descriptions.get(edit, 'Your edit.')} It leaves {share:.0%} of three-word runs."
        for edit, share in left_intact.items()
    }
    return Section("Detected after edits", lead, list(left_intact), rows, meanings)


def _payloads(conditions: Conditions, edits: Iterable[str], tagged: Sequence[Arm]) -> list[Section]:
    if not tagged:
        return []
    recovered = [
        [arm.name, *map(percent, [arm.payload_recovered, *arm.payload_recovered_after.values()])]
        for arm in tagged
    ]
    wrong = [
        [arm.name, *map(percent, [arm.payload_wrong, *arm.payload_wrong_after.values()])]
        for arm in tagged
    ]
    recovered_lead = (
        "Each answer carries a random number, its payload. This is the share for which the "
        "detector reports that very number, before and after each edit. Higher is better."
    )
    wrong_lead = (
        "The share for which it reports another number, before and after each edit. Lower is "
        f"better. Over random keys the rate is {conditions['fpr']:g} at most."
    )
    return [
        Section("Payload recovered", recovered_lead, ["Unedited", *edits], recovered, {}),
        Section("Payload wrong", wrong_lead, ["Unedited", *edits], wrong, {}),
    ]


def _false_positives(conditions: Conditions, marked: Sequence[Arm]) -> Section:
    lead = (
        "The share of texts without the mark that each watermark's key flags all the same. Lower "
        f"is better. Over random keys the rate is {conditions['fpr']:g} at most."
    )
    rows = [
        [arm.name, percent(arm.false_positives_unmarked), percent(arm.false_positives_human, 2)]
        for arm in marked
    ]
    meanings = {
        "Unmarked answers": "The model's answers to the same prompts, with no watermark.",
        count(conditions["human_texts"], "human text"): "Those that you gave.",
    }
    return Section("False positives", lead, list(meanings), rows, meanings)


def _cost(conditions: Conditions, arms: Sequence[Arm]) -> Section:
    rows = [
        [
            arm.name,
            number(arm.perplexity, 2),
            number(arm.diversity, 2),
            percent(arm.loop_rate),
            number(arm.tokens, 0),
            f"{arm.tokens_per_second:,.0f}",
        ]
        for arm in arms
    ]
    meanings = {
        "Perplexity": f"How much the answers surprise {conditions['judge']}. Lower is more fluent, "
        "but repetitive text is low too.",
        "Diversity": "How much two answers to one prompt differ, from 0 for copies to 1. Higher is "
        "better.",
        "Loops": "The share of answers that end by repeating themselves. Lower is better.",
        "Tokens": "An answer's mean length. Neither way is better.",
        "Tokens/s": "The speed of generating. Higher is better.",
    }
    # The unmarked arm has no evidence to plot, so its perplexity is a band. An arm without points
    # stays in the chart, so that the others keep their colours.
    lines = {
        arm.name: [(x, arm.evidence.value) for x in _interval(arm.perplexity) if arm.evidence]
        for arm in arms[1:]
    }
    unmarked = _interval(arms[0].perplexity)
    chart = line_chart(
        lines,
        x_label="Perplexity. Shaded: that of unmarked answers",
        y_label="Mean −log₁₀ p. Higher up, and not right of the shading, is better.",
        bands=[(unmarked[0], unmarked[-1])] if unmarked else [],
    )
    lead = "What marking does to the answers. A mark costs nothing where it matches the first row."
    return Section("Cost", lead, list(meanings), rows, meanings, chart)


def _interval(estimate: Estimate | None) -> list[float]:
    figures = (estimate.low, estimate.value, estimate.high) if estimate else ()
    return [figure for figure in figures if figure is not None]
