"""Watermark text from transformers models in one line, and detect it with a valid p-value.

Example:
    Here and in every other docstring, `pipe` is a text-generation pipeline, and `model` and
    `tokenizer` are its parts.

    >>> wm = hfwm.TextSeal(hfwm.new_key())
    >>> with wm.apply(pipe):
    ...     [reply] = pipe("Once upon a time", max_new_tokens=100)
    >>> hfwm.Detector(wm, tokenizer).detect(reply["generated_text"]).verdict
    'watermarked'
"""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `hfwm --help` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
