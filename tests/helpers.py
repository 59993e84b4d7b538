"""The list of schemes that drives the shared suite, tiny models, and sample texts."""

import inspect
import json
import textwrap
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from scipy import stats
from tokenizers import Tokenizer
from transformers import LlamaConfig, LlamaForCausalLM

import hfwm

ROOT = Path(__file__).parent.parent
KEY = 0x9E3779B97F4A7C15
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAD, BOS, EOS = 0, 1, 2

SCHEMES = {
    "cascade": hfwm.SuffixCascade,
    "textseal": hfwm.TextSeal,
    "textseal2": hfwm.TextSeal2,
    "gumbel": hfwm.Gumbel,
    "randomized": hfwm.RandomizedGumbel,
    "kirchenbauer": hfwm.Kirchenbauer,
    "lefthash": partial(hfwm.Kirchenbauer, context_width=1),
    "selfhash": partial(hfwm.Kirchenbauer, seeding="selfhash"),
    "after_filters": partial(hfwm.Kirchenbauer, after_filters=True),
    "sweet": hfwm.SWEET,
    "unigram": hfwm.Unigram,
    "synthid": hfwm.SynthID,
    "dipmark": hfwm.DiPmark,
    "permute_and_flip": hfwm.PermuteAndFlip,
}
DISTORTION_FREE = ["cascade", "textseal", "textseal2", "gumbel", "synthid", "dipmark"]
RACES = ["cascade", "textseal", "textseal2", "gumbel", "randomized"]
ROUTES = ["apply", "config", "processor"]

PROSE = " ".join((ROOT / "LICENSE").read_text().split())
TEXTS = {
    "prose": PROSE[:4000],
    "code": inspect.getsource(textwrap)[3000:7000],
    "one line": "All work and no play makes Jack a dull boy.\n" * 50,
    "table": "".join(f"| {n} | 2024-01-{n % 28 + 1:02} | ok | 0.00 |\n" for n in range(60)),
}
CORPUS = [PROSE, *TEXTS.values(), *topics.values()]


def vectors(name):
    return json.loads((ROOT / "tests" / "vectors" / f"{name}.json").read_text())


def keys(n, seed=0):
    return np.random.default_rng(seed).integers(2**32, 2**64, n, dtype=np.uint64).tolist()


def random_ids(n, seed=0):
    return np.random.default_rng(seed).integers(3, 1000, n).tolist()


def tiny(model_class=LlamaForCausalLM, config_class=LlamaConfig, seed=0, **settings):
    """A random model with 1,024 logits that never stops of itself."""
    torch.manual_seed(seed)
    config = config_class(
        **{
            "vocab_size": 1024,
            "hidden_size": 16,
            "intermediate_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "initializer_range": 0.3,
            "pad_token_id": PAD,
            "bos_token_id": BOS,
            "eos_token_id": None,
            **settings,
        }
    )
    return model_class(config).eval()


def save_writer(folder, tokenizer, word_ids):
    """Save a random model that writes only these words, with its tokenizer."""
    model = tiny()
    model.generation_config.suppress_tokens = sorted(set(range(1024)) - set(word_ids))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def fixed_law(logits, first=10):
    """A model that gives tokens 10, 11, ... these logits at every step, and rules out the rest."""
    model, row = tiny(), torch.full((1024,), -torch.inf)
    row[first : first + len(logits)] = torch.as_tensor(logits)
    model.lm_head.register_forward_hook(lambda module, inputs, out: row.expand_as(out).clone())
    return model


def static_encoder(tokenizer, seed=0):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    weights = torch.randn(len(tokenizer), 24, generator=torch.Generator().manual_seed(seed))
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    return SentenceTransformer(modules=[StaticEmbedding(backend, weights)], device="cpu")


def generate(model, wm, route="config", prompt=((BOS, 5, 6),), n=60, seed=0, **settings):
    """The new tokens of one seeded `generate` call."""
    prompt = torch.as_tensor(prompt)
    settings = {"do_sample": True, "attention_mask": (prompt != PAD).long(), **settings}
    if route == "config":
        settings["watermarking_config"] = wm
    elif route == "processor":
        settings["logits_processor"] = [wm, *settings.get("logits_processor", ())]
    torch.manual_seed(seed)
    if route == "apply":
        with wm.apply(model):
            out = model.generate(prompt, max_new_tokens=n, **settings)
    else:
        out = model.generate(prompt, max_new_tokens=n, **settings)
    return out[:, 1 if model.config.is_encoder_decoder else prompt.shape[1] :]


def detected(wm, ids):
    return all(result.is_watermarked for result in hfwm.Detector(wm).detect_batch(ids))


def assert_valid(p_values, levels=(0.1, 0.01)):
    """No more small p-values than chance gives, within a one-sided 99.99% interval."""
    p_values = np.asarray(p_values)
    for level in levels:
        assert (p_values <= level).sum() <= stats.binom.ppf(0.9999, len(p_values), level)
