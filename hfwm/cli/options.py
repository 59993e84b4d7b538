"""The options that several subcommands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

MODEL_HELP = "A model's name on the Hub, or its folder."
CORPORA = "Corpora"  # The heading in --help of the options for many rows.


def _above_zero(temperature: float) -> float:
    if not temperature > 0:
        raise ValueError("--temperature must be above 0: this command always samples.")
    return temperature


Model = Annotated[str, Option(help=MODEL_HELP)]
MaxNewTokens = Annotated[int, Option(min=1)]
Temperature = Annotated[float, Option(callback=_above_zero)]
TopK = Annotated[int, Option(min=0, help="0 turns it off.")]
TopP = Annotated[float, Option(min=0, max=1)]

SigningKey = Annotated[
    Path | None, Option(help="The key that signs. Default: signing-key.json, beside the first -w.")
]

IdColumn = Annotated[
    str | None,
    Option(help="The column that names each row. Default: id, if any.", rich_help_panel=CORPORA),
]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        help="A .jsonl, .csv or .parquet file. The same command resumes an interrupted run.",
        rich_help_panel=CORPORA,
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the output if it exists.", rich_help_panel=CORPORA)
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="A Dask cluster: tls://, or loopback.", rich_help_panel=CORPORA),
]
