import pytest
import torch
from hypothesis import settings
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import hfwm
from tests.helpers import (
    CORPUS,
    KEY,
    SCHEMES,
    SMALL_MODEL,
    generate,
    save_writer,
    static_encoder,
    tiny,
)

# The tests run in two processes, and their models are too small to gain from threads.
torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
settings.load_profile("seeded")


@pytest.fixture(params=SCHEMES)
def make(request):
    """Each scheme in turn, as a function of the key."""
    return SCHEMES[request.param]


@pytest.fixture
def wm(make):
    return make(KEY)


@pytest.fixture(scope="session")
def model():
    return tiny()


@pytest.fixture
def quick_managers(monkeypatch):
    """A continuous batching manager collects all garbage when it stops, which takes long."""
    monkeypatch.setattr("gc.collect", lambda generation=2: 0)


def train_tokenizer(corpus):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1000,
        special_tokens=["<pad>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(corpus, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        padding_side="left",
    )


@pytest.fixture(scope="session")
def tokenizer():
    """1,000 tokens, for models with 1,024 logits."""
    return train_tokenizer(CORPUS)


@pytest.fixture(scope="session")
def other_tokenizer():
    return train_tokenizer([text.upper() for text in CORPUS])


@pytest.fixture(scope="session")
def word_ids(tokenizer):
    """Tokens that are a space and a word, so that any run of them survives decoding."""
    pieces = tokenizer.batch_decode([[token] for token in range(1000)])
    return [
        token
        for token, piece in enumerate(pieces)
        if piece[0] == " " and piece[1:].isascii() and piece[1:].isalpha()
        if tokenizer.encode(piece) == [token]
    ]


@pytest.fixture(scope="session")
def writer(word_ids):
    """A random model that writes only such words."""
    model, mask = tiny(), torch.full((1024,), -torch.inf)
    mask[word_ids] = 0
    model.lm_head.register_forward_hook(lambda module, inputs, out: out + mask)
    return model


@pytest.fixture(scope="session")
def novelist(tokenizer, word_ids):
    """A random model that writes such words, and a full stop after about six of them."""
    model, bias = tiny(max_position_embeddings=9000), torch.full((1024,), -torch.inf)
    bias[word_ids], bias[tokenizer.encode(".")] = 0, 2.3
    model.lm_head.register_forward_hook(lambda module, inputs, out: 0.3 * out + bias)
    return model


@pytest.fixture(scope="session")
def chat_model(tokenizer, word_ids, tmp_path_factory):
    """The folder of a model that writes such words, and does not sample unless it is told to."""
    folder = save_writer(tmp_path_factory.mktemp("chat-model"), tokenizer, word_ids)
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    return folder


@pytest.fixture(scope="session")
def encoder(tokenizer, tmp_path_factory):
    """The folder of a SentenceTransformer that averages random token vectors."""
    folder = tmp_path_factory.mktemp("encoder")
    static_encoder(tokenizer).save(str(folder), create_model_card=False)
    return str(folder)


@pytest.fixture(scope="session")
def centroids(novelist, tokenizer, encoder):
    texts = tokenizer.batch_decode(generate(novelist, None, n=100, num_return_sequences=60))
    return hfwm.fit_centroids(texts, encoder)


@pytest.fixture(scope="session")
def sem(centroids):
    return hfwm.KSemStamp(KEY, centroids=centroids)


@pytest.fixture(scope="session")
def real():
    model = AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(SMALL_MODEL, padding_side="left")
