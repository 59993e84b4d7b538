"""`hfwm demo`: one prompt, answered without and with a watermark."""

from typing import Annotated

from rich.panel import Panel
from typer import Argument, Option

import hfwm
from hfwm.cli import options
from hfwm.cli.streams import console
from hfwm.views.formats import printable

PROMPT = "Write a short story about a lighthouse keeper who finds a message in a bottle."
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def demo(
    prompt: Annotated[str, Argument(show_default=False)] = PROMPT,
    model: options.Model = MODEL,
    max_new_tokens: options.MaxNewTokens = 200,
    seed: Annotated[int | None, Option(help="Fixes the samples. The key is always new.")] = None,
) -> None:
    """Answer a prompt without and with a watermark, under a throwaway key, and check both."""
    import torch

    from hfwm.loading import open_model, open_tokenizer
    from hfwm.results import terminal
    from hfwm.strategies.answers import answers

    out = console()
    out.print(printable(f"Model:  {model}\nPrompt: {prompt}"))
    tokenizer, generating_model = open_tokenizer(model), open_model(model)
    wm = hfwm.SuffixCascade(hfwm.new_key())
    detector = hfwm.Detector(wm, tokenizer)
    with_reader = (
        None
        if generating_model.config.is_encoder_decoder
        else hfwm.Detector(wm, tokenizer, model=generating_model)
    )
    settings = {"temperature": 0.8, "top_p": 0.95}
    for title, watermark in (("Without the watermark", None), ("With the watermark", wm)):
        with out.status(f"{title}: generating"):
            torch.manual_seed(torch.seed() if seed is None else seed)
            [text] = answers(
                generating_model,
                tokenizer,
                [prompt],
                watermark,
                max_new_tokens=max_new_tokens,
                **settings,
            )
        result = detector.detect(text)
        out.print(Panel(terminal.coloured(text, result), title=title), soft_wrap=False)
        out.print("From the text alone:", terminal.verdict_line(result))
        if with_reader:
            out.print("Read with the model:", terminal.verdict_line(with_reader.detect(text)))
        out.print()
    out.print(terminal.legend())
    out.print("p is the chance that text written without the key scores this high.")
