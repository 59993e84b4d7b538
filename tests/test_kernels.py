"""Each CUDA kernel against the CPU. With TRITON_INTERPRET=1 these run without a GPU."""

import os
from unittest.mock import patch

import numpy as np
import pytest
import torch

import hfwm
from hfwm import kernels
from hfwm.keys import Key
from hfwm.prf import philox
from hfwm.sampling.filters import Filters
from hfwm.schemes.race import gumbel_noise, race
from tests.helpers import KEY, keys

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
pytestmark = [
    pytest.mark.skipif(not (INTERPRETED or torch.cuda.is_available()), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:triton.runtime.interpreter"),
]

SIZES = [7, 1024, 5003] if INTERPRETED else [7, 1024, 5003, 50_257, 151_936]
SETTINGS = [
    {"temperature": 0.7, "top_k": 50, "top_p": 0.9},
    {"temperature": 1.3, "top_k": 5, "min_p": 0.1},
    {"top_k": 1},
    {"top_k": 600},
    {"top_k": 4500, "top_p": 0.31},
    {"temperature": 0.7, "top_p": 0.9},
    {"top_p": 0.0},
    {"top_p": 0.99, "min_p": 0.01},
    {"min_p": 0.05},
    {"min_p": 1.0},
]


def by_kernel(function, *arguments):
    if INTERPRETED:
        with (
            patch.object(kernels, "can_use_triton", lambda tensor: True),
            np.errstate(all="ignore"),
        ):
            return function(*arguments)
    arguments = [a.cuda() if isinstance(a, torch.Tensor) else a for a in arguments]
    assert kernels.can_use_triton(arguments[-1])
    return function(*arguments).cpu()


def awkward_scores(size):
    """Peaked, flat, tied as in bfloat16, sorted, bunched in few groups, and twice constrained."""
    noise = torch.randn(7, size, generator=torch.Generator().manual_seed(size))
    scores = noise * torch.tensor([3, 0.3, 2, 3, 1, 3, 3])[:, None]
    scores[2], scores[3] = scores[2].bfloat16(), scores[3].sort().values
    scores[4, :70] += 9
    scores[5, 3:], scores[6, :-200] = -torch.inf, -1e30
    return scores


@pytest.mark.parametrize("width", [0, 1, 4, 7])
@pytest.mark.parametrize("shape", [(3, 37), (2, 5003), (1500, 1), (1, 1)])
def test_keyed_values_are_the_cpus_bit_for_bit(width, shape):
    torch.manual_seed(0)
    contexts = torch.randint(2**31, (shape[0], 9))[:, 9 - width :]
    scattered, everything = torch.randint(2**31, shape), torch.arange(shape[1]).expand(shape)
    for key, tokens in zip([2**64 - 1, KEY, 1], [scattered, everything, scattered], strict=True):
        for function in (philox.words, philox.uniforms):
            on_cpu = function(Key(key), contexts, tokens)
            assert by_kernel(function, Key(key), contexts, tokens).equal(on_cpu)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("settings", SETTINGS)
def test_the_same_tokens_survive_ties_included(settings, size):
    scores, filters = awkward_scores(size), Filters(**settings)
    got, expected = by_kernel(filters, None, scores), filters(None, scores)
    differs = (got.isfinite() != expected.isfinite()) & (scores > -1e30)
    if "top_p" in settings:  # a sum of thousands of terms can round past a token or two
        probs = (scores / filters.temperature).softmax(1)
        assert (probs * differs).sum(1).max() < 3e-5
        assert not differs[expected.isfinite().sum(1) < 1000].any()
    else:
        assert not differs.any()
    both = got.isfinite() & expected.isfinite()
    torch.testing.assert_close(got[both], expected[both])


def test_more_ties_than_there_is_room_for_never_push_out_a_likelier_token():
    scores = torch.zeros(1, 9000)
    scores[0, [7, 8999]] = 1
    kept = by_kernel(Filters(top_k=50), None, scores).isfinite().nonzero()[:, 1]
    assert kept.tolist() == [*range(1023), 8999]


@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[5], {}])
def test_every_scheme_gives_the_cpus_law(make, settings):
    # The devices draw different fresh numbers, so there must be none.
    wm = make(KEY, **{hfwm.TextSeal: {"alpha": 1}, hfwm.TextSeal2: {"rho": 1}}.get(make, {}))
    scores, ids = awkward_scores(SIZES[-1])[[0, 2, 3, 5]], torch.arange(40).view(4, 10)
    ids[1, 6:] = ids[1, 1:5]
    processor = wm.processor(0, **settings)
    got, expected = by_kernel(processor, ids, scores), processor(ids, scores)
    torch.testing.assert_close(got.softmax(1), expected.softmax(1), atol=1e-4, rtol=1e-3)


def test_each_row_races_under_the_key_of_its_route():
    route, contexts = torch.arange(6) % 2 == 0, torch.arange(24).view(6, 4)
    inputs = route, contexts, torch.arange(300).expand(6, -1), torch.zeros(6, 300)
    arguments = gumbel_noise, [Key(key) for key in keys(2)], *inputs
    assert by_kernel(race, *arguments).equal(race(*arguments))


def test_a_tied_race_goes_to_the_lowest_id():
    scores = torch.zeros(1, 9000)
    scores[0, [8000, 2500, 2600]] = 1e30  # no noise shows beside this
    out = by_kernel(hfwm.Gumbel(KEY).processor(0), torch.arange(4)[None], scores)
    assert out.isfinite().nonzero().tolist() == [[0, 2500]]


@pytest.mark.parametrize("width", [1, 4])
def test_repeats_are_found_anywhere_in_a_long_answer_and_not_in_the_prompt(width):
    starts, ids = [0, 2, 3, 4097, 4990], torch.arange(5000).repeat(6, 1)
    for row, start in enumerate(starts):
        ids[row, -width:] = ids[row, start : start + width]
    processor = hfwm.Gumbel(KEY, context_width=width).processor(3)
    left = by_kernel(processor, ids, torch.zeros(6, 4200)).isfinite().sum(1)
    assert left.tolist() == [1, 1, 4200, 4200, 4200, 1]


@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[5], SETTINGS[8], {}])
@pytest.mark.parametrize("scheme", [hfwm.Gumbel, hfwm.Kirchenbauer, hfwm.SynthID])
def test_broken_logits_still_leave_no_law_to_draw_from(scheme, settings):
    scores = awkward_scores(5003)[:3]
    scores[1, 77], scores[2] = torch.nan, -torch.inf
    out = by_kernel(scheme(KEY).processor(0, **settings), torch.arange(30).view(3, 10), scores)
    assert out.softmax(1).isnan().any(1).tolist() == [False, True, True]


def test_the_first_use_check_passes_and_catches_a_wrong_filter():
    from hfwm.kernels import filtering
    from hfwm.kernels.first_use import check

    device, right = torch.device("cpu" if INTERPRETED else "cuda"), filtering.survivors
    with np.errstate(all="ignore"):
        check(device)
        with (
            patch.object(filtering, "survivors", lambda s, t, k, p, m: right(s, t, k, 0.8, m)),
            pytest.raises(RuntimeError, match="other tokens"),
        ):
            check(device)
