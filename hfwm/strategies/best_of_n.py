"""Verma, Phan and Trivedi (2025): draw several marked answers, and keep the best by a reward."""

import threading
import warnings
from collections.abc import Callable
from copy import copy
from typing import Any, Self

from torch import Tensor

from hfwm.hook.call import Call
from hfwm.results.ranking import Answer, Ranking
from hfwm.schemes import Gumbel, PermuteAndFlip, SynthID, TextSeal, TextSeal2
from hfwm.strategies.chats import read_prompt
from hfwm.strategies.decoding import Decoding
from hfwm.strategies.reward_model import RewardModel
from hfwm.strategies.rewards import DEFAULT_REWARD, Reward, open_reward
from hfwm.vocabulary import as_text, open_tokenizer


class BestOfN:
    """Pass it as `custom_generate=`, to `generate` or a pipeline, with any watermark or none.

    Args:
        tokenizer: The writing model's.
        reward: A Hub name or folder, a (model, tokenizer) pair, a `RewardModel`, or a TRL reward
            function. With `n=1` it is never loaded.
        n: How many candidates to draw for each sequence that the call returns.
        sampler: A `SentenceSampler` to write the candidates with.
        on_ranking: Called with each `Ranking`. A pipeline makes a call for each batch, and
            `rankings` keeps only the last.
        trust_remote_code: Whether a reward given by name may run its own code.
    """

    def __init__(
        self,
        tokenizer: Any,
        reward: Any = DEFAULT_REWARD,
        n: int = 4,
        *,
        sampler: Any = None,
        on_ranking: Callable[[Ranking], object] | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        if not hasattr(n, "__index__") or n < 1:
            raise ValueError(f"n must be a whole number from 1 up, not {n!r}.")
        if sampler is not None and not hasattr(sampler, "answers"):
            raise TypeError(f"sampler must be a SentenceSampler, not {type(sampler).__name__}.")
        self.tokenizer, self.n = open_tokenizer(tokenizer), int(n)
        self.reward = open_reward(reward, trust_remote_code=trust_remote_code) if n > 1 else None
        self.sampler, self.on_ranking = sampler, on_ranking
        self._last, self._is_settled = threading.local(), False

    @property
    def rankings(self) -> list[Ranking]:
        """One for each sequence that this thread's last call returned."""
        return getattr(self._last, "rankings", [])

    def over(self, sampler: Any) -> Self:
        """A twin that shares `rankings`, and writes with this sampler unless it has its own.

        The first call settles it, so `over(None)` keeps out a sampler that `apply` would add.
        """
        twin = copy(self)
        if not self._is_settled:
            twin.sampler, twin._is_settled = self.sampler or sampler, True
        return twin

    def __call__(self, model: Any, input_ids: Tensor, **arguments: Any) -> Any:
        self._last.rankings = []
        call = Call(model, input_ids, **arguments)
        with call.streaming(getattr(self.sampler, "streamer", None)) as put:
            self._last.rankings = self._rank(call)
            answers = [list(ranking.best.ids) for ranking in self.rankings]
            for token in input_ids.new_tensor(answers[0])[:, None]:
                put(token)
            return call.output(answers)

    def _rank(self, call: Call) -> list[Ranking]:
        if self.n > 1:
            call.require_sampling("BestOfN")
        each = self.n * call.copies
        drawn = self.sampler.answers(call, each) if self.sampler else _draw(call, each)
        rewards = self._score(self.reward, call, drawn) if self.reward else [None] * len(drawn)
        answers = [
            Answer(as_text(self.tokenizer, ids), reward, tuple(ids))
            for ids, reward in zip(drawn, rewards, strict=True)
        ]
        rankings = [Ranking(tuple(answers[i : i + self.n])) for i in range(0, len(drawn), self.n)]
        if self.on_ranking:
            for ranking in rankings:
                self.on_ranking(ranking)
        _warn_of_copies(call, min(ranking.n_distinct for ranking in rankings), self.n)
        return rankings

    def _score(self, reward: Reward, call: Call, drawn: list[list[int]]) -> list[float]:
        """Each prompt's distinct answers are scored once, all in one go."""
        tokenizer, given = self.tokenizer, call.prompt_ids()
        if not all(given) and isinstance(reward.scorer, RewardModel):
            raise ValueError("A reward model has to read the prompt, so pass it as input_ids.")
        read = [read_prompt(tokenizer, ids) for ids in given]

        def completion(row: int, ids: tuple[int, ...]) -> str:
            prompt, begun = read[row]
            goes_on = begun or isinstance(prompt, str)
            # Some tokenizers drop the space that a text starts with, unless it follows another.
            lead = given[row][-8:] if goes_on and not call.model.config.is_encoder_decoder else []
            return begun + as_text(tokenizer, [*lead, *ids])[len(as_text(tokenizer, lead)) :]

        keys = [(index * len(given) // len(drawn), tuple(ids)) for index, ids in enumerate(drawn)]
        distinct = list(dict.fromkeys(keys))
        scores = reward(
            [read[row][0] for row, _ in distinct],
            [completion(*key) for key in distinct],
            [list(ids) for _, ids in distinct],
        )
        score_of = dict(zip(distinct, scores, strict=True))
        return [score_of[key] for key in keys]


def _draw(call: Call, each: int) -> list[list[int]]:
    rows = call.prompts()
    rows.logits()
    # Branches share the prompt, but attend over each other's tokens, so those have to be few.
    new_tokens = each * (call.config.max_length - rows.prompt_length)
    if len(rows.ids) == 1 and each > 1 and new_tokens <= rows.prompt_length + 512:
        rows = rows.branch(each)
    else:
        rows.keep([row for row in range(len(rows.ids)) for _ in range(each)])
    return Decoding(call, rows).finish()


def _warn_of_copies(call: Call, n_distinct: int, n: int) -> None:
    scheme = call.draw.marker and call.draw.marker.scheme
    is_deterministic = (
        type(scheme) in (Gumbel, PermuteAndFlip, SynthID)
        or (isinstance(scheme, TextSeal) and scheme.alpha in (0, 1))
        or (isinstance(scheme, TextSeal2) and scheme.rho == 1)
    )
    if n_distinct < n and is_deterministic:
        warnings.warn(
            f"Only {n_distinct} of {n} candidates were distinct, because under {scheme!r} the key "
            "leaves little to chance. RandomizedGumbel and TextSeal give answers that vary more.",
            stacklevel=2,
        )
