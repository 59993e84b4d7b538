"""`hfwm generate`"""

import sys
from pathlib import Path
from typing import Annotated, Any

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
    from hfwm.models import open_model
    from hfwm.vocabulary import open_tokenizer

    if not temperature > 0:
        raise ValueError("--temperature must be above 0, because the mark steers a random draw.")
    prompt = read_text(STDIN).lstrip("\ufeff") if prompt == "-" else prompt
    if not prompt.strip():
        raise ValueError("The prompt is empty.")
    wm = hfwm.load(watermark)
    tokenizer = open_tokenizer(model)
    wm.for_marking(tokenizer)
    text = answer(
        open_model(model),
        tokenizer,
        prompt,
        seed,
        watermarking_config=wm,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
    )
    if sys.stdout.isatty():
        print(printable(text))
    else:
        sys.stdout.buffer.write(text.encode() + b"\n")


def answer(model: Any, tokenizer: Any, prompt: str, seed: int | None, **settings: Any) -> str:
    import torch

    if tokenizer.chat_template:
        turn = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            turn, add_generation_prompt=True, return_tensors="pt"
        )
    else:
        inputs = tokenizer(prompt, return_tensors="pt")
    start = 0 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    window = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    if window and start + settings["max_new_tokens"] > window:
        raise ValueError(
            f"The prompt's {start} tokens and --max-new-tokens do not fit the model's {window}."
        )
    torch.manual_seed(torch.seed() if seed is None else seed)
    ids = model.generate(
        **inputs.to(model.device), do_sample=True, num_beams=1, tokenizer=tokenizer, **settings
    )
    return tokenizer.decode(
        ids[0, start:], skip_special_tokens=True, clean_up_tokenization_spaces=False
    )
