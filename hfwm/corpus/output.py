"""Where results go: standard output, or a file that appears only when it is whole."""

import json
import marshal
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile

from filelock import FileLock, Timeout

from hfwm.corpus.formats import ResultFormat
from hfwm.corpus.reading import STDIN
from hfwm.corpus.workers import RunStoppedError

SECONDS_PER_PART = 1.0
BAD = "bad"  # The outcome of a row with an error.
_WORK_FILE = re.compile(r"\d+\.part|draft|lock")


class Checkpoint(NamedTuple):
    """How far a run has come.

    Attributes:
        n_batches: How many batches are finished.
        digest: A hash of the settings and those batches, so that two runs are never mixed.
        tally: How many rows had each outcome.
    """

    n_batches: int = 0
    digest: str = ""
    tally: Mapping[str, int] = {}


class StandardOutput:
    """Prints each batch as it comes. Such a run cannot be resumed."""

    checkpoint = Checkpoint()

    def add(self, data: bytes, checkpoint: Checkpoint) -> None:
        """Print an encoded batch."""
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    def revise(self, batches: Iterable[bytes]) -> None:
        """Print the batches that were held back for a second pass."""
        for data in batches:
            self.add(data, self.checkpoint)


class Spool:
    """Batches in a temporary file that has no name. It can be iterated many times, even at once."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or Path(tempfile.gettempdir())
        with _writing_to(self._folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (`close` closes it)

    def __iter__(self) -> Iterator[bytes]:
        place = 0
        while self._file.seek(place) < self._file.seek(0, os.SEEK_END):
            self._file.seek(place)
            data = marshal.load(self._file)
            place = self._file.tell()
            yield data

    def add(self, data: bytes, checkpoint: Checkpoint | None = None) -> None:
        """Append an encoded batch."""
        with _writing_to(self._folder):
            marshal.dump(data, self._file)
            self._file.flush()

    def close(self) -> None:
        """Delete the file."""
        with suppress(OSError):  # it may still try to write
            self._file.close()


class Parts:
    """The finished batches of a run, in numbered files. Iterating yields each file's batches.

    A part is a zip file, for its checksum, of about a second's batches and the checkpoint after
    them. It is renamed into place once it is whole, so a crash never leaves half of one.

    Raises:
        ValueError: If the parts of an earlier run are damaged.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.checkpoint = folder, Checkpoint()
        self.n_saved, self._saved_at = sum(1 for _ in folder.glob("*.part")), 0.0
        self.revised: Spool | None = None
        self._unsaved: list[tuple[bytes, Checkpoint]] = []
        try:
            for number in range(self.n_saved):
                self._read(number, "batches")
                self.checkpoint = Checkpoint(*json.loads(self._read(number, "checkpoint")))
        except (BadZipFile, FileNotFoundError, KeyError):
            raise ValueError(f"{folder} is damaged. Delete it to start anew.") from None

    def __iter__(self) -> Iterator[bytes]:
        return (self._read(number, "batches") for number in range(self.n_saved))

    def add(self, data: bytes, checkpoint: Checkpoint) -> None:
        """Take the next encoded batch, and save a part if one is due."""
        self._unsaved.append((data, checkpoint))
        if time.monotonic() - self._saved_at >= SECONDS_PER_PART:
            self.save()

    def save(self) -> None:
        """Save the batches since the last part as a new one."""
        if not self._unsaved:
            return
        checkpoint = self._unsaved[-1][1]
        with _writing_to(self.folder):
            with _synced(self.folder / "draft") as file, ZipFile(file, "w") as part:
                part.writestr("batches", b"".join(data for data, _ in self._unsaved))
                part.writestr("checkpoint", json.dumps(checkpoint))
            (self.folder / "draft").replace(self.folder / f"{self.n_saved}.part")
        self.n_saved, self.checkpoint, self._unsaved = self.n_saved + 1, checkpoint, []
        self._saved_at = time.monotonic()

    def revise(self, batches: Iterable[bytes]) -> None:
        """Take the batches that are to be written in place of these. They are not saved."""
        self.revised = Spool(self.folder)
        for data in batches:
            self.revised.add(data)

    def _read(self, number: int, member: str) -> bytes:
        with ZipFile(self.folder / f"{number}.part") as part:
            return part.read(member)


