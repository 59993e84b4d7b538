"""Verma, Phan and Trivedi (2025): sample several marked answers, and keep the best by a reward."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Self

from torch import Tensor
from transformers.utils import ModelOutput

from hfwm.errors import require
from hfwm.hook.batch import Copies
from hfwm.hook.strategy_call import StrategyCall
from hfwm.loading import Model, TokenizerLike, open_tokenizer
from hfwm.results.ranking import Answer, Ranking
from hfwm.strategies.decoding import Decoding, LastCall
from hfwm.strategies.prompts import recover_prompt
from hfwm.strategies.reward_model import RewardModel
from hfwm.strategies.rewards import DEFAULT_REWARD, Reward, RewardLike, open_reward, select_rows
from hfwm.strategies.sentence_sampler import SentenceSampler
from hfwm.vocabulary import decode


class BestOfN:
    """Samples several answers and returns the one that a reward ranks highest.

    Pass it as `custom_generate=` to `generate` or a pipeline, with any watermark or none. The
    answer is detected as any other. It is Alignment Resampling (Verma, Phan and Trivedi, 2025).

    A reward function that needs more than the prompt, such as a dataset's column, gets it from the
    call: `reward_kwargs={"solution": [...]}`, with one value for each prompt of the batch.

    Args:
        tokenizer: The generating model's tokenizer, or its name.
        reward: A Hub name or folder, a (model, tokenizer) pair, a `RewardModel`, or a TRL reward
            function. With `n=1` it is never loaded.
        n: How many candidates to sample for each sequence that the call returns.
        sampler: A `SentenceSampler` to generate the candidates with.
        on_ranking: Called with each `Ranking`. A pipeline makes a call for each batch, and
            `rankings` keeps only the last.
        trust_remote_code: Whether a reward that is given by name may run its own code.

    Raises:
        ValueError: If `n` is under 1, or the reward is not a trained model with one label.

    Example:
        >>> def brevity(completions, **kwargs):
        ...     return [-len(completion) for completion in completions]
        >>> best = hfwm.BestOfN(tokenizer, reward=brevity, n=4)
        >>> with hfwm.TextSeal(hfwm.new_key()).apply(pipe):
        ...     replies = pipe("Once upon a time", max_new_tokens=20, custom_generate=best)
        >>> len(best.rankings[0].candidates)
        4
    """

    def __init__(
        self,
        tokenizer: TokenizerLike,
        reward: RewardLike = DEFAULT_REWARD,
        n: int = 4,
        *,
        sampler: SentenceSampler | None = None,
        on_ranking: Callable[[Ranking], object] | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        require(hasattr(n, "__index__") and n >= 1, "n must be a whole number from 1 up.")
        if not isinstance(sampler, SentenceSampler | None):
            raise TypeError(f"sampler must be a SentenceSampler, not {type(sampler).__name__}.")
        self.tokenizer, self.n = open_tokenizer(tokenizer), int(n)
        self.reward = open_reward(reward, trust_remote_code=trust_remote_code) if n > 1 else None
        self.sampler, self.on_ranking = sampler, on_ranking
        self._last_call = LastCall[Ranking]()

    @property
    def rankings(self) -> list[Ranking]:
        """The candidates and rewards of each sequence that this thread's last call returned."""
        return self._last_call.records

    def with_sampler(self, sampler: SentenceSampler) -> Self:
        """Return a twin that shares `rankings`, and has this sampler unless it has one already."""
        twin = copy(self)
        twin.sampler = self.sampler or sampler
        return twin

    def __call__(
        self,
        model: Model,
        input_ids: Tensor,
        reward_kwargs: Mapping[str, Sequence[object]] | None = None,
        **arguments: Tensor,
    ) -> Tensor | ModelOutput:
        self._last_call.records = []
        call = StrategyCall(model, input_ids, **arguments)  # type: ignore[arg-type]
        with call.streaming(self.sampler and self.sampler.streamer) as put:
            self._last_call.records = self._rank(call, reward_kwargs or {})
            answers = [list(ranking.best.ids) for ranking in self.rankings]
            for token in input_ids.new_tensor(answers[0])[:, None]:
                put(token)
            return call.output(answers)

    def __repr__(self) -> str:
        sampler = f", sampler={self.sampler!r}" if self.sampler else ""
        return f"BestOfN(reward={self.reward and self.reward.name}, n={self.n}{sampler})"

    def _rank(self, call: StrategyCall, columns: Mapping[str, Sequence[object]]) -> list[Ranking]:
        if self.n > 1:
            call.require_sampling("BestOfN")
        select_rows(columns, [], len(call.input_ids) // call.copies)  # to fail before the wait
        count = self.n * call.copies
        sampled = self.sampler.answers(call, count) if self.sampler else _sample(call, count)
        rewards = self.reward and self._score(self.reward, call, sampled, columns)
        answers = [
            Answer(decode(self.tokenizer, ids), rewards[index] if rewards else None, tuple(ids))
            for index, ids in enumerate(sampled)
        ]
        rankings = [Ranking(tuple(answers[i : i + self.n])) for i in range(0, len(answers), self.n)]
        if self.on_ranking:
            for ranking in rankings:
                self.on_ranking(ranking)
        _warn_of_copies(call, min(ranking.n_distinct for ranking in rankings), self.n)
        return rankings

    def _score(
        self,
        reward: Reward,
        call: StrategyCall,
        sampled: list[list[int]],
        columns: Mapping[str, Sequence[object]],
    ) -> list[float]:
        """Each prompt's distinct answers are scored once, all in one go."""
        tokenizer, prompt_ids = self.tokenizer, call.prompt_ids()
        require(
            all(prompt_ids) or not isinstance(reward.scorer, RewardModel),
            "A reward model has to read the prompt, so pass it as input_ids.",
        )
        prompts = [recover_prompt(tokenizer, ids) for ids in prompt_ids]

        def completion(row: int, ids: tuple[int, ...]) -> str:
            prompt, answer_start = prompts[row]
            continues_text = answer_start or isinstance(prompt, str)
            # Some tokenizers drop the space that a text starts with, unless it follows another.
            has_lead = continues_text and not call.model.config.is_encoder_decoder
            lead = prompt_ids[row][-8:] if has_lead else []
            return answer_start + decode(tokenizer, [*lead, *ids])[len(decode(tokenizer, lead)) :]

        pairs = [(at * len(prompts) // len(sampled), tuple(ids)) for at, ids in enumerate(sampled)]
        distinct = list(dict.fromkeys(pairs))
        scores = reward(
            [prompts[row][0] for row, _ in distinct],
            [completion(*pair) for pair in distinct],
            [list(ids) for _, ids in distinct],
            select_rows(columns, [row for row, _ in distinct], len(prompts)),
        )
        score_of = dict(zip(distinct, scores, strict=True))
        return [score_of[pair] for pair in pairs]


def _sample(call: StrategyCall, count: int) -> list[list[int]]:
    """`count` answers to each prompt, which the model reads once for all of them."""
    batch = call.prompts()
    batch.logits()
    n_prompts = len(batch.ids)
    # Branches share the prompt, but attend over each other's tokens, so those have to be few.
    new_tokens = count * (call.config.max_length - batch.prompt_length)
    if n_prompts == 1 and count > 1 and new_tokens <= batch.prompt_length + 512:
        batch = batch.branch(count)
    else:
        batch = Copies(batch, [row for row in range(n_prompts) for _ in range(count)])
    batch.candidate_numbers = list(range(count)) * n_prompts
    return Decoding(call, batch).finish()


def _warn_of_copies(call: StrategyCall, n_distinct: int, n: int) -> None:
    marking = call.sampler.marking
    if n_distinct < n and marking and marking.scheme.is_deterministic and marking.scheme.voices < n:
        warnings.warn(
            f"Only {n_distinct} of {n} candidates were distinct, because under {marking.scheme!r} "
            "the key leaves little to chance. RandomizedGumbel and TextSeal give answers that vary "
            "more, and so do more voices.",
            stacklevel=2,
        )
