"""HTML and Word as Markdown, which is what the model wrote before it was rendered."""

import io
import re

import mammoth
from markdownify import markdownify


def html_as_markdown(html: str) -> str:
    """Keep emphasis, headings, lists, tables and code. Leave out scripts, links and pictures."""
    # Unlike Python's own parser, lxml closes the <p> and <li> that pages leave open.
    markdown = markdownify(
        re.sub(r"(<br ?/?>)\s+", r"\1", html),
        bs4_options="lxml",
        strip=["a", "img"],
        heading_style="atx",
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        # As a browser does, take line ends in the source for spaces, unless a style says otherwise.
        wrap=not re.search(r"pre-(wrap|line)", html),
        wrap_width=None,
    )
    return markdown.replace("  \n", "\n")


def word_as_markdown(data: bytes) -> str:
    """The text of a .docx file, with its footnotes."""
    html = mammoth.convert_to_html(
        io.BytesIO(data),
        convert_image=lambda image: [],
        external_file_access=False,
        include_embedded_style_map=False,
    )
    return html_as_markdown(html.value)
