"""`hfwm generate`"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import hfwm
from hfwm.cli import corpora
from hfwm.cli.streams import say
from hfwm.corpus.columns import Columns
from hfwm.corpus.formats import JsonLines
from hfwm.corpus.generate_job import Generate
from hfwm.corpus.output import BAD
from hfwm.corpus.reading import STDIN, TABLES, Corpus, kind
from hfwm.corpus.rows import read_text
from hfwm.corpus.tables import json_lines, plain_lines
from hfwm.results.terminal import printable

READERS = {**TABLES, ".txt": plain_lines}


def generate(
    prompt: Annotated[
        str, Argument(help="The prompt, - to read it from standard input, or a file of prompts.")
    ],
    watermark: Annotated[Path, Option("--watermark", "-w", help="The watermark file.")],
    model: Annotated[str, Option(help="A model's name on the Hub, or its folder.")],
    max_new_tokens: Annotated[int, Option(min=1)] = 256,
    temperature: float = 0.7,
    top_k: Annotated[int, Option(min=0, help="0 turns it off.")] = 50,
    top_p: Annotated[float, Option(min=0, max=1)] = 0.9,
    seed: Annotated[int | None, Option(help="Makes the run repeatable.")] = None,
    best_of: Annotated[
        int | None, Option(min=1, metavar="N", help="Keep the best of N marked answers.")
    ] = None,
    reward: Annotated[str | None, Option(help="The reward model for --best-of.")] = None,
    text_column: Annotated[
        str | None,
        Option(help="A table's column. Default: prompt, or text.", rich_help_panel=corpora.PANEL),
    ] = None,
    id_column: corpora.IdColumn = None,
    output: corpora.Output = None,
    overwrite: corpora.Overwrite = False,
    batch_size: Annotated[
        int, Option(min=1, help="Prompts answered at once.", rich_help_panel=corpora.PANEL)
    ] = 16,
    scheduler: corpora.Scheduler = None,
) -> None:
    """Answer a prompt, or a file of them, with marked text. Only the answers are printed."""
    if not temperature > 0:
        raise ValueError("--temperature must be above 0, because the mark steers a random draw.")
    if reward and not best_of:
        raise ValueError("--reward chooses among several answers. Say how many: --best-of.")
    path = Path(prompt)
    is_file = kind(path) in READERS and os.path.isfile(path)  # noqa: PTH113 (any length is fine)
    if many := is_file or bool(output or text_column or id_column or scheduler):
        if path != STDIN and not (prompt and os.path.exists(path)):  # noqa: PTH110
            raise ValueError(f"There is no file of prompts named {prompt!r}.")
        corpora.check_first([path, watermark], output, overwrite, scheduler)
    else:
        prompt = read_text(sys.stdin.buffer).lstrip("\ufeff") if prompt == "-" else prompt
        if not prompt.strip():
            raise ValueError("The prompt is empty.")

    from hfwm.schemes.watermark import reveal_as_json

    wm = hfwm.load(watermark)
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    job = Generate(
        secrets=(reveal_as_json(wm, wm.pin),),
        model=model,
        sampling=(*sampling.items(), ("max_new_tokens", max_new_tokens)),
        best_of=best_of or 1,
        reward=reward,
        seed=seed,
        batch_size=batch_size,
    )
    if not many:
        [text] = job.answers([prompt])
        sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode() + b"\n")
        return
    columns = Columns(((text_column,) if text_column else ("prompt", "text"),), id_column, True)
    readers = {**READERS, "-": json_lines if text_column or id_column else plain_lines}
    corpus = Corpus([path], columns, readers, skipped=[watermark])
    # Counting costs nothing beside answering, but a pipe can be read only once.
    n_rows = sum(1 for _ in corpus) if path != STDIN and path.is_file() else None
    tally = corpora.work_through(job, corpus, output or JsonLines, scheduler, 1, n_rows)
    say(f"answered {tally['answered']:,}.{corpora.bad_rows(tally, output)}")
    if tally[BAD]:
        raise Exit(2)
