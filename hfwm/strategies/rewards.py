"""Any reward, be it a model or a TRL reward function, as one checked callable."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from hfwm.errors import require
from hfwm.loading import ModelLike, TokenizerLike
from hfwm.strategies.prompts import Prompt, as_chat
from hfwm.strategies.reward_model import RewardModel

DEFAULT_REWARD = "OpenAssistant/reward-model-deberta-v3-base"

type Scores = Iterable[float | None]
type RewardFunction = Callable[..., Scores | Awaitable[Scores]]
type RewardLike = Reward | RewardFunction | ModelLike | tuple[ModelLike, TokenizerLike]


def open_reward(reward: RewardLike, *, trust_remote_code: bool = False) -> "Reward":
    """Take a Hub name or folder, a model, a (model, tokenizer) pair, or a reward function."""
    if isinstance(reward, Reward):
        return reward
    if isinstance(reward, tuple):
        return Reward(RewardModel(*reward, trust_remote_code=trust_remote_code))
    if callable(reward) and not isinstance(reward, torch.nn.Module):
        return Reward(reward)
    try:
        return Reward(RewardModel(reward, trust_remote_code=trust_remote_code))
    except OSError as error:  # transformers' message may name no model, and a call has two
        raise OSError(f"Cannot load the reward model {reward}: {error}") from error


def select_rows(
    columns: Mapping[str, Sequence[object]], rows: Sequence[int], n_prompts: int
) -> dict[str, list[object]]:
    """Pick these prompts' values from the columns of `reward_kwargs`."""
    for name, values in columns.items():
        require(
            hasattr(values, "__len__") and not isinstance(values, str) and len(values) == n_prompts,
            f"reward_kwargs[{name!r}] must be a list with one value for each of the {n_prompts} "
            "prompts. A pipeline makes a call for each batch, so give it one batch at a time.",
        )
    return {name: [values[row] for row in rows] for name, values in columns.items()}


@dataclass(frozen=True)
class Reward:
    """Gives one number for each prompt and completion, or an error that says why not."""

    scorer: RewardFunction

    @property
    def name(self) -> str:
        """What errors call this reward."""
        return getattr(self.scorer, "__name__", type(self.scorer).__name__)

    def __call__(
        self,
        prompts: Sequence[Prompt],
        completions: Sequence[str],
        completion_ids: Sequence[list[int]] | None = None,
        columns: Mapping[str, list[object]] | None = None,
    ) -> list[float]:
        try:
            others = {"completion_ids": completion_ids, **(columns or {})}
            scores = self._score(list(prompts), list(completions), others)
            rewards = [math.nan if score is None else float(score) for score in scores]
        except Exception as error:
            raise RuntimeError(
                f"The reward {self.name} failed to give a number for each completion: "
                f"{type(error).__name__}: {error}. As in TRL, a function gets lists of messages "
                "for a chat and strings for plain text. Pass other columns as reward_kwargs=."
            ) from error
        require(
            len(rewards) == len(completions),
            f"The reward {self.name} gave {len(rewards)} numbers for {len(completions)} "
            "completions.",
        )
        missing = sum(map(math.isnan, rewards))
        require(
            not missing,
            f"The reward {self.name} gave NaN or None for {missing} of {len(rewards)} completions, "
            "so they cannot be ranked. A model in float16 may have overflowed; a function can "
            "reject a completion with -inf.",
        )
        return rewards

    def _score(
        self, prompts: list[Prompt], completions: list[str], others: Mapping[str, object]
    ) -> Scores:
        if isinstance(self.scorer, RewardModel):
            return self.scorer(prompts, completions)

        given = {"prompts": prompts, "completions": completions, **others}
        if not all(isinstance(prompt, str) for prompt in prompts):
            given["prompts"] = [as_chat(prompt) for prompt in prompts]
            given["completions"] = [[{"role": "assistant", "content": c}] for c in completions]
        wanted = inspect.signature(self.scorer).parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in wanted.values()):
            given = {name: value for name, value in given.items() if name in wanted}

        scores = self.scorer(**given)
        if not inspect.isawaitable(scores):
            return scores
        # In a thread, since this one may already be running an event loop, as in a notebook.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, asyncio.wait_for(scores, None)).result()
