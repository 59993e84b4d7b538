"""Triton kernels for NVIDIA cards. Other code reaches them through `hfwm.gpu` alone."""

from hfwm.kernels.filtering import restore_repeats, survivors
from hfwm.kernels.first_use import check
from hfwm.kernels.hashing import each_row, hash_tokens, race

__all__ = ["check", "each_row", "hash_tokens", "race", "restore_repeats", "survivors"]
