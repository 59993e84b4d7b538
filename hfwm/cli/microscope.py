"""`hfwm microscope`: a page that shows what each watermark does."""

from pathlib import Path
from typing import Annotated

from typer import Option

import hfwm
from hfwm.cli.options import MODEL_HELP


def microscope(
    model: Annotated[str | None, Option(help=MODEL_HELP)] = None,
    centroids: Annotated[Path | None, Option(help="A centroid file for k-SemStamp.")] = None,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: the first free from 7860.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in your browser.")] = True,
) -> None:
    """See inside each watermark, beside an unmarked answer, on a page served to this machine."""
    page = hfwm.open_microscope(model, centroids=centroids, port=port, browser=browser)
    print(f"The microscope is at {page.local_url}. Ctrl+C stops it.", flush=True)
    page.block_thread()
