"""The shell of every HTML view: no scripts, nothing fetched, and right in light and dark themes."""

import html
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

# Control characters and half emoji, which a page cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
# Notebooks and Gradio would read these as mathematics or as a template.
_TEMPLATE_SIGNS = re.compile(r"[$`{}\\]")


def escape(text: object) -> str:
    """Anybody's text, safe in an element or in a quoted attribute."""
    escaped = html.escape(_UNPRINTABLE.sub("\ufffd", str(text)))
    return _TEMPLATE_SIGNS.sub(lambda sign: f"&#{ord(sign[0])};", escaped)


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Cells are HTML, so `escape` any text that goes into them."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="wide"><table><thead><tr>{head}</thead><tbody>{body}</tbody></table></div>'


@cache
def style() -> str:
    return files(__package__).joinpath("style.css").read_text(encoding="utf-8")


def fragment(body: str) -> str:
    """For `_repr_html_`. It takes its text colour and background from the notebook."""
    return f'<style>{style()}</style><div class="hfwm tex2jax_ignore mathjax_ignore">{body}</div>'


def page(title: str, body: str) -> str:
    """One self-contained file. Write it as UTF-8."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{escape(title)}</title></head>"
        '<body style="max-width: 60rem; margin: 2rem auto; padding: 0 1rem">'
        f"{fragment(body)}</body></html>\n"
    )
