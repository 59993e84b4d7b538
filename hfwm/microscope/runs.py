"""Generates one answer in the background, so that the page can show progress and cancel."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from hfwm.hook.processor import MarkingProcessor
from hfwm.loading import Model, Tokenizer
from hfwm.microscope.checker import Checker
from hfwm.microscope.form import Settings
from hfwm.results.sentence_trace import Candidate, SentenceTrace
from hfwm.results.token_trace import TokenStep, TokenTrace
from hfwm.running import seeded
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.schemes.watermark import Watermark
from hfwm.tracing.runs import trace
from hfwm.tracing.tracer import StepInputs

# A model's name -> the model and its tokenizer.
type Opener = Callable[[str], tuple[Model, Tokenizer]]
# Torch has one random generator, so two runs at once would both stray from their seeds.
RANDOM_GENERATOR = threading.Lock()
# A run ends once its tab has not asked for so long. A hidden tab still asks once a minute.
SECONDS_UNWATCHED = 150


class StepState(NamedTuple):
    """What one token's step began with."""

    ids: Tensor  # [1, length], the prompt and the answer so far
    random_state: Tensor
    inputs: StepInputs | None  # a whole row of logits, which only the δ slider needs


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """A finished run.

    Attributes:
        states: One for each step of a `TokenTrace`.
        marking: What marked those steps. It gives the context of any step of either answer.
        checker: None for the unmarked answer.
    """

    trace: TokenTrace | SentenceTrace
    model: Model
    tokenizer: Tokenizer
    states: list[StepState]
    marking: MarkingProcessor | None
    checker: Checker | None


class Run:
    """One answer with all that it is made from. It starts at once, in a thread of its own.

    Args:
        watermark: None for the unmarked answer.
        baseline: For a marked run, the unmarked one, which it waits for.

    Attributes:
        answer: Set when the run has finished.
        problem: Set when it has failed.
        steps: Its tokens or candidate sentences so far.
        status: What it is doing, and `share` about how much of it is done.
    """

    def __init__(
        self,
        settings: Settings,
        watermark: Watermark | None,
        opener: Opener,
        baseline: "Run | None" = None,
    ) -> None:
        self.settings, self.watermark = settings, watermark
        self.title = watermark.title if watermark else "No watermark"
        self.answer: Answer | None = None
        self.tokenizer: Tokenizer | None = None
        self.steps: list[TokenStep | Candidate] = []
        self.status, self.share, self.problem = "Waiting for an earlier run", 0.0, ""
        self.is_cancelled, self.watched_at = False, time.monotonic()
        self._thread = threading.Thread(target=self._run, args=(opener, baseline), daemon=True)
        self._thread.start()

    @property
    def is_active(self) -> bool:
        """Whether an answer is still to come."""
        return not (self.answer or self.problem or self.is_cancelled)

    def cancel(self) -> None:
        """Stop at the next token or candidate. A finished run stays as it is."""
        self.is_cancelled |= self.is_active

    def wait(self) -> None:
        """Return when the run's thread has ended."""
        self._thread.join()

    def _run(self, opener: Opener, baseline: "Run | None") -> None:
        try:
            if baseline:
                baseline.wait()
                if baseline.answer is None:
                    self.problem, self.is_cancelled = baseline.problem, baseline.is_cancelled
                    return
            with RANDOM_GENERATOR:
                self._report("Loading the model")
                with _failing_plainly(
                    Exception,
                    f"The model “{self.settings.model}” could not be loaded. Give a folder that "
                    "holds a model and its tokenizer, or a name on the Hugging Face Hub.",
                ):
                    model, self.tokenizer = opener(self.settings.model)
                answer = self._generate(model, self.tokenizer)
                self._report("Finishing")
                self.answer = answer
        except CancelledError:
            self.is_cancelled = True
        except Exception as error:
            self.problem = str(error) or type(error).__name__

    def _generate(self, model: Model, tokenizer: Tokenizer) -> Answer:
        wm, settings, checker = self.watermark, self.settings, None
        if wm:
            self._report(f"Preparing {self.title}")
            with _failing_plainly(
                OSError,
                f"{self.title} could not load what it needs, such as a sentence encoder. Check "
                "the connection and any folder that it names, or choose another method.",
            ):
                checker = Checker(wm, model, tokenizer, settings.prompt)

        states: list[StepState] = []
        marking, keeps_logits = None, wm is not None and wm.mechanism == "green list"
        with seeded(model, settings.seed):
            if isinstance(wm, TokenScheme):
                wm.sample_streams(1, 1)  # as `generate` does before the first step
            random_state = _random_state(model.device)

        def on_step(step: TokenStep | Candidate, inputs: StepInputs | None = None) -> None:
            nonlocal marking, random_state
            self.steps.append(step)
            if inputs:
                states.append(StepState(inputs.ids, random_state, inputs if keeps_logits else None))
                marking, random_state = inputs.marking, _random_state(model.device)
            if isinstance(step, TokenStep) or step.outcome != "rejected":
                n_tokens = 1 if isinstance(step, TokenStep) else len(step.ids)
                self.share += n_tokens / settings.max_new_tokens
            self._report(f"{self.title}: {'token' if inputs else 'candidate'} {len(self.steps)}")

        arguments = {name: value for name, value in asdict(settings).items() if name != "model"}
        found = trace(model, tokenizer, wm=wm, on_step=on_step, **arguments)
        if checker:
            checker.check(found.text)  # its first call compiles, which no click should wait for
        return Answer(found, model, tokenizer, states, marking, checker)

    def _report(self, status: str) -> None:
        if self.is_cancelled or time.monotonic() - self.watched_at > SECONDS_UNWATCHED:
            raise CancelledError
        self.status = status


@contextmanager
def _failing_plainly(kind: type[Exception], message: str) -> Iterator[None]:
    """Give the visitor this message in place of a library's error, which goes to the terminal."""
    try:
        yield
    except kind as error:
        logging.getLogger(__name__).error("%s: %s", type(error).__name__, error)
        raise ValueError(f"{message} The terminal has the details.") from error


def _random_state(device: torch.device) -> Tensor:
    if device.type == "cpu":
        return torch.get_rng_state()
    return torch.get_device_module(device).get_rng_state(device)
