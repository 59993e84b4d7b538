"""`hfwm centroids fit`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import hfwm
from hfwm.cli.streams import console
from hfwm.corpus import read_columns, read_texts
from hfwm.corpus.output import check_output

centroids = Typer(
    name="centroids", help="Clusters of meaning for k-SemStamp.", no_args_is_help=True
)


@centroids.command()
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
    fitted.save(output, overwrite=overwrite)
    console().print(f"Wrote {output}: {len(fitted)} clusters, margin {fitted.margin:.3f}.")
