"""The faster matrix products change no result."""

import pytest
import torch
import transformers as hf

from hfwm import products
from hfwm.products import OneDnnProducts
from tests.helpers import tiny

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def for_tiny_weights_too(monkeypatch):
    monkeypatch.setattr(products, "SMALLEST_WEIGHT", 0)


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (1, 4), (3, 5), (9, 9)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logits_are_those_of_torch(shape, dtype):
    model, ids = tiny(hf.Qwen2ForCausalLM, hf.Qwen2Config).to(dtype), torch.randint(1024, shape)
    with torch.no_grad():
        # oneDNN would misread a bias with gaps.
        model.model.layers[0].self_attn.v_proj.bias.data = torch.randn(32, dtype=dtype)[::2]
        with OneDnnProducts():
            logits = model(ids).logits
        torch.testing.assert_close(logits, model(ids).logits)
    assert logits.is_contiguous()


def test_a_compiled_layer_stays_whole():
    layer, inputs = torch.nn.Linear(8, 8), torch.randn(3, 8)
    with torch.no_grad():
        with OneDnnProducts():
            outputs = torch.compile(layer, backend="aot_eager", fullgraph=True)(inputs)
        assert outputs.equal(layer(inputs))


def test_a_weight_with_a_product_of_its_own_keeps_it():
    class Packed(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function.__name__

    weight = torch.ones(3, 3).as_subclass(Packed)
    with OneDnnProducts():
        assert torch.nn.functional.linear(torch.ones(4, 3), weight, None) == "linear"
