"""One file a paper. Importing a scheme is what lets `load` find it by name."""

from hfwm.schemes.base import TokenScheme
from hfwm.schemes.dipmark import DiPmark
from hfwm.schemes.foreign.meta import from_textseal
from hfwm.schemes.foreign.sglang import from_sglang
from hfwm.schemes.foreign.transformers import from_transformers
from hfwm.schemes.gumbel import Gumbel
from hfwm.schemes.kirchenbauer import Kirchenbauer
from hfwm.schemes.ksemstamp import KSemStamp
from hfwm.schemes.permute_and_flip import PermuteAndFlip
from hfwm.schemes.randomized_gumbel import RandomizedGumbel
from hfwm.schemes.sweet import SWEET
from hfwm.schemes.synthid import SynthID
from hfwm.schemes.textseal import TextSeal, TextSeal2
from hfwm.schemes.unigram import Unigram
from hfwm.schemes.vllm import from_vllm
from hfwm.schemes.watermark import load

SCHEMES: tuple[type[TokenScheme], ...] = (
    TextSeal,
    TextSeal2,
    Gumbel,
    RandomizedGumbel,
    Kirchenbauer,
    SWEET,
    Unigram,
    SynthID,
    DiPmark,
    PermuteAndFlip,
)

__all__ = [
    "SWEET",
    "DiPmark",
    "Gumbel",
    "KSemStamp",
    "Kirchenbauer",
    "PermuteAndFlip",
    "RandomizedGumbel",
    "SynthID",
    "TextSeal",
    "TextSeal2",
    "TokenScheme",
    "Unigram",
    "from_sglang",
    "from_textseal",
    "from_transformers",
    "from_vllm",
    "load",
]
