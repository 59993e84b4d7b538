"""A result file that appears only when it is whole, and that a later run can go on with."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from hfwm.corpus.formats import JsonLines
from hfwm.corpus.reading import STDIN

CHECKPOINT_SECONDS = 1.0
BAD = "bad"  # the tally's name for rows with an error


class Checkpoint(NamedTuple):
    batches: int = 0
    # Of the settings and all the rows so far, so that two different runs are never joined.
    digest: str = ""
    tally: dict[str, int] = {}  # noqa: RUF012
    size: int = 0


def work_folder(output: Path) -> Path:
    return output.with_name(output.name + ".partial")


def check_output(output: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse an output that would cost the user a file."""
    if not output.parent.is_dir():
        raise ValueError(f"The folder {output.parent} does not exist.")
    if output.is_dir():
        raise ValueError(f"{output} is a folder.")
    for path in inputs:
        if output.exists() and _holds(path, output):
            raise ValueError(f"{output} is an input, and is never overwritten. Choose another -o.")
        if path.resolve().is_relative_to(work_folder(output).resolve()):
            raise ValueError(f"{path} is in the way of {output}. Choose another -o.")
    if output.exists() and not overwrite:
        raise ValueError(f"{output} exists. Pass --overwrite to replace it.")


def _holds(source: Path, file: Path) -> bool:
    with suppress(OSError):
        if source == STDIN:
            return os.path.samestat(os.fstat(sys.stdin.fileno()), file.stat())
        # A folder may hold the file itself, or a link to it.
        return any(p.exists() and p.samefile(file) for p in chain([source], source.rglob("*")))
    return False


class Journal:
    """The batches so far, and a checkpoint that says how many of their bytes to trust."""

    def __init__(self, folder: Path, file: IO[bytes], header: bytes) -> None:
        self.folder, self.file, self.saved_at = folder, file, 0.0
        self.state, path = Checkpoint(), folder / "checkpoint.json"
        try:
            if path.exists():
                self.state = Checkpoint(**json.loads(path.read_bytes()))
            if file.seek(0, os.SEEK_END) < self.state.size:
                raise ValueError("rows are missing")
        except (TypeError, ValueError) as error:
            raise ValueError(f"{folder} is damaged ({error}). Delete it to start anew.") from None
        file.seek(file.truncate(self.state.size))
        if not self.state.batches:
            file.write(header)

    def append(self, data: bytes, state: Checkpoint) -> None:
        self.file.write(data)
        self.state = state._replace(size=self.file.tell())
        if time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS:
            self.save()

    def save(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        new = self.folder / "checkpoint.new"
        new.write_text(json.dumps(self.state._asdict()))
        new.replace(new.with_suffix(".json"))
        self.saved_at = time.monotonic()


@contextmanager
def open_journal(output: Path, kind: JsonLines) -> Iterator[Journal]:
    from filelock import FileLock, Timeout

    folder = work_folder(output)
    folder.mkdir(exist_ok=True)
    if any(path.stem not in ("batches", "checkpoint", "lock") for path in folder.iterdir()):
        raise ValueError(f"{folder} holds other files, and {output} needs it. Choose another -o.")
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another run is writing {output}.") from None
    journal, finished = None, False
    try:
        with lock:
            with (folder / "batches").open("a+b") as file:
                journal = Journal(folder, file, kind.header())
                try:
                    yield journal
                finally:
                    journal.save()
            # A mistyped input or column must not replace good results with its error.
            if set(journal.state.tally) != {BAD}:
                kind.finish(folder / "batches").replace(output)
            finished = True
    finally:
        if finished or (journal and not journal.state.batches):
            shutil.rmtree(folder)
