"""The one table of schemes, by name. Files, commands, traces and the microscope all look here."""

import inspect
from functools import cache
from importlib.metadata import entry_points

from hfwm.schemes.watermark import REGISTRY, Watermark

# A package that names a module in this group of entry points gives its schemes to the commands.
ENTRY_POINT_GROUP = "hfwm.schemes"


def find_scheme(name: str) -> type[Watermark] | None:
    """The scheme of this name, whatever its letter case, hyphens and underscores."""
    plain = name.lower().replace("-", "").replace("_", "")
    if name not in REGISTRY:
        _import_plugins()
    return REGISTRY.get(name.lower()) or REGISTRY.get(plain)


def marking_schemes() -> list[type[Watermark]]:
    """The schemes that can mark text, by name. Those that only read others' marks are left out."""
    _import_plugins()
    schemes = (REGISTRY[name] for name in sorted(REGISTRY))
    return [scheme for scheme in schemes if scheme.can_mark and not inspect.isabstract(scheme)]


@cache
def _import_plugins() -> None:
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()
