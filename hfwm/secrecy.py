"""Keeps secrets out of errors and output, and reads and writes the files that hold them.

Users pass a key where a path or a model's name belongs, and a key file where a text belongs.
Whatever takes such an argument asks here before it quotes it.
"""

import json
import os
import re
import tempfile
from pathlib import Path
from typing import TypeAlias

from hfwm.errors import require

PathLike: TypeAlias = str | os.PathLike[str]
Json: TypeAlias = "str | int | float | bool | list[Json] | dict[str, Json] | None"

# A key that is worth hiding has ten decimal digits or more, or is 16 hexadecimal ones.
_NUMBER = r"(?:\d{10,20}|(?:0x)?[0-9a-f]{16})"
_BARE_KEY = re.compile(rf"\W*{_NUMBER}\W*", re.IGNORECASE)
# As in a watermark file, or in the config of vLLM, SGLang or transformers.
_KEY_FIELD = re.compile(
    rf"""\b(?:hashing_|secret_)?key(?:_b)?\W{{1,12}}{_NUMBER}\b|hfwm-watermark\\*["']""",
    re.IGNORECASE,
)
_FILE_NAME = re.compile(r"[^{}\n]*(?:[/\\][^{}\n]*|\.\w{1,8})")


def holds_key(text: str) -> bool:
    """Whether a text is a key by itself, or has a field with one, as a watermark file does."""
    return bool(_BARE_KEY.fullmatch(text) or _KEY_FIELD.search(text))


def refuse_key(argument: object, expected: str) -> None:
    """Raise if a key or a watermark file's text was passed in place of the `expected` name."""
    text = os.fsdecode(argument) if isinstance(argument, bytes | os.PathLike) else str(argument)
    require(
        not holds_key(text) or os.path.exists(text),  # noqa: PTH110 (Path raises on long names)
        f"Expected {expected}, but this looks like a key or a watermark file's text, so it is not "
        "shown. To open such a text, use hfwm.loads.",
    )


def read_file(path: PathLike, kind: str, max_bytes: int) -> bytes:
    """Read a `kind` of file. If that fails, the path is quoted only if it can be no passphrase."""
    refuse_key(path, f"the path of {kind}")
    try:
        with Path(path).expanduser().open("rb") as file:
            return file.read(max_bytes)
    except OSError as error:
        if os.path.lexists(path) or _FILE_NAME.fullmatch(os.fspath(path)):
            raise
        failure = type(error)(f"Cannot open {kind} at the path given: {error.strerror}.")
    # Raised out here, so that it does not link to the first error, which holds the path.
    raise failure


def parse_json(content: str | bytes, kind: str) -> dict[str, Json]:
    """Parse the JSON object of a `kind` of file, with an error that holds none of its text."""
    try:
        record = json.loads(content.lstrip("\ufeff") if isinstance(content, str) else content)
        if isinstance(record, dict):
            return record
        problem = "no JSON object"
    except json.JSONDecodeError as error:
        problem = f"bad JSON (line {error.lineno})"
    except (ValueError, RecursionError):
        problem = "bad JSON"
    raise ValueError(f"It is not {kind}, or is damaged: {problem}.")


def write_secret(path: PathLike, text: str, *, overwrite: bool) -> None:
    """Write a file that only its owner can read, whole or not at all."""
    refuse_key(path, "a path to write to")
    path = Path(path).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        if not overwrite:
            path.touch(mode=0o600, exist_ok=False)
        Path(draft).replace(path)
    except FileExistsError:
        raise FileExistsError(
            f"{path} exists, and text marked with a lost key can never be detected. "
            "Choose another name, or pass overwrite=True (--overwrite on the command line)."
        ) from None
    finally:
        Path(draft).unlink(missing_ok=True)
