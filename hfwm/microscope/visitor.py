"""What the page's controls do. Each browser tab has a `Visitor` of its own."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

from hfwm.errors import require
from hfwm.keys import Key, new_key
from hfwm.microscope.job import Job, Opener
from hfwm.microscope.study import BASELINE, Setup, Study

MAX_PROMPT = 20_000


class Visitor:
    def __init__(self) -> None:
        self.study: Study | None = None
        self.job: Job | None = None
        self.in_editor: str | None = None  # the method whose answer the right editor holds

    @cached_property
    def throwaway_key(self) -> Key:
        return Key(new_key())

    def begin(self, setup: Setup, key: str, delta: float, centroids: Any) -> None:
        require(setup.model, "Choose a model.")
        require(setup.prompt.strip(), "The prompt is empty.")
        require(len(setup.prompt) <= MAX_PROMPT, f"A prompt may have {MAX_PROMPT:,} characters.")
        is_seed = isinstance(setup.seed, int) and 0 <= setup.seed < 2**53
        require(is_seed, "The seed must be a whole number from 0 to 2⁵³.")
        # A browser sends 2.0 as 2, which transformers refuses.
        setup = replace(setup, temperature=float(setup.temperature))
        secret = Key.parse(key, warn=False) if key.strip() else self.throwaway_key
        self.cancel()
        old, self.study = self.study, Study(setup, secret, delta, centroids, {})
        self.in_editor = None
        if old and old.setup == setup and BASELINE in old.runs:
            self.study.runs[BASELINE] = old.runs[BASELINE]
            # The page shows this answer at once, while the job may still wait for its turn.
            self.study.model, self.study.tokenizer = old.model, old.tokenizer

    def start(self, study: Study, method: str, opener: Opener) -> Job:
        """Write what the study lacks for this method."""
        self.cancel()
        job = self.job = Job(study, method, opener)
        job.start()
        return job

    def cancel(self) -> None:
        if self.job:
            self.job.cancelled = True

    def trace(self, name: str) -> Any:
        return self.study.runs[name].trace if self.study and name in self.study.runs else None

    def draft(self, name: str) -> str:
        """The answer as the visitor last edited it."""
        trace = self.trace(name)
        return self.study.drafts.get(name, trace.text) if self.study and trace else ""

    def export(self, name: str) -> str:
        require(self.trace(name), "There is no finished run to export. Press Run.")
        return json.dumps(self.trace(name).export())

    def watermark_file(self, method: str) -> str:
        if self.study is None:
            raise ValueError("No key is in use yet. Press Run.")
        return self.study.watermark(method).file_text()
