"""The tuned path against transformers' filters followed by the plain rule."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import hfwm
from hfwm.prf.streams import with_streams
from hfwm.sampling.filters import Filters
from tests.helpers import KEY

SETTINGS = [
    {"temperature": 0.7, "top_k": 50, "top_p": 0.9},
    {"temperature": 1.3, "top_k": 5},
    {"temperature": 0.7, "top_p": 0.9},
    {"min_p": 0.05},
    {},
]


def stock(scores, temperature=1.0, top_k=None, top_p=None, min_p=None):
    scores = scores / temperature
    scores = TopKLogitsWarper(top_k)(None, scores) if top_k else scores
    if top_p is not None:
        # Ties at the cut all stay, where transformers keeps whichever its sort puts last.
        kept = TopPLogitsWarper(top_p)(None, scores)
        floor = kept.where(kept.isfinite(), torch.inf).amin(1, keepdim=True)
        scores = scores.where(scores >= floor, -torch.inf)
    return MinPLogitsWarper(min_p)(None, scores) if min_p else scores


def random_scores(seed, size, spread=3.0):
    return torch.randn(4, size, generator=torch.Generator().manual_seed(seed)) * spread


@given(
    seed=st.integers(0, 2**31),
    size=st.sampled_from([7, 300, 5003, 20_011]),
    spread=st.sampled_from([0.0, 1.0, 3.0, 10.0]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    allowed=st.sampled_from([None, 3, 200]),
    temperature=st.sampled_from([0.3, 0.7, 1.0, 1.5]),
    top_k=st.sampled_from([None, 1, 5, 50, 3000]),
    top_p=st.sampled_from([None, 0.0, 0.31, 0.9, 0.99]),
    min_p=st.sampled_from([None, 0.1]),
)
def test_filters_equal_transformers(seed, size, spread, dtype, allowed, **settings):
    scores = random_scores(seed, size, spread).to(dtype).float()
    if allowed:
        scores[:2, allowed:] = -torch.inf
    before = scores.clone()
    assert Filters(**settings)(None, scores).equal(stock(scores, **settings))
    assert scores.equal(before)
    # NumPy cannot take these, so they go the way of other devices.
    assert Filters(**settings)(None, scores.requires_grad_()).equal(stock(before, **settings))


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tuned_path_equals_the_plain_rule(make, settings, dtype):
    # TextSeal2's fresh noise is drawn per candidate, so only its keyed part can be compared.
    wm = make(KEY, rho=1) if make is hfwm.TextSeal2 else make(KEY)
    scores = random_scores(1, 20_011).to(dtype).float()
    ids = torch.arange(40).view(4, 10)
    contexts = wm.contexts(ids[:, 10 - wm.context_width :], lambda: torch.zeros(4, dtype=int))
    everything = torch.arange(20_011).expand(4, -1)
    torch.manual_seed(0)
    tuned = wm.processor(0, **settings)(ids, scores)
    torch.manual_seed(0)
    contexts = with_streams(contexts, wm.sample_streams(4, 1))
    if wm.early_bias is None:
        plain = wm.reweight(contexts, everything, stock(scores, **settings))
    else:
        plain = stock(wm.reweight(contexts, everything, scores), **settings)
    torch.testing.assert_close(tuned.softmax(1), plain.softmax(1), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("settings", "most"), [(SETTINGS[0], 500), ({"min_p": 0.05}, 5000)])
def test_only_survivors_are_hashed(wm, monkeypatch, settings, most):
    widths, reweight = [], type(wm).reweight

    def spy(self, contexts, tokens, logits):
        widths.append(tokens.shape[1])
        return reweight(self, contexts, tokens, logits)

    monkeypatch.setattr(type(wm), "reweight", spy)
    wm.processor(0, **settings)(torch.arange(40).view(4, 10), random_scores(0, 150_000))
    assert 0 < sum(widths) < most


@pytest.mark.parametrize("length", [5, 7, 12])
def test_the_processor_tells_which_rows_it_marks(make, length):
    ids = torch.tensor([range(12), [0, 1, 2, *[9] * 9], [0, 1, 2, 50, *range(8)]])[:, :length]
    scores = torch.zeros(3, 500)
    marking = make(KEY, skip_between=[(50, 51)]).processor(3).processor
    assert marking.is_marked(ids, scores).equal((marking(ids, scores) != scores).any(1))


def test_ties_in_the_race_go_to_the_lowest_id(monkeypatch):
    monkeypatch.setattr("hfwm.prf.philox.uniforms", lambda key, c, t: torch.full(t.shape, 0.5))
    scores = torch.zeros(1, 50_000)
    scores[0, [40_000, 123, 9000]] = 5
    out = hfwm.Gumbel(KEY).processor(0, top_k=3)(torch.arange(4)[None], scores)
    assert out.argmax() == 123


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("broken", ["nan", "-inf"])
def test_broken_logits_still_fail_the_draw(wm, settings, broken):
    scores = random_scores(0, 20_011)
    scores[1, slice(77, 78) if broken == "nan" else slice(None)] = float(broken)
    out = wm.processor(0, **settings)(torch.arange(40).view(4, 10), scores)
    with pytest.raises(RuntimeError, match="probability tensor"):
        out.softmax(1).multinomial(1)
