"""`hfwm centroids fit`: clusters of meaning for k-SemStamp, from the user's texts."""

import uuid
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import hfwm
from hfwm.cli.streams import console

app = Typer(name="centroids", help="Clusters of meaning for k-SemStamp.", no_args_is_help=True)


@app.command()
def fit(
    corpus: Annotated[list[Path], Argument(help="Documents: text files, folders or tables.")],
    output: Annotated[Path, Option("--output", "-o", help="The centroid file to write.")],
    text_column: Annotated[str, Option(help="Where a table has its documents.")] = "text",
    encoder: Annotated[
        str | None, Option(help="A SentenceTransformer. Default: a multilingual MiniLM.")
    ] = None,
    paraphrases: Annotated[
        Path | None, Option(help="A table of sentences that mean the same, in columns a and b.")
    ] = None,
    clusters: int = 8,
    dimensions: Annotated[int, Option(help="How many directions to cluster in.")] = 16,
    plain: Annotated[bool, Option("--plain", help="The paper's plain k-means.")] = False,
    prompt: Annotated[str, Option(help="What the encoder reads before each sentence.")] = "",
    seed: int = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Fit centroids to your own texts. Use them by `hfwm keygen --set centroids=FILE`."""
    from hfwm.corpus import read_columns, read_texts
    from hfwm.corpus.output import check_output
    from hfwm.semantic.encoder import DEFAULT_ENCODER

    # The fit takes minutes, so whatever would stop it from being saved is found first.
    check_output(output, [*corpus, *filter(None, [paraphrases])], overwrite)
    fitted = hfwm.fit_centroids(
        read_texts(corpus, text_column),
        encoder or DEFAULT_ENCODER,
        paraphrases=((a, b) for a, b in read_columns(paraphrases, "a", "b")) if paraphrases else (),
        n_clusters=clusters,
        dimensions=None if plain else dimensions,
        prompt=prompt,
        seed=seed,
        progress=console().is_terminal,
    )
    try:
        fitted.save(output, overwrite=overwrite)
    except FileExistsError:
        fitted.save(spare := output.with_stem(f"{output.stem}-{uuid.uuid4().hex[:6]}"))
        raise ValueError(
            f"{output} appeared meanwhile, and was left as it is. The centroids are in {spare}."
        ) from None
    console().print(f"Wrote {output}: {len(fitted)} clusters, margin {fitted.margin:.3f}.")
