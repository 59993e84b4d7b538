"""A model that learned from marked text is flagged, and no other."""

import numpy as np
import pytest
import torch

import hfwm
from hfwm.strategies.answers import answers
from tests.helpers import KEY, SCHEMES, assert_valid, keys, tiny

REFUSED = ["selfhash", "unigram"]


def marked_texts(model, tokenizer, wm, n=8, tokens=60):
    torch.manual_seed(0)
    return answers(model, tokenizer, ["a"] * n, wm, max_new_tokens=tokens)


def narrow(ids, seed=0, **settings):
    """A model that finds these tokens equally likely, and rules out the rest."""
    model, row = tiny(seed=seed, **settings), torch.full((1024,), -torch.inf)
    row[ids] = 0
    model.lm_head.register_forward_hook(lambda module, inputs, out: row.expand_as(out).clone())
    return model


def trained_on(texts, tokenizer):
    model = tiny(hidden_size=64, initializer_range=0.05).train()
    ids = torch.tensor(tokenizer(texts).input_ids)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(20):
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


@pytest.fixture(scope="module")
def innocent(writer, tokenizer):
    return trained_on(marked_texts(writer, tokenizer, None), tokenizer)


@pytest.mark.parametrize("name", [name for name in SCHEMES if name not in REFUSED])
def test_training_on_marked_text_shows(name, writer, tokenizer, innocent):
    wm = SCHEMES[name](KEY)
    texts = marked_texts(writer, tokenizer, wm)
    student = trained_on(texts, tokenizer)
    found = hfwm.radioactivity(student, tokenizer, wm, texts)
    assert (found.verdict, found.test) == ("watermarked", "radioactivity")
    assert student.training
    assert hfwm.radioactivity(innocent, tokenizer, wm, texts).verdict == "not_detected"


def copier():
    """Predicts what followed this token last time, as an induction head does."""

    def predict(module, args, kwargs, out):
        for row, ids in zip(out.logits, kwargs["input_ids"].tolist(), strict=True):
            after = {}
            for at, token in enumerate(ids):
                after[ids[at - 1] if at else None] = token
                row[at, after.get(token, 0)] = 99

    model = tiny()
    model.register_forward_hook(predict, with_kwargs=True)
    return model


def test_copying_and_ties_flag_no_model(tokenizer, word_ids):
    # Few words, so that contexts recur within and between texts, and all candidates tie.
    source, suspects = narrow(word_ids[:8]), (copier(), narrow(word_ids[:8]))
    p_values = []
    for key in keys(20):
        wm = hfwm.Gumbel(key, context_width=2)
        texts = marked_texts(source, tokenizer, wm, n=12, tokens=20) * 2
        p_values.append([hfwm.radioactivity(m, tokenizer, wm, texts).p_value for m in suspects])
    for own in np.transpose(p_values):
        assert_valid(own)


def test_copying_from_a_marked_prompt_flags_no_model(writer, tokenizer):
    wm = hfwm.TextSeal(KEY)
    texts = marked_texts(writer, tokenizer, wm, n=4)
    prompts = [f"Repeat this:{text}" for text in texts[:3]] + ["Say something."]
    found = hfwm.radioactivity(copier(), tokenizer, wm, texts, prompts=prompts)
    assert (found.verdict, found.n_scored) == ("not_detected", 56)


def test_a_text_given_twice_counts_once(writer, tokenizer):
    wm = hfwm.TextSeal(KEY)
    texts = marked_texts(writer, tokenizer, wm, n=2)
    once, twice = (hfwm.radioactivity(writer, tokenizer, wm, texts * n) for n in (1, 2))
    assert once.n_scored == twice.n_scored == 2 * 56
    assert once.log10_p == pytest.approx(twice.log10_p)
    assert str(KEY) not in f"{once!r}{once.to_dict()}"


def test_nothing_to_score_is_inconclusive(writer, tokenizer, word_ids):
    wm = hfwm.TextSeal(KEY)
    undecided = (narrow(word_ids), marked_texts(writer, tokenizer, wm))
    for model, texts in ((writer, ["", "a"]), undecided):
        found = hfwm.radioactivity(model, tokenizer, wm, texts)
        assert (found.verdict, found.p_value) == ("inconclusive", 1)


@pytest.mark.parametrize("name", REFUSED)
def test_schemes_whose_numbers_recur_are_refused(name, writer, tokenizer):
    with pytest.raises(ValueError, match="no valid test"):
        hfwm.radioactivity(writer, tokenizer, SCHEMES[name](KEY), ["text"])


def test_bad_input_names_its_cause(writer, tokenizer):
    wm = hfwm.TextSeal(KEY)
    for texts in ("one text", []):
        with pytest.raises(ValueError, match="texts"):
            hfwm.radioactivity(writer, tokenizer, wm, texts)
    with pytest.raises(ValueError, match="fpr"):
        hfwm.radioactivity(writer, tokenizer, wm, ["text"], fpr=5)
    with pytest.raises(RuntimeError, match="radioactivity"):
        _ = hfwm.radioactivity(writer, tokenizer, wm, ["text"]).units
    with pytest.raises(ValueError, match="another vocabulary"):
        hfwm.radioactivity(tiny(vocab_size=500), tokenizer, wm, ["text"])
