"""What `hfwm detect` and `hfwm generate` share when they work through many rows."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from hfwm.cli.streams import say
from hfwm.corpus.cluster import on_cluster, private_address
from hfwm.corpus.formats import JsonLines, format_of
from hfwm.corpus.job import Job
from hfwm.corpus.output import BAD, check_output, work_folder
from hfwm.corpus.reading import Corpus
from hfwm.corpus.run import run
from hfwm.corpus.workers import on_this_machine

PANEL = "Corpora"
IdColumn = Annotated[
    str | None,
    Option(help="The column that names each row. Default: id, if any.", rich_help_panel=PANEL),
]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        help="A .jsonl, .csv or .parquet file. The same command resumes an interrupted run.",
        rich_help_panel=PANEL,
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the output if it exists.", rich_help_panel=PANEL)
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="A Dask cluster: tls://, or loopback.", rich_help_panel=PANEL),
]


def check_first(
    inputs: list[Path], output: Path | None, overwrite: bool, scheduler: str | None
) -> None:
    """What can be refused before anything slow is loaded."""
    if output:
        format_of(output)
        check_output(output, inputs, overwrite)
    if scheduler is not None:
        private_address(scheduler)


def work_through(
    job: Job,
    corpus: Corpus,
    output: Path | type[JsonLines],
    scheduler: str | None,
    workers: int | None,
    n_rows: int | None = None,
) -> Counter[str]:
    spread: Any
    if scheduler:
        spread = partial(on_cluster, address=scheduler)
    else:
        job.opened()
        # A model has every core or the GPU to itself, and neither survives a fork.
        workers = workers or (1 if job.runs_a_model else None)
        spread = partial(on_this_machine, workers=workers, may_fork=not job.runs_a_model)
    if not isinstance(output, Path):
        return run(job, corpus, output, spread, say, n_rows)
    corpus.skipped = [*corpus.skipped, work_folder(output)]
    try:
        return run(job, corpus, output, spread, say, n_rows)
    except KeyboardInterrupt:
        say("interrupted. The same command resumes.")
        raise


def bad_rows(tally: Counter[str], output: Path | None) -> str:
    """The end of a summary."""
    if not tally[BAD]:
        return ""
    unwritten = f" {output} was not written." if output and tally[BAD] == tally.total() else ""
    return f" {tally[BAD]:,} more had an error.{unwritten}"
