"""Lets the statistical benchmarks read each text once, however many tests and keys they try."""

import hashlib
from pathlib import Path

import numpy as np
from common import load

import hfwm.detection.detector
from hfwm.detection.reader import Reader, Reading


class RememberingReader(Reader):
    folder: Path

    def read(self, documents, prompts):
        contents = repr((self.name, [ids.tolist() for ids in documents], prompts))
        path = self.folder / f"reading-{hashlib.sha256(contents.encode()).hexdigest()[:20]}.npz"
        if not path.exists():
            np.savez(path, **vars(super().read(documents, prompts)))
        return Reading(**np.load(path))


def remember_readings(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    RememberingReader.folder = folder
    hfwm.detection.detector.Reader = RememberingReader


def detector(wm, writer: str, reader: str | None = None, test: str | None = None):
    return hfwm.Detector(wm, load(writer)[1], model=reader and load(reader)[0], test=test)
