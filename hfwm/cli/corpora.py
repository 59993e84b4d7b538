"""What `hfwm detect` and `hfwm generate` share when they work through many rows."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from hfwm.cli.streams import report
from hfwm.corpus.formats import JsonLines, ResultFormat, format_of
from hfwm.corpus.output import BAD, StandardOutput, check_output, open_parts, work_folder
from hfwm.corpus.reading import Corpus
from hfwm.corpus.run import run
from hfwm.corpus.tasks import Task
from hfwm.corpus.workers import RunStoppedError

RESUMES = "The same command resumes the run."


def check_early(output: Path | None, inputs: list[Path], overwrite: bool) -> None:
    """Refuse a bad -o before anything slow is loaded."""
    if output:
        format_of(output)
        check_output(output, inputs, overwrite)


def work_through(
    task: Task,
    corpus: Corpus,
    output: Path | None,
    *,
    overwrite: bool,
    scheduler: str | None,
    n_workers: int | None = None,
    n_rows: int | None = None,
    printed_format: type[ResultFormat] = JsonLines,
) -> Counter[str]:
    """`run` a task, and write to `output` or else print in `printed_format`.

    Returns:
        How many rows had each outcome.
    """
    if scheduler is None:
        task.load()  # A wrong name shows at once, even if there turn out to be no rows.
    if output:
        corpus = replace(corpus, skipped=[*corpus.skipped, work_folder(output)])
    result_format = (format_of(output) if output else printed_format)(task.columns)
    opened = (
        open_parts(output, result_format, overwrite) if output else nullcontext(StandardOutput())
    )
    try:
        with opened as destination:
            return run(
                task,
                corpus,
                destination,
                result_format,
                report=report,
                n_workers=n_workers,
                scheduler=scheduler,
                n_rows=n_rows,
            )
    except RunStoppedError as error:
        advice = RESUMES if output else "With -o, a run resumes where it stopped."
        raise RunStoppedError(f"{error} {advice}") from None
    except KeyboardInterrupt:
        if output:
            report(f"interrupted. {RESUMES}")
        raise


def summarize_errors(tally: Counter[str], output: Path | None) -> str:
    """Write the end of a run's summary, which is empty if no row was bad."""
    if not tally[BAD]:
        return ""
    unwritten = f" {output} was not written." if output and tally[BAD] == tally.total() else ""
    return f" {tally[BAD]:,} more had an error.{unwritten}"
