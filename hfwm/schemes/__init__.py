"""The watermarks: one file a paper, on `TokenScheme` or `SentenceScheme`.

Defining a scheme's class enters it in the registry. Every file of this folder is imported here, so
a new one needs only its line in `hfwm/__init__.pyi`.
"""

from importlib import import_module
from pkgutil import walk_packages

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
