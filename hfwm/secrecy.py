"""Keeps secrets out of errors and output, and reads and writes the files that hold them.

Users pass a key where a path or a model's name belongs, and a key file where a text belongs.
Whatever takes such an argument asks here before it quotes it.
"""

import json
import os
import re
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from hfwm.errors import require

type PathLike = str | os.PathLike[str]
type Json = str | int | float | bool | list[Json] | dict[str, Json] | None

HIDDEN = "[hidden]"
HOLDS_KEY = "it holds a watermark's key, or what looks like one, which must not pass for text."

# These patterns are for text in lower case.
_NUMBER = r"(?:0x)?([0-9a-f]{1,20})\b"
# A key that is worth hiding has ten decimal digits or more, or about 16 hexadecimal ones.
_LONG_NUMBER = re.compile(r"[0-9]{10,20}|[0-9a-f]{14,16}")
_BARE_NUMBER = re.compile(rf"""[\s\ufeff"'`\[]*{_NUMBER}[\s"'`,\]}}]*""")
# As in a watermark file, or in the config of vLLM, SGLang or transformers, but not as in
# "primary key: 12" or in a web address. Beginning with the plain word makes the search fast.
_KEY_FIELD = re.compile(
    r"key(?:(?<![\w?&]key)(?<!\w key)"
    r"|(?<=(?:secret|export).key)|(?<=hashing_key)|(?<=watermark.key))"
    rf"""(?:s|_b)?[\\"' ]{{0,9}}[:=][\s\\"'\[]{{0,40}}{_NUMBER}"""
)
_WATERMARK_SETTINGS = re.compile(r"""(?:hfwm-watermark|watermarking_config)\\*["']""")
# The private half of a JSON Web Key, as in a signing key file.
_PRIVATE_JWK = re.compile(r"""["']d\\*["']\s*:[\s\\"']{1,9}[\w-]{40}""")
_FILE_NAME = re.compile(r"[^{}\n]*(?:[/\\][^{}\n]*|\.\w{1,8})")


def spell_keys(watermark_files: Iterable[str]) -> frozenset[str]:
    """List the keys in these watermark files' texts, in decimal and, if long, in hexadecimal."""
    keys = {key for text in watermark_files for key in re.findall(r'"([0-9]{1,20})"', text)}
    return frozenset(keys | {f"{int(key):x}" for key in keys if len(key) >= 10})


def holds_key(text: str, known: Collection[str] = ()) -> bool:
    """Whether a text is a key by itself, or `mentions_key`. `known` is from `spell_keys`."""
    # Without its NULs, UTF-16 that was read as UTF-8 is legible.
    text = text.replace("\0", "")
    bare = _BARE_NUMBER.fullmatch(text.lower()) if len(text.strip()) < 100 else None
    return bool(bare and _is_key(bare[1], known)) or mentions_key(text, known)


def mentions_key(text: str, known: Collection[str] = ()) -> bool:
    """Whether a text has a field with a key, as a watermark file does, or a long `known` key."""
    text = text.lower()
    if "ed25519" in text and _PRIVATE_JWK.search(text):
        return True
    if "key" in text and (values := _KEY_FIELD.findall(text)):
        if any(_is_key(value, known) for value in values):
            return True
        if any(map(str.isdigit, values)) and _WATERMARK_SETTINGS.search(text):
            return True
    # A short key cannot be told from any other number in a text.
    for key in known:  # noqa: SIM110 (this runs on every row of a corpus, and any() is slower)
        if key in text and len(key) >= 9:
            return True
    return False


def hide_keys(message: str) -> str:
    """Blank out the numbers of 16 digits or more, as all but 1 in 18,000 new keys have."""
    return re.sub(r"[0-9]{16,}", HIDDEN, message)


def _is_key(number: str, known: Collection[str]) -> bool:
    return number in known or bool(_LONG_NUMBER.fullmatch(number))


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
