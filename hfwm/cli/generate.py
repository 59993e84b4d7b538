"""`hfwm generate`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hfwm
from hfwm.cli.streams import STDIN, read_text
from hfwm.results.terminal import printable


def generate(
    prompt: Annotated[str, Argument(help="The prompt, or - to read it from standard input.")],
    watermark: Annotated[Path, Option("--watermark", "-w", help="The watermark file.")],
    model: Annotated[str, Option(help="A model's name on the Hub, or its folder.")],
    max_new_tokens: Annotated[int, Option(min=1)] = 256,
    temperature: float = 0.7,
    top_k: Annotated[int, Option(min=0, help="0 turns it off.")] = 50,
    top_p: Annotated[float, Option(min=0, max=1)] = 0.9,
    seed: Annotated[int | None, Option(help="Makes the run repeatable.")] = None,
) -> None:
    """Answer a prompt with marked text. Only the answer is printed."""
    import torch

    from hfwm.models import open_model
    from hfwm.strategies.answers import answers
    from hfwm.vocabulary import open_tokenizer

    if not temperature > 0:
        raise ValueError("--temperature must be above 0, because the mark steers a random draw.")
    prompt = read_text(STDIN).lstrip("\ufeff") if prompt == "-" else prompt
    if not prompt.strip():
        raise ValueError("The prompt is empty.")
    wm = hfwm.load(watermark)
    tokenizer = open_tokenizer(model)
    wm.for_marking(tokenizer)
    writer = open_model(model)
    torch.manual_seed(torch.seed() if seed is None else seed)
    [text] = answers(
        writer,
        tokenizer,
        [prompt],
        wm,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
    )
    if sys.stdout.isatty():
        print(printable(text))
    else:
        sys.stdout.buffer.write(text.encode() + b"\n")
