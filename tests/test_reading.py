"""The tests that read the text with a model."""

import numpy as np
import pytest
import torch
import transformers as hf
from scipy import stats

import hfwm
from hfwm.detection import replay
from hfwm.detection.reader import TOKENS_PER_PASS, Reader
from hfwm.detection.score_tables import LEVELS
from hfwm.detection.selection import select
from hfwm.loading import open_tokenizer
from hfwm.stats.tails import lattice_tail
from tests.helpers import (
    BOS,
    KEY,
    PROSE,
    RACES,
    SCHEMES,
    TEXTS,
    assert_valid,
    generate,
    keys,
    random_ids,
    tiny,
)


@pytest.fixture(scope="module")
def peaked():
    """Sure of many of its tokens, as a chat model is."""
    model = tiny()
    model.lm_head.weight.data *= 5
    return model


def test_a_model_brings_the_strongest_test(wm, peaked):
    ids = generate(peaked, wm, n=300, temperature=0.7)
    result = hfwm.Detector(wm, model=peaked).detect(ids, prompt=[BOS, 5, 6])
    assert result.test == (
        "replay" if wm.name.endswith(("gumbel", "seal", "seal2", "cascade")) else "entropy"
    )
    assert result.is_watermarked
    assert result.to_dict()["reader"] == "LlamaForCausalLM"
    assert sum(unit.evidence for unit in result.units) == pytest.approx(result.score)


@pytest.mark.parametrize("name", RACES)
def test_replay_beats_entropy_which_beats_plain(name, peaked):
    wm = SCHEMES[name](KEY)
    ids = generate(peaked, wm, n=150, temperature=0.7, top_p=0.9, num_return_sequences=12)

    def evidence(test):
        detector = hfwm.Detector(wm, model=peaked, test=test)
        return -sum(r.log10_p for r in detector.detect_batch(ids, prompts=[[BOS, 5, 6]] * 12))

    assert evidence("replay") > 1.2 * evidence("entropy") > 1.2 * evidence("plain")


def test_entropy_weights_are_textseals(peaked):
    wm, ids = hfwm.Gumbel(KEY), random_ids(100)
    logits = peaked(torch.tensor([[BOS, *ids]])).logits[0, 4:-1].detach()
    entropy = torch.distributions.Categorical(logits=logits).entropy().numpy()
    weights = 0.1 + 0.9 * (entropy - entropy.min()) / np.ptp(entropy)
    plain = np.array([unit.evidence for unit in hfwm.Detector(wm).detect(ids).units[4:]])
    units = hfwm.Detector(wm, model=peaked, test="entropy").detect(ids).units[4:]
    assert [unit.evidence for unit in units] / plain == pytest.approx(weights, abs=0.013)


def test_sweet_scores_only_uncertain_positions(peaked):
    ids = random_ids(200)
    uncertain = Reader(peaked).read([np.array(ids)], [None]).entropy > 0.9
    units = hfwm.Detector(hfwm.SWEET(KEY), model=peaked).detect(ids).units
    assert [unit.counted for unit in units][4:] == uncertain[4:].tolist()
    assert 0 < uncertain.sum() < 200


@pytest.mark.parametrize("name", ["textseal", "textseal2", "kirchenbauer", "synthid"])
def test_p_values_are_valid_whatever_the_reader(name, peaked, tokenizer):
    # The reader's own unmarked text is the hardest case: every token is a likely one.
    documents = [generate(peaked, None, n=40)[0], tokenizer.encode(TEXTS["table"][:200]), [7] * 9]
    for test in {None, "entropy"}:
        detectors = (
            hfwm.Detector(SCHEMES[name](key), model=peaked, test=test) for key in keys(120)
        )
        assert_valid([r.p_value for d in detectors for r in d.detect_batch(documents)])


@pytest.mark.parametrize("name", ["gumbel", "textseal", "textseal2"])
def test_replay_scores_follow_their_null_table(name, peaked):
    wm, ids = SCHEMES[name](KEY), generate(peaked, None, n=60)[0].numpy()
    evidence = replay.ReplayStatistic(
        wm, select(wm, [ids]), Reader(peaked).read([ids], [None]), None
    )
    values = np.empty((4000, len(evidence.means)))
    for row, key in zip(values, keys(4000), strict=True):
        evidence.scheme = SCHEMES[name](key)
        row[:] = evidence.values(None, slice(None))
    observed = np.bincount(np.searchsorted(LEVELS, values.ravel()), minlength=len(LEVELS))
    expected = evidence.tables.pmfs.sum(0) * len(values)
    assert np.all(np.abs(observed - expected) <= 5 * np.sqrt(expected) + 2)
    # Independent positions make the sum's variance the sum of theirs.
    assert values.sum(1).var() == pytest.approx(evidence.variances.sum(), rel=0.1)
    ratios = evidence.tables.pmfs * np.exp(LEVELS) / evidence.tables.mean_ratios[:, None]
    assert ratios.sum(1) == pytest.approx(1)


