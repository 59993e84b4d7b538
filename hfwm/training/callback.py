"""`hfwm.WatermarkCallback`: how well the mark holds on a model while it trains."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import fmean, median
from typing import Any, NamedTuple, Self

import numpy as np
from transformers import TrainerCallback

from hfwm.errors import require
from hfwm.evaluation.measures import detector_for
from hfwm.evaluation.writing import checked_prompts, checked_settings, checked_texts, write
from hfwm.models import eval_mode, seeded
from hfwm.strategies.answers import Prompt
from hfwm.strategies.rewards import open_reward
from hfwm.training.radioactive import check_scheme, radioactivity
from hfwm.vocabulary import open_tokenizer

NOT_ATTACHED = "Add this callback by WatermarkCallback(...).attach(trainer), not by callbacks=."


class Outcome(NamedTuple):
    """Of one prompt's marked and unmarked answers."""

    detected: bool
    log10_p: float
    tokens: int
    false_positive: bool
    reward_gap: float


class WatermarkCallback(TrainerCallback):
    """At each evaluation, answers `prompts` with and without the mark, and logs the figures.

    Start it with `.attach(trainer)`. docs/training.md lists the `eval_watermark_*` metrics.

    Args:
        tokenizer: Needed if the trainer has no `processing_class`.
        reward: Anything that `BestOfN` takes as its reward.
        radioactivity_texts: Marked texts, for `hfwm.radioactivity` on the model in training.
        name: Takes the place of "watermark" in the metrics, to tell several callbacks apart.
        settings: For `generate`, such as `temperature`.
    """

    def __init__(
        self,
        wm: Any,
        prompts: Iterable[Prompt],
        *,
        tokenizer: Any = None,
        reward: Any = None,
        radioactivity_texts: Iterable[str] = (),
        max_new_tokens: int = 200,
        fpr: float = 1e-3,
        batch_size: int = 16,
        seed: int = 0,
        name: str = "watermark",
        **settings: Any,
    ) -> None:
        self.wm, self.prompts, self.tokenizer = wm, checked_prompts(prompts), tokenizer
        self.texts = checked_texts(radioactivity_texts, "radioactivity_texts")
        if self.texts:
            check_scheme(wm)
        require(batch_size >= 1, "batch_size must be at least 1.")
        self.settings = checked_settings(settings | {"max_new_tokens": max_new_tokens})
        self.reward, self.fpr, self.batch_size, self.seed = reward, fpr, batch_size, seed
        self.name = name
        self.trainer: Any = None
        self._latest: dict[str, float] = {}
        self._latest_step: int | None = None

    def attach(self, trainer: Any) -> Self:
        """Join a `Trainer`, or one of TRL's."""
        tokenizer = trainer.processing_class if self.tokenizer is None else self.tokenizer
        require(tokenizer is not None, "The trainer has no processing_class: pass tokenizer=.")
        if not hasattr(trainer.model, "generate"):
            raise TypeError(f"{type(trainer.model).__name__} generates no text to mark.")
        others = [own for own in trainer.callback_handler.callbacks if own is not self]
        taken = [own.name for own in others if isinstance(own, WatermarkCallback)]
        require(self.name not in taken, "A second WatermarkCallback needs a name= of its own.")
        self.tokenizer, self.trainer = open_tokenizer(tokenizer), trainer
        with self._apart():  # loading a model draws random numbers too
            detector_for(self.wm, self.tokenizer, None, self.fpr)
            self.reward = None if self.reward is None else open_reward(self.reward)
        # First, so that early stopping and the notebook's table see the metrics.
        trainer.callback_handler.callbacks[:] = [self, *others]
        return self

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        """Try one step now, so that a mistake does not wait for the first evaluation."""
        require(self.trainer, NOT_ATTACHED)
        model, longest = self.trainer.model, max(self.prompts, key=lambda prompt: len(str(prompt)))
        write(model, self.tokenizer, [longest], self.wm, self.settings | {"max_time": 0.0})
        if self.texts:
            with self._apart():
                radioactivity(model, self.tokenizer, self.wm, [""])

    def on_evaluate(self, *_: Any, metrics: dict[str, float], **__: Any) -> None:
        require(self.trainer, NOT_ATTACHED)
        # With a dict of datasets, one evaluation comes here once for each.
        datasets = self.trainer.eval_dataset
        later = list(datasets)[1:] if isinstance(datasets, dict) else []
        is_later = any(f"eval_{name}_runtime" in metrics for name in later)
        step = self.trainer.state.global_step
        if not is_later or step != self._latest_step:
            with self._apart():
                self._latest = {f"eval_{self.name}_{k}": v for k, v in self._measure().items()}
            self._latest_step = step
            self.trainer.log(dict(self._latest))
        metrics.update(self._latest)

    def _measure(self) -> dict[str, float]:
        from accelerate.utils import gather_object

        trainer, prompts, seed = self.trainer, self.prompts, self.seed
        # Where the weights are sharded, every process must take part in every forward pass.
        if not (trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled):
            prompts = prompts[trainer.args.process_index :: trainer.args.world_size]
            seed += trainer.args.process_index
        outcomes = gather_object(self._outcomes(prompts, seed) if prompts else [])
        log10_p = [outcome.log10_p for outcome in outcomes]
        figures = {
            "detected": fmean(outcome.detected for outcome in outcomes),
            "median_log10_p": median(log10_p),
            "evidence_per_token": abs(sum(log10_p)) / max(1, sum(o.tokens for o in outcomes)),
            "false_positives": fmean(outcome.false_positive for outcome in outcomes),
        }
        if self.reward is not None:
            figures["reward_gap"] = sum(outcome.reward_gap for outcome in outcomes) / len(outcomes)
        if self.texts:
            found = radioactivity(trainer.model, self.tokenizer, self.wm, self.texts)
            # All processes must hold the same figure, or one could stop early without the rest.
            figures["radioactivity_log10_p"] = gather_object([found.log10_p])[0]
        return figures

    def _outcomes(self, prompts: list[Prompt], seed: int) -> list[Outcome]:
        arms = [
            write(
                self.trainer.model,
                self.tokenizer,
                prompts,
                wm,
                self.settings,
                self.batch_size,
                seed,
            )
            for wm in (self.wm, None)
        ]
        # Made anew each time, because a pickled detector would hold the key.
        detector = detector_for(self.wm, self.tokenizer, None, self.fpr)
        found, false = (detector.detect_batch(arm.texts) for arm in arms)
        gaps = [0.0] * len(prompts)
        if self.reward is not None:
            rewards = (self.reward(prompts, arm.texts, arm.ids) for arm in arms)
            gaps = [with_mark - without for with_mark, without in zip(*rewards, strict=True)]
        return [
            Outcome(own.is_watermarked, own.log10_p, len(ids), other.is_watermarked, gap)
            for own, ids, other, gap in zip(found, arms[0].ids, false, gaps, strict=True)
        ]

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """Keep training's random numbers out of reach, also from a reward function."""
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            with seeded(self.trainer.model, self.seed), eval_mode(self.trainer.model):
                yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
