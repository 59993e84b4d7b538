"""`hfwm detect`: a verdict for each file or row."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from hfwm.cli import options
from hfwm.cli.streams import console, report


def detect(
    watermarks: Annotated[
        list[Path], Option("--watermark", "-w", help="A watermark file. Repeat it to try several.")
    ],
    files: Annotated[
        list[Path] | None,
        Argument(help="Text, HTML, Word, PDF, email, JSON, tables or folders. Default: stdin."),
    ] = None,
    tokenizer: Annotated[
        str | None, Option(help="The generating model's, if the watermark file names none.")
    ] = None,
    model: Annotated[
        str | None, Option(help="Read with this model, which needs far fewer tokens.")
    ] = None,
    prompt: Annotated[
        str | None,
        Option(help="What the text answers. It is not scored, and --model reads it first."),
    ] = None,
    boilerplate: Annotated[
        list[Path] | None,
        Option(help="Unmarked texts, such as form letters, whose wording is not scored."),
    ] = None,
    locate: Annotated[bool, Option(help="Look for marked passages too.")] = True,
    method: Annotated[Literal["posterior", "cover"], Option(help="How to locate.")] = "posterior",
    test: Annotated[
        Literal["plain", "fitted", "entropy", "replay"] | None,
        Option(help="Default: the strongest."),
    ] = None,
    fpr: Annotated[float, Option(help="The false-positive rate to accept.")] = 1e-3,
    as_json: Annotated[bool, Option("--json", help="One JSON line for each document.")] = False,
    sign: Annotated[bool, Option("--sign", help="Print a signed result for each file.")] = False,
    signing_key: options.SigningKey = None,
    show: Annotated[bool, Option("--show", help="Print the text, shaded by evidence.")] = False,
    text_column: Annotated[
        str | None, Option(help="A table's column. Default: text.", rich_help_panel=options.CORPORA)
    ] = None,
    id_column: options.IdColumn = None,
    independent: Annotated[
        bool,
        Option(
            "--independent",
            help="Print each row at once, and count wording that rows share.",
            rich_help_panel=options.CORPORA,
        ),
    ] = False,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    workers: Annotated[
        int | None,
        Option(min=1, help="Processes. Default: one a core.", rich_help_panel=options.CORPORA),
    ] = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Check texts for a watermark. Exits with 0 whatever the verdict, and with 2 on an error."""
    from hfwm.cli import corpora, verdicts
    from hfwm.corpus.formats import JsonLines
    from hfwm.corpus.output import BAD
    from hfwm.corpus.reading import STDIN, TABLE_PARSERS, Corpus
    from hfwm.corpus.rows import Columns
    from hfwm.corpus.second_pass import WITHDRAWN
    from hfwm.corpus.tables import parse_json_lines
    from hfwm.corpus.tasks import DetectTask

    if not files and sys.stdin.isatty():
        raise ValueError("Name the files to check, or pipe text in.")
    if method != "posterior" and not locate:
        raise ValueError("--method says how to locate. Leave out --no-locate.")
    if show and output:
        raise ValueError("--show prints to the terminal, so it cannot go with -o.")
    files = files or [STDIN]
    if sign or signing_key:
        from hfwm.cli import signed

        others = prompt, test, show, text_column, id_column, output, scheduler
        signed.check_options(sign, any(others) or not locate or method != "posterior")
        desk = signed.open_desk(watermarks, signing_key, tokenizer, model, fpr, boilerplate)
        raise Exit(signed.print_signed(desk, files))
    corpora.check_early(output, [*files, *watermarks, *(boilerplate or ())], overwrite)

    from hfwm.cli.watermarks import WatermarkFiles

    saved = WatermarkFiles(watermarks)
    if saved.need_tokenizer and not (tokenizer or model):
        raise ValueError(
            "The watermark file names no tokenizer. Pass the generating model's: --tokenizer."
        )
    columns = Columns(((text_column or "text",),), id_column)
    corpus = Corpus(files, columns, skipped=watermarks, keys=saved.keys)
    if text_column or id_column:
        corpus.parsers = {**TABLE_PARSERS, "-": parse_json_lines}
    elif not (output or scheduler):
        corpus.on_missing_column = _warn_of_missing_column
    templates = Corpus(boilerplate or [], Columns(((*columns.texts[0], "text"),)), keys=saved.keys)
    task = DetectTask(
        watermark_files=saved.texts,
        watermark_names=tuple(map(str, watermarks)),
        runs_a_model=bool(model and test not in ("plain", "fitted")) or saved.need_encoder,
        tokenizer=tokenizer,
        model=model,
        test=test,
        fpr=fpr,
        locate_method=method if locate else None,
        prompt=prompt,
        boilerplate=tuple(str(row.texts[0]) for row in templates.good_rows()),
        has_second_pass=not independent,
    )
    if not (output or as_json):
        task = verdicts.VerdictTask(**vars(task), show=show, color_system=console().color_system)
    tally = corpora.work_through(
        task,
        corpus,
        output,
        overwrite=overwrite,
        scheduler=scheduler,
        n_workers=workers,
        printed_format=JsonLines if as_json else verdicts.VerdictLines,
    )
    n_withdrawn = tally.pop(WITHDRAWN, 0)
    if output or tally.total() != 1:
        report(
            verdicts.summarize(tally, fpr, n_withdrawn) + corpora.summarize_errors(tally, output)
        )
    if tally[BAD]:
        raise Exit(2)


def _warn_of_missing_column(reason: str) -> None:
    report(f"warning: {reason} It is checked as one document. For its rows, pass --text-column.")
