"""Watermark text from transformers models in one line, and detect it with a valid p-value."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hfwm.keys import new_key as new_key
from hfwm.version import __version__ as __version__

if TYPE_CHECKING:
    from hfwm.detection.detector import Detector as Detector
    from hfwm.evaluation.compare import evaluate as evaluate
    from hfwm.microscope.app import open_microscope as open_microscope
    from hfwm.microscope.runs import retrace as retrace
    from hfwm.microscope.runs import trace as trace
    from hfwm.results.detection import Detection as Detection
    from hfwm.schemes import *  # noqa: F403
    from hfwm.semantic.centroids import Centroids as Centroids
    from hfwm.semantic.fitting import fit_centroids as fit_centroids
    from hfwm.strategies.best_of_n import BestOfN as BestOfN
    from hfwm.strategies.reward_model import RewardModel as RewardModel
    from hfwm.strategies.sentence_sampler import SentenceSampler as SentenceSampler
    from hfwm.training.callback import WatermarkCallback as WatermarkCallback
    from hfwm.training.radioactive import radioactivity as radioactivity

# Imported on first use, so that `hfwm --help` needs no torch.
_EXPORTS = {
    "detection.detector": "Detector",
    "evaluation.compare": "evaluate",
    "microscope.app": "open_microscope",
    "microscope.runs": "trace retrace",
    "results.detection": "Detection",
    "schemes": "KSemStamp TextSeal TextSeal2 Gumbel RandomizedGumbel Kirchenbauer SWEET Unigram "
    "SynthID DiPmark PermuteAndFlip TokenScheme load from_vllm from_transformers from_sglang "
    "from_textseal",
    "strategies.best_of_n": "BestOfN",
    "strategies.reward_model": "RewardModel",
    "semantic.centroids": "Centroids",
    "semantic.fitting": "fit_centroids",
    "strategies.sentence_sampler": "SentenceSampler",
    "training.callback": "WatermarkCallback",
    "training.radioactive": "radioactivity",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = ["new_key", *_MODULES]

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'hfwm' has no attribute {name!r}")
        return getattr(import_module(f"hfwm.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
