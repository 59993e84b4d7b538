"""The quick draw gives the tokens of torch's own, seed for seed."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hfwm
from hfwm.hook import processor
from hfwm.sampling import multinomial
from hfwm.sampling.multinomial import with_fast_multinomial
from tests.helpers import BOS, KEY, ROUTES, generate


@given(
    seed=st.integers(0, 2**31),
    rows=st.integers(1, 5),
    size=st.sampled_from([1, 2, 17, 1024, 50_257]),
    spread=st.sampled_from([0, 0.1, 3, 50]),
    kept=st.sampled_from([0, 0.01, 1]),
)
def test_the_same_tokens_and_the_same_random_numbers_after(seed, rows, size, spread, kept):
    torch.manual_seed(seed)
    scores = (spread * torch.randn(rows, size)).where(torch.rand(rows, size) < kept, -torch.inf)
    scores[:, seed % size] = 0
    outcomes = []
    for own in (scores, with_fast_multinomial(scores)):
        torch.manual_seed(seed)
        outcomes.append((own.softmax(1).multinomial(1).tolist(), torch.rand(3).tolist()))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("route", ROUTES)
def test_generate_takes_it_at_every_step_and_writes_the_same(model, wm, route, monkeypatch):
    steps, draw = [], multinomial.multinomial
    monkeypatch.setattr(multinomial, "multinomial", lambda probs: steps.append(1) or draw(probs))
    quick = generate(model, wm, route, n=20, num_return_sequences=3)
    monkeypatch.setattr(processor, "with_fast_multinomial", lambda scores: scores)
    assert quick.equal(generate(model, wm, route, n=20, num_return_sequences=3))
    assert len(steps) == 20


@pytest.mark.parametrize("broken", [torch.nan, torch.inf, -torch.inf])
def test_a_row_with_no_law_raises_as_it_does_in_torch(broken):
    scores = torch.tensor([[0, 1.0], [-torch.inf, broken]])
    with pytest.raises(RuntimeError, match="probability tensor"):
        with_fast_multinomial(scores).softmax(1).multinomial(1)


def test_other_draws_are_torchs_own():
    probs = torch.randn(3, 50).softmax(1)
    for draw in (
        lambda p: p.multinomial(2),
        lambda p: p[0].multinomial(1),
        lambda p: p.multinomial(1, generator=torch.Generator().manual_seed(1)),
    ):
        torch.manual_seed(0)
        expected = draw(probs)
        torch.manual_seed(0)
        assert draw(with_fast_multinomial(probs)).equal(expected)


def test_users_get_plain_tensors(model):
    settings = {"do_sample": True, "max_new_tokens": 8, "return_dict_in_generate": True}
    for scores in (True, False):
        out = model.generate(
            torch.tensor([[BOS]]),
            watermarking_config=hfwm.TextSeal(KEY),
            output_scores=scores,
            **settings,
        )
        assert {type(tensor) for tensor in (out.sequences, *(out.scores or ()))} == {torch.Tensor}
