"""The strategies' own order of matrix products changes no result."""

import pytest
import torch
import transformers as hf

from hfwm.hook.products import WeightsFirst
from tests.helpers import tiny


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (1, 4), (3, 5), (9, 9)])
def test_logits_are_those_of_torch(shape):
    model, ids = tiny(hf.Qwen2ForCausalLM, hf.Qwen2Config), torch.randint(1024, shape)
    with torch.no_grad():
        model.model.layers[0].self_attn.v_proj.bias.normal_()
        with WeightsFirst():
            logits = model(ids).logits
        torch.testing.assert_close(logits, model(ids).logits)
    assert logits.is_contiguous()


def test_a_weight_with_a_product_of_its_own_keeps_it():
    class Packed(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function.__name__

    weight = torch.ones(3, 3).as_subclass(Packed)
    with WeightsFirst():
        assert torch.nn.functional.linear(torch.ones(4, 3), weight, None) == "linear"