@contextmanager
def open_parts(output: Path, output_format: ResultFormat, overwrite: bool) -> Iterator[Parts]:
    """Start or resume the parts of `output`, and join them into it if the block ends normally.

    Raises:
        ValueError: If another run is writing `output`, or if it exists without `overwrite`.
        RunStoppedError: If a write fails.
    """
    with _locked_work_folder(output) as folder, ExitStack() as stack:
        # Another run may have ended since the command first looked.
        check_output(output, [], overwrite)
        parts = Parts(folder)
        try:
            yield parts
        finally:
            if parts.revised:
                stack.callback(parts.revised.close)
            parts.save()
        # A mistyped input or column must not replace good results with its error.
        if set(parts.checkpoint.tally) != {BAD}:
            with _writing_to(output):
                with _synced(folder / "draft") as file:
                    output_format.join(parts.revised or parts, file)
                _publish(folder / "draft", output, overwrite)
        for path in folder.glob("*.part"):
            path.unlink()


def work_folder(output: Path) -> Path:
    """Name the folder that holds the parts of `output`."""
    return output.with_name(output.name + ".partial")


def check_output(output: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    """Raise ValueError for an output that has no folder, or that would cost the user a file."""
    if not output.parent.is_dir():
        raise ValueError(f"The folder {output.parent} does not exist.")
    if output.is_dir():
        raise ValueError(f"{output} is a folder.")
    for path in inputs:
        if output.exists() and _is_read_from(path, output):
            raise ValueError(f"{output} is an input, and is never overwritten. Choose another -o.")
        if path.resolve().is_relative_to(work_folder(output).resolve()):
            raise ValueError(f"{path} is in the way of {output}. Choose another -o.")
    if os.path.lexists(output) and not overwrite:
        raise ValueError(f"{output} exists. Pass --overwrite to replace it.")


def _is_read_from(source: Path, file: Path) -> bool:
    with suppress(OSError):
        if source == STDIN:
            return os.path.samestat(os.fstat(sys.stdin.fileno()), file.stat())
        # A folder may hold the file itself, or a link to it.
        return any(p.exists() and p.samefile(file) for p in chain([source], source.rglob("*")))
    return False


@contextmanager
def _locked_work_folder(output: Path) -> Iterator[Path]:
    """Keep other runs out of the folder, and remove it afterwards unless it has parts."""
    folder = work_folder(output)
    folder.mkdir(exist_ok=True)
    if not all(_WORK_FILE.fullmatch(path.name) for path in folder.iterdir()):
        raise ValueError(f"{folder} holds other files. Move it away, or choose another -o.")
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another run is writing {output}.") from None
    try:
        with lock:
            try:
                yield folder
            finally:
                with suppress(OSError):
                    (folder / "draft").unlink(missing_ok=True)
                    if not any(folder.glob("*.part")):
                        (folder / "lock").unlink()
    finally:
        with suppress(OSError):
            folder.rmdir()


def _publish(draft: Path, output: Path, overwrite: bool) -> None:
    try:
        if not overwrite:
            try:
                # Unlike a rename, a link fails if the name is taken, with no moment in between.
                output.hardlink_to(draft)
                return
            except OSError:
                # Some file systems have no links. If the name is taken, this fails as well.
                output.touch(exist_ok=False)
        draft.replace(output)
    except FileExistsError:
        raise ValueError(
            f"{output} appeared during the run, and was left as it is. The results are kept in "
            f"{draft.parent}: move {output} away or add --overwrite, and repeat the command."
        ) from None


@contextmanager
def _synced(path: Path) -> Iterator[IO[bytes]]:
    # After a crash, an old draft may still be a link to a published file.
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunStoppedError(f"Cannot write to {path}: {error.strerror or error}.") from error
