"""Keeps a chat request from choosing more than its prompt: a file, an address or a template."""

import inspect

from jinja2 import TemplateError
from starlette.responses import Response
from transformers import PreTrainedTokenizerBase, ProcessorMixin
from transformers.cli.serving.utils import BaseHandler, Modality

from hfwm.errors import require
from hfwm.secrecy import Json

Message = dict[str, str | list[dict[str, str]]]
# transformers passes a request's `chat_template_kwargs` on as they are, `chat_template` included.
NOT_VARIABLES = {
    name
    for owner in (PreTrainedTokenizerBase, ProcessorMixin)
    for name in inspect.signature(owner.apply_chat_template).parameters
} - {"documents"}


class CheckedPrompts(BaseHandler):
    """Goes in front of a handler of transformers', which makes each ValueError a 400."""

    async def handle_request(self, body: dict[str, Json], request_id: str) -> Response:
        try:
            return await super().handle_request(body, request_id)
        except TemplateError as error:
            raise ValueError(f"The model's chat template refuses this: {error}") from None
        except KeyError as error:
            raise ValueError(f"The request lacks the field {error}.") from None
        except (AttributeError, IndexError, OverflowError, TypeError) as error:
            # transformers checks no types, and the traceback of a 500 could put text in the log.
            raise ValueError(f"A field of the request has the wrong type: {error}") from None

    def _chat_template_kwargs(self, body: dict[str, Json]) -> dict[str, Json]:
        variables = super()._chat_template_kwargs(body)
        refused = ", ".join(sorted(NOT_VARIABLES & variables.keys()))
        require(not refused, f"chat_template_kwargs takes a template's variables, not {refused}.")
        return variables

    def get_processor_inputs_from_messages(
        self, messages: list[Message], modality: Modality
    ) -> list[Message]:
        """The processor would open any path or address that a message names."""
        inputs = super().get_processor_inputs_from_messages(messages, modality)
        parts = (part for m in inputs if isinstance(m["content"], list) for part in m["content"])
        require(
            all(part["url"].startswith("data:") for part in parts if "url" in part),
            "This server opens no address or file. Send an image or a sound as a data: URL.",
        )
        return inputs
