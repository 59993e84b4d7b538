"""`hfwm keygen`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import hfwm
from hfwm.cli.streams import console


def keygen(
    output: Annotated[Path, Option("--output", "-o", help="The watermark file to write.")],
    scheme: Annotated[
        str,
        Option(
            help="textseal, textseal2, gumbel, randomized-gumbel, kirchenbauer, sweet, unigram, "
            "synthid, dipmark, permute-and-flip or k-semstamp."
        ),
    ] = "textseal",
    tokenizer: Annotated[
        str | None, Option(help="The writer's tokenizer, so that detection need not be told.")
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
    wm = new_watermark(scheme, settings or [])
    wm.save(output, tokenizer, overwrite=overwrite)
    what = f"{type(wm).__name__}, key {wm.fingerprint}"
    console().print(f"Wrote {output}: {what}. Keep it secret, and back it up.")


def new_watermark(scheme: str, settings: list[str]) -> Any:
    """The scheme of that name, with a new key and these NAME=VALUE parameters."""
    from hfwm.schemes import SCHEMES, KSemStamp

    kinds: list[Any] = [*SCHEMES, KSemStamp]
    by_name = {kind.name: kind for kind in kinds}
    kind = by_name.get(scheme.lower().replace("-", "").replace("_", ""))
    if kind is None:
        raise ValueError(f"Unknown scheme {scheme!r}. Choose from: {', '.join(by_name)}.")
    parameters = dict(map(_parse_setting, settings))
    known = kind(hfwm.new_key()).parameters
    if unknown := parameters.keys() - known.keys():
        raise ValueError(f"{kind.__name__} has no {min(unknown)!r}. It has: {', '.join(known)}.")
    return kind(hfwm.new_key(), **parameters)


def _parse_setting(setting: str) -> tuple[str, Any]:
    name, _, value = setting.partition("=")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
