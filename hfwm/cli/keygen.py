"""`hfwm keygen`: a new watermark file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hfwm.cli.streams import console


def keygen(
    output: Annotated[Path, Option("--output", "-o", help="The watermark file to write.")],
    scheme: Annotated[
        str,
        Option(help="A scheme's name, such as suffix-cascade, textseal or kirchenbauer."),
    ] = "suffix-cascade",
    tokenizer: Annotated[
        str | None, Option(help="The generating model's tokenizer, for detection to use.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A parameter, such as context_width=3."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the file. Its old key is lost for good.")
    ] = False,
) -> None:
    """Make a new secret key, and save it with its scheme as a watermark file."""
    from hfwm.cli.watermarks import new_watermark

    wm = new_watermark(scheme, settings or [])
    wm.save(output, tokenizer, overwrite=overwrite)
    what = f"{type(wm).__name__}, key {wm.fingerprint}"
    console().print(f"Wrote {output}: {what}. Keep it secret, and back it up.")
