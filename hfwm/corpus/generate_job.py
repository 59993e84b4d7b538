"""Answers each row's prompt with marked text."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from hfwm.corpus.formats import Record
from hfwm.corpus.job import LOCK, Job
from hfwm.corpus.prompts import is_empty
from hfwm.corpus.rows import Row


@dataclass(frozen=True, kw_only=True)
class Generate(Job):
    model: str
    sampling: tuple[tuple[str, Any], ...]
    best_of: int
    reward: str | None
    seed: int | None
    batch_size: int

    columns: ClassVar[Mapping[str, str]] = {"prompt": "string", "text": "string"}

    def open(self) -> Any:
        from hfwm.models import open_model
        from hfwm.schemes import KSemStamp
        from hfwm.strategies.answers import answers
        from hfwm.strategies.best_of_n import BestOfN
        from hfwm.strategies.rewards import DEFAULT_REWARD
        from hfwm.vocabulary import open_tokenizer

        [wm], tokenizer = self.watermarks(), open_tokenizer(self.model)
        if isinstance(wm, KSemStamp):
            wm.ready()
        if wm.pin:
            wm.pin.check(tokenizer)
        settings = dict(self.sampling)
        if self.best_of > 1:
            reward = self.reward or DEFAULT_REWARD
            settings["custom_generate"] = BestOfN(tokenizer, reward=reward, n=self.best_of)
        return partial(answers, open_model(self.model), tokenizer, wm=wm, **settings)

    def is_full(self, rows: int, characters: int) -> bool:
        return rows >= self.batch_size

    def answers(self, prompts: list[Any], place: str = "") -> list[str]:
        """With a seed, the draws depend on the place alone, so a resumed run repeats them."""
        import torch

        with LOCK:
            answer = self.opened()
            seed = torch.seed() if self.seed is None else self.seed + zlib.crc32(place.encode())
            torch.manual_seed(seed % 2**64)
            return answer(prompts)

    def records(self, rows: list[Row]) -> list[Record]:
        from jinja2 import TemplateError

        self.opened()  # so that a bad setting stops the run, and is not blamed on each row
        prompts = [row.texts[0] for row in rows]
        try:
            if any(map(is_empty, prompts)):
                raise ValueError("The prompt is empty.")
            texts = self.answers(prompts, ascii((rows[0].file, rows[0].number)))
        except (TemplateError, TypeError, ValueError) as error:
            if len(rows) == 1:
                return [{"prompt": prompts[0], "text": None, "error": str(error)}]
            half = len(rows) // 2
            return self.records(rows[:half]) + self.records(rows[half:])
        return [{"prompt": p, "text": text} for p, text in zip(prompts, texts, strict=True)]
