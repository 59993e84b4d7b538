"""`hfwm generate`: a marked answer to each prompt."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from hfwm.cli import options
from hfwm.cli.streams import report
from hfwm.secrecy import holds_key
from hfwm.views.formats import printable


def generate(
    prompt: Annotated[
        str, Argument(help="The prompt, - to read it from standard input, or a file of prompts.")
    ],
    watermark: Annotated[Path, Option("--watermark", "-w", help="The watermark file.")],
    model: options.Model,
    max_new_tokens: options.MaxNewTokens = 256,
    temperature: options.Temperature = 0.7,
    top_k: options.TopK = 50,
    top_p: options.TopP = 0.9,
    seed: Annotated[int | None, Option(help="Makes the run repeatable.")] = None,
    payload: Annotated[
        int | None, Option(min=0, help="The number for the mark to carry, if it has payload_bits.")
    ] = None,
    best_of: Annotated[
        int | None, Option(min=1, metavar="N", help="Keep the best of N marked answers.")
    ] = None,
    reward: Annotated[str | None, Option(help="The reward model for --best-of.")] = None,
    text_column: Annotated[
        str | None,
        Option(help="A table's column. Default: prompt, or text.", rich_help_panel=options.CORPORA),
    ] = None,
    id_column: options.IdColumn = None,
    output: options.Output = None,
    overwrite: options.Overwrite = False,
    batch_size: Annotated[
        int, Option(min=1, help="Prompts answered at once.", rich_help_panel=options.CORPORA)
    ] = 16,
    scheduler: options.Scheduler = None,
) -> None:
    """Answer a prompt, or a file of them, with marked text. Only the answers are printed."""
    from hfwm.cli import corpora
    from hfwm.corpus.output import BAD
    from hfwm.corpus.reading import PROMPT_PARSERS, STDIN, file_type, prompt_corpus
    from hfwm.corpus.tasks import ANSWERED, GenerateTask
    from hfwm.files.reading import read_text
    from hfwm.secrecy import HOLDS_KEY

    if reward and not best_of:
        raise ValueError("--reward chooses among several answers. Say how many: --best-of.")
    path = Path(prompt)
    # Unlike Path's methods, those of os.path do not raise on a prompt too long for a name.
    is_file, exists = os.path.isfile(prompt), os.path.exists(prompt)  # noqa: PTH110, PTH113
    # Even a mistyped name is taken for a file, or the model would answer it.
    is_file_name = file_type(path) in PROMPT_PARSERS and len(prompt.split()) == 1
    has_corpus_option = any([output, text_column, id_column, scheduler])
    if is_corpus := is_file_name or has_corpus_option or (is_file and bool(path.suffix)):
        if path != STDIN and not exists:
            raise ValueError(f"There is no file of prompts named {prompt!r}.")
        corpora.check_early(output, [path, watermark], overwrite)
    else:
        prompt = read_text(sys.stdin.buffer).lstrip("\ufeff") if prompt == "-" else prompt
        if not prompt.strip():
            raise ValueError("The prompt is empty.")

    from hfwm.cli.watermarks import WatermarkFiles

    saved = WatermarkFiles([watermark])
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    task = GenerateTask(
        watermark_files=saved.texts,
        model=model,
        sampling=tuple(sampling.items()),
        max_new_tokens=max_new_tokens,
        payload=payload,
        best_of=best_of or 1,
        reward=reward,
        seed=seed,
        batch_size=batch_size,
    )
    if not is_corpus:
        if holds_key(prompt, saved.keys):
            raise ValueError(f"The prompt is refused: {HOLDS_KEY}")
        [text] = task.answer([prompt])
        sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode() + b"\n")
        return
    corpus = prompt_corpus(path, text_column, id_column, saved.keys)
    corpus.skipped = [watermark]
    # Counting costs nothing beside answering, but a pipe can be read only once.
    n_rows = sum(1 for _ in corpus) if is_file and path != STDIN else None
    tally = corpora.work_through(
        task, corpus, output, overwrite=overwrite, scheduler=scheduler, n_rows=n_rows
    )
    report(f"answered {tally[ANSWERED]:,}.{corpora.summarize_errors(tally, output)}")
    if tally[BAD]:
        raise Exit(2)
