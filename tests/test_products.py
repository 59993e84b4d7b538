"""The faster matrix products change no result."""

import pytest
import torch
import transformers as hf

from hfwm import products
from tests.helpers import tiny

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(params=[products.by_onednn, products.weight_first])
def multiplying(request, monkeypatch):
    monkeypatch.setattr(products, "SMALLEST_WEIGHT", 0)
    return products.ReplaceLinear(request.param)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")
@pytest.mark.parametrize(
    ("cpu", "product"),
    [
        ({"cpu_name": "AMD EPYC", "avx512_f": True}, products.by_onednn),
        ({"cpu_name": "AMD EPYC", "avx512_f": False}, products.weight_first),
        ({"cpu_name": "Intel Xeon", "avx512_f": True}, None),
    ],
)
def test_each_processor_gets_the_product_that_suits_it(cpu, product, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu, raising=False)
    assert products.faster_product.__wrapped__() is product


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (1, 4), (3, 5), (9, 9), (9, 20)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logits_are_those_of_torch(shape, dtype, multiplying):
    model, ids = tiny(hf.Qwen2ForCausalLM, hf.Qwen2Config).to(dtype), torch.randint(1024, shape)
    with torch.no_grad():
        # oneDNN would misread a bias with gaps.
        model.model.layers[0].self_attn.v_proj.bias.data = torch.randn(32, dtype=dtype)[::2]
        with multiplying:
            logits = model(ids).logits
        torch.testing.assert_close(logits, model(ids).logits)
    assert logits.is_contiguous()


def test_a_compiled_layer_stays_whole(multiplying):
    layer, inputs = torch.nn.Linear(8, 8), torch.randn(3, 8)
    with torch.no_grad():
        with multiplying:
            outputs = torch.compile(layer, backend="aot_eager", fullgraph=True)(inputs)
        assert outputs.equal(layer(inputs))


def test_a_weight_with_a_product_of_its_own_keeps_it(multiplying):
    class Packed(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function.__name__

    weight = torch.ones(3, 3).as_subclass(Packed)
    with multiplying:
        assert torch.nn.functional.linear(torch.ones(4, 3), weight, None) == "linear"
