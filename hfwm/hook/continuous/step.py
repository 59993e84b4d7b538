"""One step of continuous batching: filters, marks and samples rows of many lengths.

It runs after the manager's forward pass, which is the part that a CUDA graph replays. All that it
adds to that part is one copy into a fixed buffer, and it takes each last token from the device.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.generation.logits_process import LogitsProcessor

from hfwm.hook.continuous.request import Request, Settings
from hfwm.hook.placement import in_order
from hfwm.hook.processor import PADDING, MarkingProcessor
from hfwm.hook.witness import OBSERVER, Step, setting
from hfwm.loading import Model
from hfwm.sampling.multinomial import with_fast_multinomial

if TYPE_CHECKING:
    from transformers.generation.continuous_batching.model_runner import ModelRunner
    from transformers.generation.continuous_batching.requests import RequestState


class BatchSampler:
    """Takes over the sampling of one model runner.

    Args:
        request_of: Gives the `Request` of a state that is about to get a token.
    """

    def __init__(self, runner: "ModelRunner", request_of: Callable[["RequestState"], Request]):
        self.runner, self.request_of = runner, request_of
        self._compute_batch, self._scores = runner.compute_batch, torch.empty(0)
        runner._sample, runner.compute_batch = self.keep_scores, self.compute_batch

    def keep_scores(self, scores: Tensor, output_ids: Tensor) -> None:
        """Stands in for the runner's sampling. The scores are [1, rows, vocabulary]."""
        if not len(self._scores):
            rows = self.runner.cb_config.max_requests_per_batch
            self._scores = scores.new_empty(rows, scores.shape[2])
        self._scores[: scores.shape[1]] = scores[0]

    def compute_batch(self, model: Model, batch: dict[str, Tensor]) -> None:
        """Run the model, and write each request's next token where the manager reads it."""
        from transformers.generation.continuous_batching.utils import stream_context

        self._compute_batch(model, batch)
        io = self.runner.inputs_and_outputs
        on_host = io.io_pairs[io.current_pair].host_io if hasattr(io, "io_pairs") else io
        # These have the first rows. The rest are padding, or prompts that are read in chunks.
        requests = [self.request_of(r.state) for r in on_host.requests_in_batch if r.has_new_token]
        with stream_context(io.compute_stream):
            last_tokens = batch["input_ids"][0, batch["logits_indices"]].long()
            for settings, rows in _groups(requests):
                index = last_tokens.new_tensor(rows)
                is_whole = len(rows) == len(requests)
                scores = self._scores[: len(rows)] if is_whole else self._scores[index]
                group = [requests[row] for row in rows]
                self._sample(settings, group, last_tokens[index], scores, index)

    def _sample(
        self, settings: Settings, group: list[Request], last: Tensor, scores: Tensor, index: Tensor
    ) -> None:
        ids = pad_sequence([request.ids for request in group], True, PADDING, padding_side="left")
        ids = torch.cat([ids.to(last.device), last[:, None]], 1)
        processors = plain = [settings.filters, *settings.remaining]
        if settings.scheme is not None:
            starts = [ids.shape[1] - request.n_generated for request in group]
            streams = [request.stream for request in group if request.stream is not None]
            marking = MarkingProcessor(
                settings.scheme,
                min(starts),
                settings.filters,
                settings.spans,
                torch.cat(streams) if streams else None,
                answer_starts=ids.new_tensor(starts)[:, None],
            )
            processors = in_order(marking, settings.remaining)
        wants_receipts = any(request.listeners for request in group)
        with setting(OBSERVER, partial(_record, group) if wants_receipts else None):
            final = _run(processors, ids, scores)

        if self.runner.do_sample:
            tokens = with_fast_multinomial(final).softmax(1).multinomial(1)
        else:
            tokens = final.argmax(1, keepdim=True)
        output_ids = self.runner.inputs_and_outputs.get_cb_kwargs()[2]
        output_ids[0, index] = tokens[:, 0].int()
        if self.runner.return_logprobs:
            # After a race these would all be 0, and other schemes' would show PRF values. Only
            # an early bias can choose a token that the plain filters would have ruled out.
            if settings.scheme is not None and settings.scheme.early_bias is None:
                final = _run(plain, ids, scores)
            output_ids[1, index] = final.log_softmax(1).gather(1, tokens)[:, 0].view(torch.int32)


def _groups(requests: list[Request]) -> list[tuple[Settings, list[int]]]:
    """The rows that share their settings. As a rule, nearly all do."""
    groups: list[tuple[Settings, list[int]]] = []
    for row, request in enumerate(requests):
        settings = request.settings
        if settings.scheme is not None and request.n_generated < settings.scheme.context_width:
            settings = replace(settings, scheme=None)
            request.steps.append(Step())
        rows = next((rows for shared, rows in groups if shared == settings), None)
        if rows is None:
            groups.append((settings, rows := []))
        rows.append(row)
    return groups


def _run(processors: Sequence[LogitsProcessor], ids: Tensor, scores: Tensor) -> Tensor:
    return reduce(lambda scores, processor: processor(ids, scores), processors, scores)


def _record(group: list[Request], processor: object, ids: Tensor, steps: list[Step]) -> None:
    for request, step in zip(group, steps, strict=True):
        request.steps.append(step)
