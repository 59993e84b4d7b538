"""`hfwm detect`"""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

import hfwm
from hfwm.cli import corpora, verdicts
from hfwm.cli.streams import console, say
from hfwm.corpus.columns import Columns
from hfwm.corpus.detect_job import Detect
from hfwm.corpus.formats import JsonLines
from hfwm.corpus.output import BAD
from hfwm.corpus.reading import STDIN, TABLES, Corpus
from hfwm.corpus.tables import json_lines


def detect(
    watermarks: Annotated[
        list[Path], Option("--watermark", "-w", help="A watermark file. Repeat it to try several.")
    ],
    files: Annotated[
        list[Path] | None,
        Argument(help="Text files, folders, JSON Lines, CSV or Parquet. Default: stdin."),
    ] = None,
    tokenizer: Annotated[
        str | None, Option(help="The writer's tokenizer, if the watermark file names none.")
    ] = None,
    model: Annotated[
        str | None, Option(help="Read with this model, which needs far fewer tokens.")
    ] = None,
    locate: Annotated[bool, Option("--locate", help="Find marked passages.")] = False,
    method: Annotated[Literal["posterior", "cover"], Option(help="How to locate.")] = "posterior",
    test: Annotated[
        Literal["plain", "entropy", "replay"] | None, Option(help="Default: the strongest.")
    ] = None,
    fpr: Annotated[float, Option(help="The false-positive rate to accept.")] = 1e-3,
    as_json: Annotated[bool, Option("--json", help="One JSON line for each document.")] = False,
    show: Annotated[bool, Option("--show", help="Print the text, shaded by evidence.")] = False,
    text_column: Annotated[
        str | None, Option(help="A table's column. Default: text.", rich_help_panel=corpora.PANEL)
    ] = None,
    id_column: corpora.IdColumn = None,
    output: corpora.Output = None,
    overwrite: corpora.Overwrite = False,
    workers: Annotated[
        int | None,
        Option(min=1, help="Processes. Default: one a core.", rich_help_panel=corpora.PANEL),
    ] = None,
    scheduler: corpora.Scheduler = None,
) -> None:
    """Check texts for a watermark. Exits with 0 whatever the verdict, and with 2 on an error."""
    if not files and sys.stdin.isatty():
        raise ValueError("Name the files to check, or pipe text in.")
    if method != "posterior" and not locate:
        raise ValueError("--method says how to locate. Add --locate.")
    if show and output:
        raise ValueError("--show prints to the terminal, so it cannot go with -o.")
    files = files or [STDIN]
    corpora.check_first([*files, *watermarks], output, overwrite, scheduler)
    corpus = Corpus(files, Columns(((text_column or "text",),), id_column), skipped=watermarks)
    if text_column or id_column:
        corpus.readers = {**TABLES, "-": json_lines}
    elif not (output or scheduler):
        corpus.on_whole_table = _warn_of_whole_table

    from hfwm.schemes.watermark import reveal_as_json

    marks = [hfwm.load(path) for path in watermarks]
    by_token = [wm for wm in marks if isinstance(wm, hfwm.TokenScheme)]
    if not (tokenizer or model or all(wm.pin and wm.pin.name for wm in by_token)):
        raise ValueError("The watermark file names no tokenizer. Pass the writer's: --tokenizer.")
    settings: dict[str, Any] = {
        "secrets": tuple(reveal_as_json(wm, wm.pin) for wm in marks),
        "runs_a_model": bool(model and test != "plain") or len(by_token) < len(marks),
        "names": tuple(map(str, watermarks)),
        "tokenizer": tokenizer,
        "model": model,
        "test": test,
        "fpr": fpr,
        "localizer": method if locate else None,
    }
    if output or as_json:
        job, target = Detect(**settings), output or JsonLines
    else:
        job = verdicts.Describe(**settings, show=show, colours=console().color_system)
        target = verdicts.Lines
    tally = corpora.work_through(job, corpus, target, scheduler, workers)
    if output or tally.total() != 1:
        say(verdicts.summary(tally, fpr) + corpora.bad_rows(tally, output))
    if tally[BAD]:
        raise Exit(2)


def _warn_of_whole_table(reason: str) -> None:
    say(f"warning: {reason} It is checked as one document. For its rows, pass --text-column.")
