"""What the marks of other systems have in common."""

from typing import Any, ClassVar, NoReturn

from torch import Tensor

from hfwm.schemes.base import TokenScheme


class ForeignScheme(TokenScheme):
    """A mark that another system writes and that we only read."""

    writer: ClassVar[str]
    # The key was chosen elsewhere, and the text is already written.
    warns_of_weak_key: ClassVar[bool] = False

    def for_marking(self, tokenizer: Any = None) -> NoReturn:
        raise ValueError(
            f"This watermark is for detection only. Generate with {self.writer}, or mark text "
            "here with one of hfwm's own schemes, such as hfwm.TextSeal."
        )

    def reweight(self, contexts: Tensor, tokens: Tensor, logits: Tensor) -> NoReturn:
        self.for_marking()
