"""Turns bytes into text. No other module knows an input's encoding."""

from charset_normalizer import from_bytes
from charset_normalizer.utils import any_specified_encoding

from hfwm.files.formats import UnreadableError

# Among all the encodings that it knows, it often takes Windows-1252 for a rarer one.
USUAL_ENCODINGS = [
    *("utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *("cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "gb18030", "big5", "cp932", "cp949"),
]
NOT_TEXT = "a binary file, or text in an unusual encoding. Save it as UTF-8 text, Word or PDF."


def encoding_of(data: bytes) -> str:
    """Name the encoding of a file, or of its first bytes.

    Raises:
        ValueError: If it is no text in a usual encoding.
    """
    # Asked about UTF-8, the library takes tables drawn in lines, or look-alike letters, for CJK.
    text = data.decode(errors="replace")
    n_damaged = text.count("\ufffd")
    n_sound = len(text) - len(text.encode("ascii", "ignore")) - n_damaged
    is_valid = text.encode() == data
    # Exports leave a stray NUL. UTF-16 has far more.
    if text.count("\0") <= is_valid * len(data) // 200 and (is_valid or n_damaged <= n_sound / 2):
        return "utf-8"
    declared = any_specified_encoding(data)  # as by HTML's <meta charset>
    match = from_bytes(data, cp_isolation=[*USUAL_ENCODINGS, *filter(None, [declared])]).best()
    if match is None or "\0" in str(match):
        raise UnreadableError(NOT_TEXT)
    return match.encoding


def decode(data: bytes) -> str:
    """Return the text exactly as it was saved, line ends and all. See `encoding_of`."""
    return data.decode(encoding_of(data), "replace")
