"""`hfwm generate`"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import hfwm
from hfwm.cli import corpora, sampling
from hfwm.cli.streams import say
from hfwm.corpus.formats import JsonLines
from hfwm.corpus.generate_job import Generate
from hfwm.corpus.output import BAD
from hfwm.corpus.prompts import PROMPT_FILES, prompt_corpus
from hfwm.corpus.reading import STDIN, kind
from hfwm.corpus.rows import read_text
from hfwm.results.terminal import printable


def generate(
    prompt: Annotated[
        str, Argument(help="The prompt, - to read it from standard input, or a file of prompts.")
    ],
    watermark: Annotated[Path, Option("--watermark", "-w", help="The watermark file.")],
    model: sampling.Model,
    max_new_tokens: sampling.MaxNewTokens = 256,
    temperature: sampling.Temperature = 0.7,
    top_k: sampling.TopK = 50,
    top_p: sampling.TopP = 0.9,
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
    if reward and not best_of:
        raise ValueError("--reward chooses among several answers. Say how many: --best-of.")
    path = Path(prompt)
    if many := _names_a_file(prompt) or bool(output or text_column or id_column or scheduler):
        if path != STDIN and not (prompt and os.path.exists(path)):  # noqa: PTH110
            raise ValueError(f"There is no file of prompts named {prompt!r}.")
        corpora.check_first([path, watermark], output, overwrite, scheduler)
    else:
        prompt = read_text(sys.stdin.buffer).lstrip("\ufeff") if prompt == "-" else prompt
        if not prompt.strip():
            raise ValueError("The prompt is empty.")

    from hfwm.schemes.watermark import reveal_as_json

    wm = hfwm.load(watermark)
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    job = Generate(
        secrets=(reveal_as_json(wm, wm.pin),),
        model=model,
        sampling=(*settings.items(), ("max_new_tokens", max_new_tokens)),
        best_of=best_of or 1,
        reward=reward,
        seed=seed,
        batch_size=batch_size,
    )
    if not many:
        [text] = job.answers([prompt])
        sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode() + b"\n")
        return
    corpus = prompt_corpus(path, text_column, id_column)
    corpus.skipped = [watermark]
    # Counting costs nothing beside answering, but a pipe can be read only once.
    n_rows = sum(1 for _ in corpus) if path != STDIN and path.is_file() else None
    tally = corpora.work_through(job, corpus, output or JsonLines, scheduler, 1, n_rows)
    say(f"answered {tally['answered']:,}.{corpora.bad_rows(tally, output)}")
    if tally[BAD]:
        raise Exit(2)


def _names_a_file(prompt: str) -> bool:
    """Even a mistyped one, or the model would answer the name."""
    path = Path(prompt)
    if kind(path) in PROMPT_FILES and len(prompt.split()) == 1:
        return True
    return bool(path.suffix) and os.path.isfile(path)  # noqa: PTH113 (any length is fine)
