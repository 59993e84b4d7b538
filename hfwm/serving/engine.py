"""The chat server's model, which `transformers serve` keeps in a process of its own."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from torch import Tensor
from transformers import GenerationConfig, PretrainedConfig
from transformers.cli.serving.model_manager import ModelLoader
from transformers.generation.continuous_batching import ContinuousBatchingManager
from transformers.generation.streamers import BaseStreamer

from hfwm.hook.applied import Applied
from hfwm.loading import Model, Tokenizer
from hfwm.results.receipt import Receipt
from hfwm.schemes.files import loads
from hfwm.schemes.watermark import Watermark

# Below these, nearly every token is the likeliest one, which leaves no room for a mark.
LEAST_TEMPERATURE = LEAST_TOP_P = 0.1


@dataclass(frozen=True)
class Ticket:
    """What the server has decided about a request. No client can make one."""

    request_id: str
    is_marked: bool

    def print_receipt(self, receipt: Receipt) -> None:
        """Write one line of JSON to standard output."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        record = {"time": time} | replace(receipt, request_id=self.request_id).to_dict()
        print(json.dumps(record) + "\n", end="", flush=True)


class TicketedIds(list[int]):
    """A prompt with its ticket. Under batching, nothing else of a request gets to the model."""

    ticket: Ticket


def is_greedy(config: object) -> bool:
    """Whether these settings are greedy decoding, or as good as that."""
    temperature, top_p = (getattr(config, name) for name in ("temperature", "top_p"))
    return (
        not getattr(config, "do_sample", False)
        or getattr(config, "top_k", None) == 1
        or (temperature is not None and temperature < LEAST_TEMPERATURE)
        or (top_p is not None and top_p < LEAST_TOP_P)
    )


class MarkedLoader(ModelLoader):
    """Loads the model with the watermark on.

    Args:
        watermark: It goes to the model's process as its file's text, since a pickle has no key.
        options: Those of `ModelLoader`.
    """

    def __init__(self, watermark: Watermark, **options: object) -> None:
        super().__init__(**options)
        self._file_text = watermark.file_text()

    def load_config(self, model_id: str) -> tuple[PretrainedConfig, GenerationConfig]:
        config, generation_config = super().load_config(model_id)
        _sample_by_default(generation_config)
        return config, generation_config

    def load_model_and_processor(
        self, model_id: str, on_progress: Callable[..., object] | None = None
    ) -> tuple[Model, Tokenizer]:
        model, processor = super().load_model_and_processor(model_id, on_progress)
        _sample_by_default(model.generation_config)
        MarkedModel(model, processor, loads(self._file_text))
        return model, processor


class MarkedModel:
    """Applies the watermark for good, and has each request run as its ticket says."""

    def __init__(self, model: Model, tokenizer: Tokenizer, watermark: Watermark) -> None:
        self._apply: Callable[..., Applied] = partial(watermark.apply, model, tokenizer)
        self._apply()
        self._generate, self._init_batching = model.generate, model.init_continuous_batching
        model.generate, model.init_continuous_batching = self.generate, self.init_batching

    def generate(self, ticket: Ticket, streamer: BaseStreamer | None, **kwargs: object) -> Tensor:
        """Answer one request."""
        if streamer is not None:  # it takes a flat list, and a sentence comes as a batch of one
            put = streamer.put
            streamer.put = lambda tokens: put(tokens.flatten())
        if not ticket.is_marked:
            kwargs |= {"watermarking_config": None, "custom_generate": None}
        with self._apply(on_answer=ticket.print_receipt):
            return self._generate(streamer=streamer, **kwargs)

    def init_batching(self, **kwargs: object) -> ContinuousBatchingManager:
        """Make the manager that answers all requests."""
        manager = self._init_batching(**kwargs)
        add_request = manager.add_request

        def add_with_ticket(ids: TicketedIds, **kwargs: object) -> str | None:
            if not ids.ticket.is_marked:
                kwargs["watermarking_config"] = None
            with self._apply(on_answer=ids.ticket.print_receipt):
                return add_request(ids, **kwargs)

        manager.add_request = add_with_ticket
        return manager


def _sample_by_default(config: GenerationConfig) -> None:
    """A request's temperature does not turn sampling on, and many models come with it off."""
    config.do_sample, config.num_beams, config.num_return_sequences = True, 1, 1
    if is_greedy(config):
        config.temperature = config.top_k = config.top_p = None
