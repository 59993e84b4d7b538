"""Fills in the templates. No view has a script or fetches anything, and all follow the theme."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from hfwm.views import formats

# Notebooks and Gradio would read the first five as mathematics or as a template. The rest are
# control characters and half emoji, which a page cannot hold.
_TEMPLATE_SIGNS = "$`{}\\"
_UNSAFE = re.compile(r"[$`{}\\\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]")

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "p_value": formats.format_p,
    "odds": formats.format_odds,
    "chance": formats.format_chance,
    "counted": formats.count,
    "visible_spaces": formats.visible_spaces,
    "formatted": format,
}


def render(template: str, **data: object) -> str:
    """Fill in a template of `templates/`. Anybody's text is safe in the data."""
    return _UNSAFE.sub(_replacement, _TEMPLATES.get_template(template).render(data))


def style_sheet() -> str:
    """The CSS that every view needs."""
    return _TEMPLATES.get_template("style.css").render()


def fragment(body: str, *, revealed: bool = False) -> str:
    """Add the styles to what `render` gave, for a notebook. With `revealed`, add a warning too."""
    return _TEMPLATES.get_template("fragment.html").render(body=body, revealed=revealed)


def page(title: str, body: str, *, revealed: bool = False) -> str:
    """The same as one self-contained file. Write it as UTF-8."""
    return _TEMPLATES.get_template("page.html").render(title=title, body=body, revealed=revealed)


def _replacement(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};" if match[0] in _TEMPLATE_SIGNS else "\ufffd"
