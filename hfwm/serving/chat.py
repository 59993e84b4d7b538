"""The OpenAI-compatible API of `transformers serve`, where no request gets around the mark."""

import sys
import uuid
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from torch import Tensor
from transformers import ContinuousBatchingConfig
from transformers.cli.serving.chat_completion import ChatCompletionHandler
from transformers.cli.serving.completion import CompletionHandler
from transformers.cli.serving.model_manager import EngineClient, ModelManager
from transformers.cli.serving.response import ResponseHandler
from transformers.cli.serving.server import build_server
from transformers.cli.serving.utils import GenerationState, canonical_model_id, prompt_length

from hfwm.errors import require
from hfwm.loading import device_and_dtype
from hfwm.schemes.token_scheme import TokenScheme
from hfwm.schemes.watermark import Watermark
from hfwm.secrecy import hide_keys, refuse_key
from hfwm.serving.engine import (
    LEAST_TEMPERATURE,
    LEAST_TOP_P,
    MarkedLoader,
    Ticket,
    TicketedIds,
    is_greedy,
)
from hfwm.serving.prompts import CheckedPrompts

CANNOT_MARK = (
    "This server watermarks every answer, and cannot mark one that is not sampled. Use a "
    f"temperature of {LEAST_TEMPERATURE} or more, a top_p of {LEAST_TOP_P} or more, and no top_k=1."
)
# With no size, the cache would take nearly all of the memory, which on a CPU is everybody's.
CPU_CACHE_TOKENS, CPU_BATCH_TOKENS = 32_768, 256
_REQUEST_ID: ContextVar[str] = ContextVar("hfwm_request_id")

Inputs = Mapping[str, Tensor | list[int]]


class Sampling(BaseModel):
    """All that a request may set. transformers would pass on any argument of `generate`."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    max_new_tokens: Annotated[int, Field(ge=1)]
    min_new_tokens: Annotated[int, Field(ge=0)] | None = None
    do_sample: bool
    temperature: Annotated[float, Field(ge=0, le=100)] | None
    top_k: Annotated[int, Field(ge=0)] | None
    top_p: Annotated[float, Field(ge=0, le=1)] | None
    repetition_penalty: float | None = None
    sequence_bias: dict[tuple[int], float] | None = None
    stop_strings: str | list[str] | None = None
    eos_token_id: int | list[int] | None
    seed: int | None = None


class MarkedEngine(EngineClient):
    """Checks each request on its way to the model, before any of the response is sent."""

    marks_greedy: bool
    serves_unmarked: bool

    async def generate_non_streaming(self, inputs: Inputs, settings: dict[str, object]) -> object:
        return await super().generate_non_streaming(*self._with_ticket(inputs, settings))

    def generate_streaming(
        self, inputs: Inputs, settings: dict[str, object], response_parser: object = None
    ) -> object:
        return super().generate_streaming(*self._with_ticket(inputs, settings), response_parser)

    def _with_ticket(
        self, inputs: Inputs, settings: dict[str, object]
    ) -> tuple[Inputs, dict[str, object]]:
        """Raises a ValueError for a request that is refused, which transformers makes a 400."""
        require(prompt_length(inputs), "The prompt is empty.")
        # Clients send an empty stop or logit_bias to mean none, and transformers fails on those.
        given = {name: v for name, v in settings.items() if v not in ([], {}, "", [""])}
        try:
            sampling = Sampling.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(f"The setting {problem['loc'][0]!r}: {problem['msg']}.") from None
        ticket = Ticket(_REQUEST_ID.get(), self.marks_greedy or not is_greedy(sampling))
        require(ticket.is_marked or self.serves_unmarked, CANNOT_MARK)
        # In place, since the handler reads it afterwards to tell why the answer ended.
        settings["max_new_tokens"] = min(sampling.max_new_tokens, self._room_after(inputs))
        settings = sampling.model_dump() | {"max_new_tokens": settings["max_new_tokens"]}
        if is_greedy(sampling):
            settings |= {"do_sample": False, "temperature": None, "top_k": None, "top_p": None}
        if not self.use_cb:
            return inputs, settings | {"ticket": ticket}
        ids = TicketedIds(inputs["input_ids"])
        ids.ticket = ticket
        return {"input_ids": ids}, settings

    def _room_after(self, prompt: Inputs) -> int:
        """transformers lets an answer run past the model's context, and fails it past the cache."""
        limit = self.generation_state.context_length(self.model_config) or sys.maxsize
        paging = self.generation_state.cb_config
        if self.use_cb and paging.num_blocks:
            limit = min(limit, paging.num_blocks * paging.page_size)
        room = limit - prompt_length(prompt)
        require(room > 0, f"A prompt and its answer may have {limit:,} tokens at most.")
        return room


class ChatServer:
    """Starts the model's process, and is the ASGI app for `PATHS`.

    Args:
        model: A name on the Hub, or a folder.
        payload: The number that every answer carries.
        batching: Whether to use continuous batching.
        cache_tokens: The size of its cache. By default, most of a GPU's free memory.
        serves_unmarked: Answer a request that cannot be marked, where the default refuses it.
    """

    # The rest of transformers' routes stay closed. With one of them, anybody could stop the model.
    PATHS = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/models")

    def __init__(
        self,
        watermark: Watermark,
        model: str,
        payload: int | None = None,
        batching: bool = False,
        cache_tokens: int | None = None,
        serves_unmarked: bool = False,
    ) -> None:
        refuse_key(model, "a model's name")
        if isinstance(watermark, TokenScheme):
            watermark = watermark if payload is None else watermark.with_payload(payload)
            watermark.marking_rule(None)  # raises now what would come after the model has loaded
        else:
            require(
                payload is None and not batching,
                "A sentence watermark takes neither a payload nor continuous batching.",
            )
        device, dtype = device_and_dtype()
        paging = ContinuousBatchingConfig()
        if device == "cpu":
            cache_tokens = cache_tokens or CPU_CACHE_TOKENS
            paging.max_batch_tokens = CPU_BATCH_TOKENS
        paging.num_blocks = cache_tokens and -(-cache_tokens // paging.page_size)
        state = GenerationState(continuous_batching=batching, cb_config=paging)
        dtype_name = str(dtype).removeprefix("torch.")
        loader = MarkedLoader(watermark, device=device, dtype=dtype_name)

        self.engine = engine = MarkedEngine(canonical_model_id(model), loader, state)
        engine.marks_greedy = getattr(watermark, "early_bias", None) is not None
        engine.serves_unmarked = serves_unmarked
        engine.start()
        # Set afterwards, or the manager would start an engine of its own.
        models = ModelManager(loader, state)
        models.force_model, models.engines = model, {engine.model_id: engine}
        handlers = (
            type(stock.__name__, (CheckedPrompts, stock), {})(models, state)
            for stock in (ChatCompletionHandler, CompletionHandler, ResponseHandler)
        )
        self._app = build_server(models, *handlers, None, None)
        for kind in (ValueError, HTTPException):
            self._app.add_exception_handler(kind, _refusal)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The response and the receipt share this id, so it is not the client's to choose.
        _REQUEST_ID.set(request_id := str(uuid.uuid4()))
        MutableHeaders(scope=scope)["x-request-id"] = request_id
        await self._app(scope, receive, send)


async def _refusal(request: Request, error: Exception) -> JSONResponse:
    """In OpenAI's form, since their client shows nothing of transformers' `detail`."""
    if not isinstance(error, HTTPException):
        error = HTTPException(400, hide_keys(str(error)))
    body = {"error": {"message": error.detail, "type": "invalid_request_error"}}
    return JSONResponse(body, error.status_code)