def test_cells_have_their_stated_chances():
    rng = np.random.default_rng(0)
    clocks = rng.standard_exponential((300_000, 5))
    cells = replay.race_cells(clocks, replay.rival_weights(rng.normal(size=(300_000, 4))))
    assert stats.chisquare(np.bincount(cells), replay.CELL_CHANCES * len(cells)).pvalue > 0.01


@pytest.mark.parametrize("length", [1, 3, 10, 41, 60, 200])
def test_the_replay_tail_is_within_a_fifth_of_exact(peaked, length):
    wm, ids = hfwm.TextSeal(KEY), generate(peaked, None, n=length + 4)[0].numpy()
    evidence = replay.ReplayStatistic(
        wm, select(wm, [ids]), Reader(peaked).read([ids], [None]), None
    )
    chances = np.ones(1)
    for law in evidence.tables.pmfs:
        chances = np.convolve(chances, law)
    exact = chances[::-1].cumsum()[::-1]
    for level in (0.5, 1e-2, 1e-4, 1e-6, 1e-9):
        score = np.flatnonzero(exact >= level)[-1]
        ours = lattice_tail(score, evidence.tables.pmfs, np.ones(len(evidence.tables.pmfs)))
        assert 1 / 1.2 < np.exp(ours) / exact[score] < 1.2


def test_reading_is_batched_and_bounded_and_passes_the_models_window():
    model = tiny(hf.GPT2LMHeadModel, hf.GPT2Config, max_position_embeddings=64).train()
    shapes = []
    model.lm_head.register_forward_hook(lambda module, inputs, out: shapes.append(out.shape[:2]))
    documents = [np.array(random_ids(n, n), int) for n in (3000, 0, 20, 1, 50)]
    together = Reader(model).read(documents, [None] * 5)
    assert all(rows > 1 and rows * length <= TOKENS_PER_PASS for rows, length in shapes)
    assert model.training
    alone = np.concatenate([Reader(model).read([ids], [None]).log_prob for ids in documents])
    assert together.log_prob == pytest.approx(alone, abs=1e-4)
    assert not (together.rivals == np.concatenate(documents)[:, None]).any()


def test_empty_and_short_texts_are_inconclusive(wm, model, tokenizer):
    detector = hfwm.Detector(wm, tokenizer, model=model)
    results = [
        *detector.detect_batch(["", "a", "a b c d e"]),
        detector.detect(""),
        detector.locate(""),
    ]
    assert {result.verdict for result in results} == {"inconclusive"}


def test_a_reader_takes_its_own_tokenizer_as_given(model, tokenizer, tmp_path, monkeypatch):
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    given = open_tokenizer(tmp_path)
    monkeypatch.delattr("hfwm.detection.reader.tokenizer_saved_with")
    assert Reader(tmp_path, given).tokenizer is given


def test_a_reader_is_opened_by_name_and_must_share_the_vocabulary(
    model, tokenizer, other_tokenizer, tmp_path
):
    wm = hfwm.TextSeal(KEY)
    model.save_pretrained(tmp_path)
    expected = hfwm.Detector(wm, tokenizer, model=model).detect(PROSE[:300]).score
    assert hfwm.Detector(wm, tokenizer, model=tmp_path).detect(PROSE[:300]).score == expected
    tokenizer.save_pretrained(tmp_path)
    assert hfwm.Detector(wm, model=str(tmp_path)).detect(PROSE[:300]).score == expected
    assert hfwm.Detector(wm, model=tmp_path, test="plain").detect(PROSE[:300]).test == "plain"
    with pytest.raises(ValueError, match="another vocabulary"):
        hfwm.Detector(wm, other_tokenizer, model=tmp_path)
    with pytest.raises(ValueError, match="another vocabulary"):
        hfwm.Detector(wm, tokenizer, model=tiny(vocab_size=512))
    with pytest.raises(TypeError, match="causal"):
        hfwm.Detector(wm, tokenizer, model=tokenizer)
    with pytest.raises(ValueError, match="only these tests"):
        hfwm.Detector(hfwm.SynthID(KEY), tokenizer, model=model, test="replay")
