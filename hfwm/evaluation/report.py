"""What `evaluate` returns, and how it prints and saves itself."""

import json
import shutil
from dataclasses import asdict, dataclass
from io import StringIO
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hfwm.evaluation.figures import Arm, Conditions
from hfwm.evaluation.rewrites import answer_rows, holds_only_answers
from hfwm.evaluation.sections import Section, report_sections, summary
from hfwm.secrecy import Json, PathLike
from hfwm.views.formats import printable
from hfwm.views.rendering import fragment, page, render

FORMAT, FORMAT_VERSION = "hfwm-report", 1
TITLE = "hfwm report"


@dataclass(frozen=True, repr=False)
class Report:
    """What `hfwm.evaluate` measured. It prints as tables, and has plots too in a notebook.

    An arm is the answers under one watermark, or under none. `report["TextSeal"]` gives one by its
    name. Its figures have a `value`, and a 95% interval from `low` to `high`.

    Attributes:
        settings: The models, sampling settings and sample sizes.
        left_intact: For each edit, the share of the answers' three-word runs that survive it.
        arms: The unmarked one, then one for each watermark.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key())
        >>> report = hfwm.evaluate(model, tokenizer, wm, ["Once upon a time"], max_new_tokens=100)
        >>> [arm.name for arm in report.arms], report["TextSeal"].detected.value
        (['unmarked', 'TextSeal'], 1.0)
    """

    settings: Conditions
    left_intact: dict[str, float]
    arms: list[Arm]

    def __getitem__(self, name: str) -> Arm:
        arms = {arm.name: arm for arm in self.arms}
        if name not in arms:
            raise KeyError(f"No arm {name!r} among {list(arms)}.")
        return arms[name]

    def to_dict(self) -> dict[str, Json]:
        """Turn the report into plain data.

        Returns:
            Every figure and answer, ready for JSON. It holds no key.

        Example:
            >>> report = hfwm.evaluate(model, tokenizer, hfwm.TextSeal(hfwm.new_key()), ["Hi"])
            >>> report.to_dict()["arms"][1]["name"]
            'TextSeal'
        """
        return json.loads(json.dumps({"format": FORMAT, "version": FORMAT_VERSION, **asdict(self)}))

    def answer_rows(self) -> list[dict[str, Json]]:
        """List the marked answers, to have them rewritten elsewhere.

        Add a column to the rows for each kind of rewrite, and pass them to `evaluate` as
        `rewrites`, with all other arguments as before.

        Returns:
            For each answer, its "watermark", "key_fingerprint", "number" and "answer".

        Example:
            >>> arguments = model, tokenizer, hfwm.TextSeal(hfwm.new_key()), ["Once upon a time"]
            >>> rows = hfwm.evaluate(*arguments).answer_rows()
            >>> rows = [row | {"Shouted": row["answer"].upper()} for row in rows]
            >>> hfwm.evaluate(*arguments, rewrites=rows)["TextSeal"].detected_after["Shouted"].value
            0.0
        """
        return answer_rows(self.arms)

    def save(self, path: PathLike) -> None:
        """Write the report to a file. Nothing but an earlier report is overwritten.

        Args:
            path: Ending in .html for one self-contained page, in .json for `to_dict()`, or in
                .jsonl for `answer_rows()`.

        Raises:
            FileExistsError: If another kind of file is there, or answers with their rewrites.
            FileNotFoundError: If its folder does not exist.
            ValueError: If the path has another ending.

        Example:
            >>> report = hfwm.evaluate(model, tokenizer, hfwm.TextSeal(hfwm.new_key()), ["Hi"])
            >>> report.save("report.html")
        """
        path = check_destination(path)
        if path.suffix.lower() == ".json":
            content = json.dumps(self.to_dict(), indent=2) + "\n"
        elif path.suffix.lower() == ".jsonl":
            content = "".join(json.dumps(row) + "\n" for row in self.answer_rows())
        else:
            content = page(TITLE, self._html())
        path.write_text(content, encoding="utf-8")

    def __repr__(self) -> str:
        # Markdown tables in ASCII, so that any terminal or log can take them.
        out, width = StringIO(), shutil.get_terminal_size((140, 24)).columns
        console = Console(file=out, width=width, color_system=None, force_jupyter=False)
        console.print(_plain(summary(self.settings)))
        for section in self._sections():
            table = Table(box=box.MARKDOWN)
            for name in (section.title, *section.header):
                table.add_column(_plain(name), overflow="fold")
            for row in section.rows:
                table.add_row(*map(_plain, row))
            meanings = (f"- {name}: {meaning}" for name, meaning in section.meanings.items())
            console.print(table, _plain("\n".join([section.lead, *meanings])))
        return "\n".join(line.rstrip() for line in out.getvalue().splitlines())

    def _repr_html_(self) -> str:
        return fragment(self._html())

    def _html(self) -> str:
        return render("report.html", summary=summary(self.settings), sections=self._sections())

    def _sections(self) -> list[Section]:
        return report_sections(self.settings, self.left_intact, self.arms)


def check_destination(path: PathLike) -> Path:
    """Raise now any error that `Report.save` would, before the long wait for a report."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".json", ".jsonl", ".html", ".htm"):
        raise ValueError(
            f"A report is saved as .json or .html, and its answers as .jsonl. {path} is neither."
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save the report in.")
    if path.exists() and path.suffix.lower() == ".jsonl":
        if not holds_only_answers(path):
            raise FileExistsError(f"{path} holds more than answers. Choose another name.")
    elif path.exists():
        with path.open(errors="replace") as file:
            start = file.read(1000)
        # A watermark file ends in .json too, and a lost key orphans every text.
        if start and f'"format": "{FORMAT}"' not in start and f">{TITLE}</title>" not in start:
            raise FileExistsError(f"{path} exists and is not a report. Choose another name.")
    return path


def _plain(text: str) -> Text:
    """Text that Rich takes for no markup, and a terminal for no command."""
    return Text(printable(text))
