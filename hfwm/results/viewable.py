"""How results and traces display and save themselves."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from hfwm.secrecy import Json, PathLike, write_secret
from hfwm.views.rendering import fragment, page


@dataclass(frozen=True, repr=False)
class View:
    """HTML that a notebook displays."""

    html: str

    def _repr_html_(self) -> str:
        return self.html


class Viewable(ABC):
    """Displays and saves itself. Without `reveal=True`, nothing is finer than the pooled shades."""

    @abstractmethod
    def html(self, *, reveal: bool = False, whole: bool = True) -> str:
        """Return the view without its styles. Unless `whole`, a long text is cut to excerpts."""

    @abstractmethod
    def export(self, *, reveal: bool = False) -> dict[str, Json]:
        """Return what `save` writes as JSON, the text included."""

    def view(self, *, reveal: bool = False) -> View:
        """Make the view for a notebook. A long text is cut to excerpts.

        Args:
            reveal: Show exact evidence and PRF values, which are as secret as the key. A saved
                notebook keeps them.

        Returns:
            An object that displays itself. Its `html` is the same as a string.

        Example:
            >>> result = hfwm.Detector(hfwm.TextSeal(hfwm.new_key()), tokenizer).detect("Hello.")
            >>> "Inconclusive" in result.view(reveal=True).html
            True
        """
        return View(fragment(self.html(reveal=reveal, whole=False), revealed=reveal))

    def save(self, path: PathLike, *, reveal: bool = False, overwrite: bool = False) -> None:
        """Write the whole view as one self-contained file, or the data as JSON.

        Args:
            path: Where to write. It ends in .html or .json.
            reveal: Include what is as secret as the key. Only you can then read the file.
            overwrite: Replace an existing file.

        Raises:
            FileExistsError: If the file exists, and `overwrite` is not set.
            ValueError: If the path has another ending.

        Example:
            >>> result = hfwm.Detector(hfwm.TextSeal(hfwm.new_key()), tokenizer).detect("Hello.")
            >>> result.save("evidence.html")
        """
        path = Path(path).expanduser()
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")
        if path.suffix.lower() == ".json":
            content = json.dumps(self.export(reveal=reveal)) + "\n"
        elif path.suffix.lower() in (".html", ".htm"):
            title = f"hfwm: {type(self).__name__}"
            content = page(title, self.html(reveal=reveal), revealed=reveal)
        else:
            raise ValueError(
                f"Cannot tell what to write to {path}: end its name in .html or .json."
            )
        if reveal:
            write_secret(path, content, overwrite=True)
        else:
            path.write_text(content, encoding="utf-8")

    def _repr_html_(self) -> str:
        return self.view().html
