"""Opens watermark files. docs/formats.md describes them."""

from hfwm.errors import require
from hfwm.schemes.registry import find_scheme
from hfwm.schemes.watermark import FORMAT, FORMAT_VERSION, Watermark
from hfwm.secrecy import PathLike, holds_key, parse_json, read_file
from hfwm.vocabulary import TokenizerPin

MAX_FILE_BYTES = 2**24


def load(path: PathLike) -> Watermark:
    """Open a watermark file, as `wm.save` or `hfwm keygen` writes it.

    Args:
        path: The file.

    Returns:
        The watermark, which remembers the tokenizer that the file names.

    Raises:
        OSError: If the file cannot be read.
        ValueError: If it is no watermark file, is damaged, or needs a newer hfwm.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key())
        >>> wm.save("watermark.json")
        >>> hfwm.load("watermark.json") == wm
        True
    """
    content = read_file(path, "a watermark file", MAX_FILE_BYTES)
    try:
        return loads(content)
    except ValueError as error:
        problem = str(error)
    raise ValueError(f"Cannot load {path}: {problem}")


def loads(text: str | bytes) -> Watermark:
    """Open a watermark from the text of its file, as a vault or an environment variable holds it.

    Args:
        text: All that the file holds.

    Returns:
        The watermark.

    Raises:
        ValueError: If the text is not a watermark file's. The error never quotes it.

    Example:
        >>> from pathlib import Path
        >>> hfwm.TextSeal(hfwm.new_key()).save("watermark.json")
        >>> hfwm.loads(Path("watermark.json").read_text()).name
        'textseal'
    """
    if not isinstance(text, str | bytes):
        raise TypeError(f"loads takes text, not {type(text).__name__}. For a path, use hfwm.load.")
    record = parse_json(text, "a watermark file")
    require(
        record.get("format") == FORMAT,
        "It is not a watermark file. Make one with `hfwm keygen` or wm.save.",
    )
    version = record.get("version")
    if type(version) is not int or not 1 <= version < 1000:
        raise ValueError("It has no valid format version.")
    require(
        version <= FORMAT_VERSION,
        f"It has format version {version}, and this hfwm reads up to {FORMAT_VERSION}. Upgrade.",
    )
    for name in ("scheme", "parameters", "hash", "key"):
        require(name in record, f'"{name}" is missing.')

    scheme = find_scheme(str(record["scheme"]))
    if scheme is None:
        raise ValueError(
            f"The scheme {_quoted(record['scheme'])} is unknown. Upgrade hfwm or, if the scheme is "
            "your own, import its module first."
        )
    require(
        record["hash"] == scheme.hash_name,
        f"It uses the hash {_quoted(record['hash'])}, but {scheme.__name__} has "
        f"{scheme.hash_name!r}.",
    )
    # Anything else would pass for a passphrase, and every text would go undetected.
    key = str(record["key"])
    require(key.isascii() and key.isdecimal(), "Its key is not a decimal number.")
    try:
        pin = TokenizerPin(**record["tokenizer"]) if record.get("tokenizer") else None  # type: ignore[arg-type]
        return scheme(key, pin=pin, **record["parameters"])  # type: ignore[arg-type]
    except TypeError as error:
        problem = str(error)
    raise ValueError(f"Its parameters do not fit {scheme.__name__}: {problem}.")


def _quoted(value: object) -> str:
    """In a damaged file, the key may stand in any field."""
    return "that it names" if holds_key(str(value)) else repr(value)[:60]
