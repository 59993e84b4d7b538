"""`hfwm.WatermarkCallback`: how well the mark holds on a model while it trains."""

import random
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean, median
from typing import NamedTuple, Self

import numpy as np
from transformers import Trainer, TrainerCallback

from hfwm.detection.inputs import checked_texts
from hfwm.errors import require
from hfwm.evaluation.measures import detector_for
from hfwm.evaluation.writing import checked_settings, write
from hfwm.loading import TokenizerLike, open_tokenizer
from hfwm.running import running, seeded
from hfwm.schemes.watermark import Watermark
from hfwm.strategies.prompts import Prompt, checked_prompts
from hfwm.strategies.rewards import Reward, RewardLike, open_reward, select_rows
from hfwm.training.radioactive import checked_scheme, radioactivity

NOT_ATTACHED = "Add this callback by WatermarkCallback(...).attach(trainer), not by callbacks=."


class Outcome(NamedTuple):
    """Of one prompt's marked and unmarked answers."""

    detected: bool
    log10_p: float
    tokens: int
    false_positive: bool
    reward_gap: float


class WatermarkCallback(TrainerCallback):
    """Watches how well the mark holds on a model while it trains.

    Fine-tuning often makes a model surer of itself, and a sure model carries less of a mark. At
    each evaluation this answers your prompts with and without the mark, and logs the figures as
    `eval_watermark_*` metrics, which docs/training.md lists. Training itself is untouched.

    Args:
        wm: The watermark.
        prompts: A few dozen strings or chats like your users'.
        tokenizer: Needed if the trainer has no `processing_class`.
        reward: Anything that `BestOfN` takes, to compare marked and unmarked answers by.
        reward_kwargs: More arguments for a reward function, each with one value for each prompt.
        radioactivity_texts: Marked texts, for `hfwm.radioactivity` on the model in training.
        max_new_tokens: The longest that an answer may be.
        fpr: The false-positive rate at which answers are flagged.
        batch_size: How many prompts are answered at once.
        seed: The same at every evaluation, so that the figures move with the model alone.
        name: Takes the place of "watermark" in the metrics, to tell several callbacks apart.
        **settings: For `generate`, such as `temperature`. Use those that you serve with.

    Raises:
        ValueError: If a prompt is empty, or a setting cannot be used.

    Example:
        >>> from transformers import Trainer, TrainingArguments
        >>> rows = [{"input_ids": [5, 6, 7], "labels": [5, 6, 7]}]
        >>> arguments = TrainingArguments("out", eval_strategy="epoch", use_cpu=True)
        >>> trainer = Trainer(model, arguments, eval_dataset=rows, processing_class=tokenizer)
        >>> callback = hfwm.WatermarkCallback(hfwm.TextSeal(hfwm.new_key()), ["Once upon a time"])
        >>> callback = callback.attach(trainer)
    """

    def __init__(
        self,
        wm: Watermark,
        prompts: Iterable[Prompt],
        *,
        tokenizer: TokenizerLike | None = None,
        reward: "RewardLike | None" = None,
        reward_kwargs: Mapping[str, Sequence[object]] | None = None,
        radioactivity_texts: Iterable[str] = (),
        max_new_tokens: int = 200,
        fpr: float = 1e-3,
        batch_size: int = 16,
        seed: int = 0,
        name: str = "watermark",
        **settings: object,
    ) -> None:
        self.wm, self.prompts, self.tokenizer = wm, checked_prompts(prompts), tokenizer
        self.texts = checked_texts(radioactivity_texts, "radioactivity_texts")
        if self.texts:
            checked_scheme(wm)
        require(batch_size >= 1, "batch_size must be at least 1.")
        self.settings = checked_settings(settings | {"max_new_tokens": max_new_tokens})
        self.fpr, self.batch_size, self.seed, self.name = fpr, batch_size, seed, name
        self.reward_kwargs = reward_kwargs or {}
        select_rows(self.reward_kwargs, [], len(self.prompts))  # to fail before training starts
        self.trainer: Trainer = None
        self._given_reward = reward
        self._reward: Reward | None = None
        self._latest: dict[str, float] = {}
        self._latest_step: int | None = None

    def attach(self, trainer: Trainer) -> Self:
        """Join a trainer. Use this in place of `callbacks=`, which gives no way to log metrics.

        Args:
            trainer: A `Trainer`, or one of TRL's.

        Returns:
            This callback.

        Raises:
            TypeError: If the trainer's model generates no text.
        """
        tokenizer = trainer.processing_class if self.tokenizer is None else self.tokenizer
        require(tokenizer is not None, "The trainer has no processing_class: pass tokenizer=.")
        if not hasattr(trainer.model, "generate"):
            raise TypeError(f"{type(trainer.model).__name__} generates no text to mark.")
        others = [other for other in trainer.callback_handler.callbacks if other is not self]
        taken = [other.name for other in others if isinstance(other, WatermarkCallback)]
        require(self.name not in taken, "A second WatermarkCallback needs a name= of its own.")
        self.tokenizer, self.trainer = open_tokenizer(tokenizer), trainer
        with self._isolated():  # loading a model uses random numbers too
            detector_for(self.wm, self.tokenizer, None, self.fpr)
            self._reward = None if self._given_reward is None else open_reward(self._given_reward)
        # First, so that early stopping and the notebook's table see the metrics.
        trainer.callback_handler.callbacks[:] = [self, *others]
        return self

    def on_train_begin(self, *_: object, **__: object) -> None:
        """Try one step now, so that a mistake does not wait for the first evaluation."""
        require(self.trainer, NOT_ATTACHED)
        if self.trainer.args.eval_strategy == "no" and not self.trainer.args.eval_on_start:
            warnings.warn(
                "WatermarkCallback measures at each evaluation, and this trainer never evaluates. "
                'Set eval_strategy="steps" or "epoch" and give it an eval_dataset.',
                stacklevel=2,
            )
        model, longest = self.trainer.model, max(self.prompts, key=lambda prompt: len(str(prompt)))
        write(model, self.tokenizer, [longest], self.wm, self.settings | {"max_time": 0.0})
        if self.texts:
            with self._isolated():
                radioactivity(model, self.tokenizer, self.wm, [""])

    def on_evaluate(self, *_: object, metrics: dict[str, float], **__: object) -> None:
        """Measure, log the figures, and add them to the evaluation's metrics."""
        require(self.trainer, NOT_ATTACHED)
        # With a dict of datasets, one evaluation comes here once for each.
        datasets = self.trainer.eval_dataset
        later = list(datasets)[1:] if isinstance(datasets, dict) else []
        is_later = any(f"eval_{name}_runtime" in metrics for name in later)
        step = self.trainer.state.global_step
        if not is_later or step != self._latest_step:
            with self._isolated():
                self._latest = {f"eval_{self.name}_{k}": v for k, v in self._measure().items()}
            self._latest_step = step
            self.trainer.log(dict(self._latest))
        metrics.update(self._latest)

    def _measure(self) -> dict[str, float]:
        from accelerate.utils import gather_object

        trainer, rows, seed = self.trainer, range(len(self.prompts)), self.seed
        # Where the weights are sharded, every process must take part in every forward pass.
        if not (trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled):
            rows = rows[trainer.args.process_index :: trainer.args.world_size]
            seed += trainer.args.process_index
        outcomes = gather_object(self._outcomes(rows, seed) if rows else [])
        log10_p = [outcome.log10_p for outcome in outcomes]
        figures = {
            "detected": fmean(outcome.detected for outcome in outcomes),
            "median_log10_p": median(log10_p),
            "evidence_per_token": abs(sum(log10_p)) / max(1, sum(o.tokens for o in outcomes)),
            "false_positives": fmean(outcome.false_positive for outcome in outcomes),
        }
        if self._reward is not None:
            figures["reward_gap"] = sum(outcome.reward_gap for outcome in outcomes) / len(outcomes)
        if self.texts:
            found = radioactivity(trainer.model, self.tokenizer, self.wm, self.texts)
            # All processes must hold the same figure, or one could stop early without the rest.
            figures["radioactivity_log10_p"] = gather_object([found.log10_p])[0]
        return figures

    def _outcomes(self, rows: range, seed: int) -> list[Outcome]:
        prompts = [self.prompts[row] for row in rows]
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
        if self._reward is not None:
            columns = select_rows(self.reward_kwargs, rows, len(self.prompts))
            rewards = (self._reward(prompts, arm.texts, arm.ids, columns) for arm in arms)
            gaps = [with_mark - without for with_mark, without in zip(*rewards, strict=True)]
        return [
            Outcome(marked.is_watermarked, marked.log10_p, len(ids), unmarked.is_watermarked, gap)
            for marked, ids, unmarked, gap in zip(found, arms[0].ids, false, gaps, strict=True)
        ]

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """Keep training's random numbers out of reach, also from a reward function."""
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            with seeded(self.trainer.model, self.seed), running(self.trainer.model, exact=True):
                yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
