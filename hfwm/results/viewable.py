"""How results and traces display and save themselves."""

import json
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hfwm.results.page import fragment, page
from hfwm.secrecy import write_secret

REVEALED = '<p class="note">This view shows keyed numbers, which are as secret as the key.</p>'


@dataclass(frozen=True, repr=False)
class View:
    html: str

    def _repr_html_(self) -> str:
        return self.html


class Viewable(ABC):
    """Without `reveal=True`, nothing shown or saved is finer than the pooled shades."""

    @abstractmethod
    def html(self, *, reveal: bool = False, whole: bool = True) -> str:
        """The view without its styles. Unless `whole`, a long text is cut to excerpts."""

    @abstractmethod
    def export(self, *, reveal: bool = False) -> dict[str, Any]:
        """What a JSON file gets, the text included."""

    def view(self, *, reveal: bool = False) -> View:
        """For a notebook. Saving the notebook saves whatever was revealed."""
        return View(fragment(self.html(reveal=reveal, whole=False) + reveal * REVEALED))

    def _repr_html_(self) -> str:
        return self.view().html

    def save(
        self, path: str | os.PathLike[str], *, reveal: bool = False, overwrite: bool = False
    ) -> None:
        """Write one self-contained .html file, or a .json file."""
        path = Path(path).expanduser()
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")
        if path.suffix.lower() == ".json":
            content = json.dumps(self.export(reveal=reveal)) + "\n"
        elif path.suffix.lower() in (".html", ".htm"):
            title = f"hfwm: {type(self).__name__}"
            content = page(title, self.html(reveal=reveal) + reveal * REVEALED)
        else:
            raise ValueError(
                f"Cannot tell what to write to {path}: end its name in .html or .json."
            )
        if reveal:
            write_secret(path, content, overwrite=True)
        else:
            path.write_text(content, encoding="utf-8")
