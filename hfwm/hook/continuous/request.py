"""What marking keeps of one request, for as long as the manager keeps the request."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from transformers.generation.logits_process import LogitsProcessor

from hfwm.hook.processor import MarkingRule
from hfwm.hook.receipts import Listener
from hfwm.hook.witness import Step
from hfwm.sampling.filters import Filters
from hfwm.sampling.spans import MAX_DELIMITER_LENGTH, Spans

if TYPE_CHECKING:
    from transformers.generation.continuous_batching.requests import RequestState

# The keyword of `add_request`. A `Request` takes its value's place in the request's state.
KEYWORD = "watermarking_config"


@dataclass(frozen=True)
class Settings:
    """How a request is sampled. Requests with equal settings take their step together.

    Attributes:
        scheme: The watermark, with any payload set to 0, or None to sample plainly.
        sampling: The temperature, top-k and top-p that the request set for itself.
        filters: What those and the manager's config come to, and `remaining` the rarer filters.
    """

    scheme: MarkingRule | None
    sampling: dict[str, float]
    filters: Filters = field(compare=False)
    remaining: Sequence[LogitsProcessor] = field(compare=False)
    spans: Spans | None = field(default=None, compare=False)


@dataclass(eq=False)
class Request:
    """One answer in the making. The manager copies it when it forks or restarts the request.

    Attributes:
        watermark: With this request's payload.
        listeners: Who gets its receipt. `steps` is kept only if somebody does.
        stream: [1], the voice and payload, if the scheme has such.
        ids: As much of the prompt as marking looks at, and then the answer, but for the last token.
        prompt_length: How many of `ids` come before the answer.
    """

    settings: Settings
    watermark: MarkingRule | None = None
    listeners: Sequence[Listener] = ()
    steps: list[Step] = field(default_factory=list)
    request_id: str | None = None
    stream: Tensor | None = None
    ids: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long, device="cpu"))
    prompt_length: int = 0

    def follow(self, state: "RequestState") -> None:
        """Catch up with a request that is about to get a token.

        Its last token is left to the device. Under asynchronous batching, the host has not got it.
        """
        scheme = self.watermark
        if self.request_id != state.request_id:  # a new request, or a fork, which gets a new voice
            self.request_id = state.request_id
            self.stream = scheme.sample_streams(1, 1) if scheme else None
        # A restart moves the answer so far into `initial_tokens`.
        initial, generated = state.initial_tokens, state.generated_tokens
        prompt_length = state._true_initial_tokens or len(initial)
        reads_prompt = scheme and scheme.deduplicate_contexts == "all"
        dropped = 0 if reads_prompt else max(0, prompt_length - MAX_DELIMITER_LENGTH)
        self.prompt_length = prompt_length - dropped

        start, stop = dropped + len(self.ids), state.position_offset - 1
        in_generated = slice(max(0, start - len(initial)), max(0, stop - len(initial)))
        new = self.ids.new_tensor(initial[start:stop] + generated[in_generated])
        self.ids = torch.cat([self.ids, new])
        if dropped + len(self.ids) != stop:
            raise RuntimeError(
                "hfwm lost track of a request. Upgrade it, if transformers is newer."
            )

    @property
    def n_generated(self) -> int:
        """How long the answer is, with the last token."""
        return len(self.ids) + 1 - self.prompt_length

    def __deepcopy__(self, memo: object) -> Self:
        twin = copy(self)
        twin.steps = list(self.steps)
        return twin
