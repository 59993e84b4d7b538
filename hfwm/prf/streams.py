"""Streams: the independent sets of PRF values that one key has.

An answer's stream is one number, made of its voice and its payload. It follows the context into
the hash, as if it were one more token. Marked text depends on this layout for ever.
"""

import numpy as np
import torch
from torch import Tensor

from hfwm.arrays import Array

MAX_VOICES = 256
# Each further bit doubles the detector's search.
MAX_PAYLOAD_BITS = 20
MAX_STREAMS = 2**23


def stream_of(voices: Array, payloads: Array | None) -> Array:
    """The stream of each voice and payload. Every payload, 0 too, differs from having none."""
    return voices if payloads is None else voices + (payloads + 1) * MAX_VOICES


def payload_of(stream: int | None) -> int | None:
    """The payload that a stream holds, if it holds one."""
    return None if stream is None or stream < MAX_VOICES else stream // MAX_VOICES - 1


def advance_voices(streams: Tensor, steps: Tensor, n_voices: int) -> Tensor:
    """The same payloads, each with the voice that comes so many steps after its present one."""
    voices = streams % MAX_VOICES
    return streams - voices + (voices + steps) % n_voices


def with_streams(contexts: Array, streams: Array | None) -> Array:
    """[rows, width] contexts and [rows] streams -> what the PRF takes as its contexts."""
    if streams is None:
        return contexts
    if isinstance(contexts, Tensor):
        return torch.cat([contexts, streams.to(contexts.device)[:, None]], 1)
    return np.column_stack([contexts, streams])
