"""Triton kernels for NVIDIA cards, and the hash's rounds, which they share with the CPU.

Ask `can_use_triton` first. Each kernel is imported on first use, since that imports Triton.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
