"""Triton compiles every kernel for real cards, which takes no GPU. The interpreter allows more."""

import os
from types import SimpleNamespace

import pytest
import torch

import hfwm
from tests.helpers import KEY

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(
    os.environ.get("TRITON_INTERPRET") == "1" or torch.cuda.is_available(),
    reason="here the kernels run instead",
)
CARDS = {"T4": 75, "H100": 90}


@pytest.fixture(params=CARDS)
def built(request, monkeypatch):
    """The kernels that were launched, compiled and not run."""
    from triton.backends.compiler import GPUTarget

    card, kernels = CARDS[request.param], []
    driver = SimpleNamespace(
        get_current_device=lambda: card,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", card, 32),
    )

    def compile_only(kernel, grid):
        def launch(*arguments, **options):
            kernels.append(kernel.warmup(*arguments, grid=grid, **options))
            for tensor in filter(torch.is_tensor, arguments[:3]):  # what it would have written
                tensor.zero_()

        return launch

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "__getitem__", compile_only)
    monkeypatch.setattr("hfwm.kernels.can_use_triton", lambda tensor: True)
    return kernels


def step(wm, **settings):
    wm.processor(0, **settings)(torch.arange(40).view(4, 10), torch.zeros(4, 20_011))


def test_every_schemes_step_compiles(built, wm):
    for settings in ({"top_k": 50, "top_p": 0.9}, {"top_p": 0.9}):
        step(wm, **settings)
    assert {kernel.name for kernel in built} > {"_filter"}
    assert all(kernel.asm["cubin"] for kernel in built)


def test_no_key_shapes_what_is_compiled(built):
    hashes = set()
    for key in (KEY, 2**64 - 1, 2**40, 2**40 + 1):
        built.clear()
        for scheme in (hfwm.Gumbel, hfwm.RandomizedGumbel):  # these hash the key as it is
            step(scheme(key), top_k=50)
        hashes.add(tuple(kernel.hash for kernel in built))
    assert {"_race", "_hash"} < {kernel.name for kernel in built}
    assert len(hashes) == 1
