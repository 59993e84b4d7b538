"""The options of the commands in which a model writes."""

from typing import Annotated

from typer import Option

MODEL_HELP = "A model's name on the Hub, or its folder."


def _above_zero(temperature: float) -> float:
    if not temperature > 0:
        raise ValueError("--temperature must be above 0: this command always samples.")
    return temperature


Model = Annotated[str, Option(help=MODEL_HELP)]
MaxNewTokens = Annotated[int, Option(min=1)]
Temperature = Annotated[float, Option(callback=_above_zero)]
TopK = Annotated[int, Option(min=0, help="0 turns it off.")]
TopP = Annotated[float, Option(min=0, max=1)]
