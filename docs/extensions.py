"""What the site needs so that the pages can stay plain Markdown. zensical.toml names both."""

import inspect
import re
from importlib import import_module
from xml.etree.ElementTree import Element, SubElement

import griffe
import markdown
from markdown.treeprocessors import Treeprocessor


class RepositoryLinks(markdown.Extension):
    """The site holds only docs/, so a link to another file of the repository shows its path."""

    def extendMarkdown(self, md: markdown.Markdown) -> None:
        # After the inline patterns (20) have made the links, and before Zensical rewrites them.
        md.treeprocessors.register(_Unlink(md), "repository_links", 19)


class _Unlink(Treeprocessor):
    def run(self, root: Element) -> None:
        for link in list(root.iter("a")):
            if not link.get("href", "").startswith("../"):
                continue
            path, label = link.attrib.pop("href").removeprefix("../"), "".join(link.itertext())
            link.tag = "span"
            link[:] = []
            is_named = label.rstrip("/") == path
            link.text = "" if is_named else f"{label} ("
            code = SubElement(link, "code")
            code.text, code.tail = path, "" if is_named else ")"


class Docstrings(griffe.Extension):
    """Show what `help()` does, where reading the source is not enough."""

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        # A scheme becomes a dataclass when it is subclassed, so its source has no signature.
        if any(base.name == "Watermark" for base in cls.mro()):
            scheme = getattr(import_module(cls.module.path), cls.name)
            parameters = inspect.signature(scheme).parameters
            shown = [_parameter(p) for name, p in parameters.items() if name != "pin"]
            init = griffe.Function("__init__", parameters=griffe.Parameters(*shown))
            cls.set_member("__init__", init)
        # Users get these, and do not make them, so their docstrings explain no arguments.
        elif cls.docstring and "Args:" not in cls.docstring.value:
            cls.members.pop("__init__", None)

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        # Only under the plural does Griffe take the lines for code.
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)


def _parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    return griffe.Parameter(
        parameter.name,
        annotation=re.sub(r"\b(\w+\.)+", "", inspect.formatannotation(parameter.annotation)),
        kind=griffe.ParameterKind[parameter.kind.name.lower()],
        default=None if parameter.default is parameter.empty else repr(parameter.default),
    )
