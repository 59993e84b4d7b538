"""A PDF's text, with the paragraphs and the bold words that its layout shows."""

import ctypes
import re
from itertools import pairwise

import pypdfium2 as pdfium
from pypdfium2 import raw

from hfwm.files.formats import UnreadableError
from hfwm.limits import MAX_PAGES

# Lines further apart than this many times the usual spacing are in different paragraphs.
PARAGRAPH_GAP = 1.25
# A browser prints the date and the address within so many points of a page's edge.
MARGIN = 28
# A page with a picture and fewer characters than this is a scan, at most with a page number.
FEW_CHARACTERS = 40
# If the picture fills most of the page, a stamp or a header may have this many.
STAMP_CHARACTERS = 200
# A page with no text but so many drawn shapes has its letters as outlines.
MANY_SHAPES = 50
# PDFium puts \x02 for a hyphen that ends a line, and adds no line break.
_HYPHENS = str.maketrans("\x02\ufffe", "--")


def pdf_as_markdown(data: bytes) -> tuple[str, int]:
    """Return the text, and the number of pages that are scans.

    Raises:
        UnreadableError: If it is locked, has too many pages, or has nothing but scans.
    """
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if "password" in str(error):
            raise UnreadableError("a locked PDF. Save a copy without the password.") from None
        raise
    with document:
        if len(document) > MAX_PAGES:
            raise UnreadableError(f"A PDF may have {MAX_PAGES:,} pages at most. Split it.")
        texts, n_scans = [], 0
        for page in document:
            texts.append(_page_text(page.get_textpage()))
            n_scans += _is_scan(page, len(texts[-1]))
            page.close()
    if not any(texts) or n_scans == len(texts):
        raise UnreadableError(
            "a scanned PDF, with no text. Run text recognition (OCR) on it first."
        )
    return "\n".join(texts), n_scans


def _is_scan(page: pdfium.PdfPage, n_characters: int) -> bool:
    if n_characters >= STAMP_CHARACTERS:
        return False
    boxes = [picture.get_bounds() for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    if n_characters >= FEW_CHARACTERS:
        area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
        return area > page.get_width() * page.get_height() / 2
    return bool(boxes) or len([*page.get_objects([raw.FPDF_PAGEOBJ_PATH])]) >= MANY_SHAPES


def _page_text(page: pdfium.PdfTextPage) -> str:
    _, page_bottom, _, page_top = page.page.get_bbox()
    # One character for each index, which `get_text_range` does not promise.
    text = "".join(chr(raw.FPDFText_GetUnicode(page, at)) for at in range(page.count_chars()))
    lines, boxes = [], []
    for line in re.finditer(r"\S[^\r\n]*", text):
        _, bottom, _, top = box = page.get_charbox(line.start(), loose=True)
        if not (0 < top - page_bottom < MARGIN or 0 < page_top - bottom < MARGIN):
            lines.append(line)
            boxes.append(box)
    # The distance from each line to the next, in heights of a line.
    gaps = [abs(a[1] - b[1]) / max(a[3] - a[1], 1) for a, b in pairwise(boxes)]
    in_sentences = (
        gap for gap, line in zip(gaps, lines, strict=False) if line[0].rstrip()[-1].isalpha()
    )
    spacing = min((gap for gap in in_sentences if 0.8 < gap < 2.3), default=1.1)
    breaks = ["\n\n" if gap > PARAGRAPH_GAP * spacing else "\n" for gap in gaps]
    marked = "".join(
        _with_bold(page, line) + end for line, end in zip(lines, [*breaks, ""], strict=False)
    )
    # Characters outside the basic plane come as two halves.
    marked = marked.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return marked.replace("**\n**", "\n").translate(_HYPHENS)


def _with_bold(page: pdfium.PdfTextPage, line: re.Match[str]) -> str:
    font = ctypes.create_string_buffer(256)

    def marked(word: re.Match[str]) -> str:
        font.value = b""
        raw.FPDFText_GetFontInfo(page, line.start() + word.start(), font, len(font), None)
        return f"\0{word[0]}\0" if b"bold" in font.value.lower() else word[0]

    text = re.sub(r"\w+|\S", marked, line[0].rstrip().replace("\0", " "))
    return re.sub(r"\0( *)\0", r"\1", text).replace("\0", "**")
