"""Any reward, be it a model or a TRL reward function, as one checked callable."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hfwm.strategies.answers import Prompt
from hfwm.strategies.chats import as_chat, as_words
from hfwm.strategies.reward_model import RewardModel

DEFAULT_REWARD = "OpenAssistant/reward-model-deberta-v3-base"


def open_reward(reward: Any = DEFAULT_REWARD, *, trust_remote_code: bool = False) -> "Reward":
    """Take a Hub name or folder, a model, a (model, tokenizer) pair, or a reward function."""
    if isinstance(reward, Reward):
        return reward
    if isinstance(reward, tuple):
        return Reward(RewardModel(*reward, trust_remote_code=trust_remote_code))
    if isinstance(reward, torch.nn.Module) or not callable(reward):
        try:
            return Reward(RewardModel(reward, trust_remote_code=trust_remote_code))
        except OSError as error:  # transformers' message may name no model, and a call has two
            raise OSError(f"Cannot load the reward model {reward}: {error}") from error
    return Reward(reward)


@dataclass(frozen=True)
class Reward:
    """Gives one number for each prompt and completion, or an error that says why not."""

    scorer: Callable[..., Any]

    def __call__(
        self,
        prompts: Sequence[Prompt],
        completions: Sequence[str],
        completion_ids: Sequence[list[int]] | None = None,
    ) -> list[float]:
        name = getattr(self.scorer, "__name__", type(self.scorer).__name__)
        try:
            scores = self._score(list(prompts), list(completions), completion_ids)
            rewards = [math.nan if score is None else float(score) for score in scores]
        except Exception as error:
            raise RuntimeError(
                f"The reward {name} failed to give a number for each completion: "
                f"{type(error).__name__}: {error}"
            ) from error
        if len(rewards) != len(completions):
            raise ValueError(
                f"The reward {name} gave {len(rewards)} numbers for {len(completions)} completions."
            )
        if missing := sum(map(math.isnan, rewards)):
            raise ValueError(
                f"The reward {name} gave NaN or None for {missing} of {len(rewards)} completions, "
                "so they cannot be ranked. A model in float16 may have overflowed; a function "
                "can reject a completion with -inf."
            )
        return rewards

    def _score(self, prompts: list[Prompt], completions: list[str], ids: Any) -> Any:
        if isinstance(self.scorer, RewardModel):
            return self.scorer(prompts, completions)
        # TRL's functions are written for strings or for messages, and do not say which. Strings
        # go first: `len(completion)` would be silently wrong on messages, while
        # `completion[0]["content"]` cannot work on a string.
        try:
            return self._call(list(map(as_words, prompts)), completions, ids)
        except (TypeError, AttributeError) as error:
            replies = [[{"role": "assistant", "content": text}] for text in completions]
            try:
                return self._call(list(map(as_chat, prompts)), replies, ids)
            except (TypeError, AttributeError) as second:
                raise TypeError(f"on strings, {error}; on messages, {second}") from error

    def _call(self, prompts: list[Any], completions: list[Any], ids: Any) -> Any:
        given = {"prompts": prompts, "completions": completions, "completion_ids": ids}
        wanted = inspect.signature(self.scorer).parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in wanted.values()):
            given = {name: value for name, value in given.items() if name in wanted}
        return self.scorer(**given)
