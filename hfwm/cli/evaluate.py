"""`hfwm evaluate`: a report that compares watermarks."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hfwm
from hfwm.cli import options
from hfwm.secrecy import mentions_key

USUAL_SCHEMES = ["suffix-cascade", "textseal", "synthid", "kirchenbauer"]


def evaluate(
    prompts: Annotated[
        Path, Argument(help="A text file with a prompt on each line, or a table of prompts.")
    ],
    model: options.Model,
    watermarks: Annotated[
        list[Path] | None, Option("--watermark", "-w", help="A watermark file. Repeatable.")
    ] = None,
    schemes: Annotated[
        list[str] | None,
        Option(
            "--scheme",
            help='A scheme to try under a throwaway key, such as "kirchenbauer delta=1". '
            f"Repeatable. Without this or -w: {', '.join(USUAL_SCHEMES)}.",
        ),
    ] = None,
    outputs: Annotated[
        list[Path] | None,
        Option(
            "--output",
            "-o",
            help="The report (.json, .html) or answers (.jsonl). Repeatable.",
        ),
    ] = None,
    human: Annotated[
        list[Path] | None, Option(help="A file, folder or table of human texts. Repeatable.")
    ] = None,
    prompt_column: Annotated[str | None, Option(help="Default: prompt, or text.")] = None,
    text_column: str = "text",
    limit: Annotated[int | None, Option(min=1, help="Use only the first prompts.")] = None,
    samples: Annotated[int, Option(min=1, help="Answers to each prompt.")] = 2,
    max_new_tokens: options.MaxNewTokens = 200,
    temperature: options.Temperature = 0.7,
    top_k: options.TopK = 50,
    top_p: options.TopP = 0.9,
    fpr: float = 1e-3,
    reader: Annotated[str | None, Option(help="A model for the detector to read with.")] = None,
    judge: Annotated[str | None, Option(help="A model to measure perplexity with.")] = None,
    rewriter: Annotated[str | None, Option(help="A model to reword the answers with.")] = None,
    rewrites: Annotated[
        Path | None, Option(help="The answers of an earlier -o FILE.jsonl, with rewrites added.")
    ] = None,
    batch_size: Annotated[int, Option(min=1)] = 16,
    seed: int = 0,
    progress: bool = True,
) -> None:
    """Compare watermarks on a model: detection, false positives, quality, speed and edits."""
    from hfwm.cli.watermarks import WatermarkFiles, new_watermark
    from hfwm.corpus.reading import read_prompts, read_texts
    from hfwm.evaluation.report import check_destination

    destinations = [check_destination(path) for path in outputs or ()]
    saved = WatermarkFiles(watermarks or ())
    if mentions_key(str(seed), saved.keys):
        raise ValueError("--seed is saved in the report, so it must not be a watermark's key.")
    compared = list(saved.watermarks)
    for scheme in schemes or ([] if compared else USUAL_SCHEMES):
        name, *settings = shlex.split(scheme) or [""]
        compared.append(new_watermark(name, settings))
    report = hfwm.evaluate(
        model,
        model,
        compared,
        read_prompts(prompts, prompt_column, limit, saved.keys),
        human_texts=list(read_texts(human or (), text_column)),
        samples=samples,
        max_new_tokens=max_new_tokens,
        fpr=fpr,
        reader=reader,
        judge=judge,
        rewriter=rewriter,
        rewrites=rewrites,
        batch_size=batch_size,
        seed=seed,
        progress=progress,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
    )
    try:
        for path in destinations:
            report.save(path)
    finally:
        print(report)
