"""Writes a study's answers in the background, so that the page can show progress and cancel."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import asdict
from typing import Any

from hfwm.microscope.stages import problem
from hfwm.microscope.study import BASELINE, MAIN_METHODS, SENTENCES, Run, Study, is_listed
from hfwm.results.page import escape
from hfwm.tracing.runs import trace

SECONDS_BETWEEN_REPORTS = 0.3
# A model's name -> the model and its tokenizer.
Opener = Callable[[str], tuple[Any, Any]]
# Torch has one random stream, so two runs at once would both stray from their seeds.
_ONE_AT_A_TIME = threading.Lock()


class Job(threading.Thread):
    def __init__(self, study: Study, method: str, opener: Opener) -> None:
        super().__init__(daemon=True)
        self.study, self.method, self.opener = study, method, opener
        self.status, self.share = "Waiting for an earlier run", 0.0
        self.cancelled, self.error = False, ""

    def run(self) -> None:
        study = self.study
        try:
            with _ONE_AT_A_TIME:
                self._report("Loading the model")
                if study.model is None:
                    study.model, study.tokenizer = self.opener(study.setup.model)
                self._write(BASELINE)
                self._prepare(self.method)
                self._write(self.method)
                # The sentence encoder comes last, since its download may be slow or fail.
                for method in sorted(MAIN_METHODS, key=SENTENCES.__eq__):
                    self._prepare(method)
        except CancelledError:
            pass
        except Exception as error:
            self.error = str(error) or type(error).__name__

    def reports(self) -> Iterator[str]:
        """Its progress as HTML, until it ends or is cancelled."""
        told = ""
        try:
            while self.is_alive() and not self.cancelled:
                if told != self.status:
                    told = self.status
                    yield f'<progress value="{self.share:.3f}"></progress><p>{escape(told)}…</p>'
                self.join(SECONDS_BETWEEN_REPORTS)
        except GeneratorExit:  # the tab was closed
            self.cancelled = True
            raise

    def outcome(self) -> str:
        done = f"{self.method} is ready, under key {self.study.key.fingerprint}."
        words = "Cancelled." if self.cancelled else done
        # The page redraws when its status changes, so no two jobs may end on the same one.
        return (problem(self.error) if self.error else f"<p>{words}</p>") + f"<!--{self.name}-->"

    def _report(self, status: str, share: float = 0.0) -> None:
        if self.cancelled:
            raise CancelledError
        self.status, self.share = status, share

    def _prepare(self, method: str) -> None:
        self._report(f"Preparing the {method} detector", self.share)
        self.study.prepare_detector(method)

    def _write(self, name: str) -> None:
        study, settings = self.study, asdict(self.study.setup)
        if name in study.runs and study.runs[name].trace:
            return
        self._report(f"{name}: starting")
        run = study.runs[name] = Run()
        wm = None if name == BASELINE else study.watermark(name)

        def on_step(step: Any, moment: Any = None) -> None:
            run.feed.append(step)
            if wm and is_listed(name):
                run.moments.append(moment)  # a row of logits each, which only the δ slider needs
            done, unit = len(run.feed), "token"
            if moment is None:
                taken = "".join(c.text for c in run.feed if c.outcome != "rejected")
                done, unit = len(study.tokenizer.tokenize(taken)), "candidate"
            self._report(f"{name}: {unit} {len(run.feed)}", done / study.setup.max_new_tokens)

        del settings["model"]
        run.trace = trace(study.model, study.tokenizer, wm=wm, on_step=on_step, **settings)
