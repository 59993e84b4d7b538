"""`hfwm verify` and `hfwm signing-key`: checking a signed result, and keeping the keys."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from hfwm.cli.streams import report
from hfwm.errors import require
from hfwm.limits import FILE_TOO_LARGE, MAX_FILE_BYTES
from hfwm.secrecy import read_file
from hfwm.views.formats import printable


def verify(
    result: Annotated[Path, Argument(help="A file with a signed result, or with its JWS alone.")],
    text: Annotated[Path | None, Argument(help="The file that it should be about.")] = None,
    keys: Annotated[
        Path | None,
        Option(help="The detector's public keys. Default: signing-key.json in this folder."),
    ] = None,
) -> None:
    """Check a signed result, offline. Exits with 1 if it is not to be believed."""
    from hfwm.files.encoding import decode
    from hfwm.signing import results
    from hfwm.signing.keys import DEFAULT_FILE, SigningKeys

    require(
        keys or Path(DEFAULT_FILE).exists(),
        "Anybody can sign, so say whose signature to expect: --keys FILE. A detector publishes "
        "its keys at /.well-known/jwks.json.",
    )
    keys = keys or Path(DEFAULT_FILE)
    saved = decode(_read(result, "a result")).removeprefix("\ufeff")
    try:
        claims = results.verify(saved, SigningKeys.load(keys))
        hashes = results.hashes_of(_read(text, "a text")) if text else None
        about = "Which text it is about was not checked."
        if hashes and next(hashes) == claims.sha256:
            about = f"It is about {text}."
        elif hashes and claims.sha256 in hashes:
            about = f"It is about the text of {text}, but for line ends or the encoding."
        elif hashes:
            raise results.NotVerifiedError(f"It is about another text than {text}.")
    except results.NotVerifiedError as error:
        report(f"not verified. {error}")
        raise Exit(1) from None
    print(printable(f"Verified with the keys in {keys}. {about}"))
    for name, value in claims.model_dump(exclude={"version", "is_watermarked"}).items():
        print(printable(f"{name}: {value}"))
    if unsigned := results.unsigned_fields(saved):
        print(printable(f"Not signed, and so not checked: {', '.join(unsigned)}"))


def signing_key(
    file: Annotated[Path, Argument(help="The signing key file. It is made if it is missing.")],
    name: Annotated[str | None, Option(help="The detector's name, which results state.")] = None,
    rotate: Annotated[
        bool, Option("--rotate", help="Sign with a new key. Earlier results still verify.")
    ] = False,
) -> None:
    """Make or rotate the key that signs results, and print the public keys."""
    from hfwm.signing.keys import SigningKeys

    require(not rotate or file.expanduser().exists(), f"There is no {file} to rotate.")
    print(json.dumps(SigningKeys.open(file, name, rotate=rotate).public()))


def _read(path: Path, kind: str) -> bytes:
    content = read_file(path, kind, MAX_FILE_BYTES + 1)
    require(len(content) <= MAX_FILE_BYTES, FILE_TOO_LARGE)
    return content
