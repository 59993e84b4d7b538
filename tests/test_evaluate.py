"""`hfwm.evaluate` and its report."""

import doctest
import inspect
import json
import math
import re
from dataclasses import replace
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from transformers import T5Config, T5ForConditionalGeneration

import hfwm
from hfwm.evaluation import compare, edits, quality, writing
from hfwm.evaluation.report import Report
from hfwm.results.viewable import Viewable
from tests.helpers import KEY, PROSE, SCHEMES, fixed_law, tiny

PROMPTS = ["the license", "any work that you may copy", "a", "source and object form"]
HUMAN = [PROSE[at : at + 1000] for at in range(0, 8000, 1000)]
evaluate = partial(hfwm.evaluate, progress=False, max_new_tokens=60)


@pytest.fixture(scope="module")
def report(writer, tokenizer):
    marks = [hfwm.Gumbel(KEY), hfwm.Kirchenbauer(KEY, delta=0), hfwm.Kirchenbauer(KEY, delta=8)]
    mine = {"<b>Reversed</b>": lambda texts: [" ".join(text.split()[::-1]) for text in texts]}
    return evaluate(
        writer, tokenizer, marks, PROMPTS, human_texts=HUMAN, edits=mine, max_new_tokens=200
    )


def test_every_scheme_is_found_in_its_own_answers_only(writer, tokenizer):
    marks = [make(KEY) for make in SCHEMES.values() if make is not SCHEMES["unigram"]]
    found = evaluate(writer, tokenizer, marks, PROMPTS[:2], samples=1, max_new_tokens=120)
    assert len({arm.name for arm in found.arms}) == 1 + len(marks)
    for arm in found.arms[1:]:
        assert (arm.detected.value, arm.false_positives_unmarked.value) == (1, 0), arm.name
        assert arm.diversity is None
        assert arm.false_positives_human is None


def test_a_sentence_watermark_beside_a_token_one(novelist, tokenizer, sem):
    marks, given = [hfwm.TextSeal(KEY), sem], {"human_texts": HUMAN[:2], "reader": novelist}
    with sem.apply(novelist, tokenizer):
        found = evaluate(novelist, tokenizer, marks, ["a"], max_new_tokens=150, fpr=0.01, **given)
    arm = found["KSemStamp"]
    assert (arm.detected.value, arm.false_positives_unmarked.value) == (1, 0)
    assert arm.detected_after.keys() == found["TextSeal"].detected_after.keys()
    assert str(KEY) not in json.dumps(found.to_dict())


def test_the_arms_share_their_sampling(report):
    # A green list that adds nothing is plain sampling, so any gap would be the report's own.
    unmarked, nothing = report["unmarked"], report["Kirchenbauer(delta=0.0)"]
    assert nothing.detected.value == 0
    assert nothing.perplexity.value == pytest.approx(unmarked.perplexity.value, rel=0.03)
    assert report["Kirchenbauer(delta=8.0)"].perplexity.low > unmarked.perplexity.high


def test_figures_are_those_of_the_answers(report, tokenizer):
    arm, detector = report["Gumbel"], hfwm.Detector(hfwm.Gumbel(KEY), tokenizer)
    results = detector.detect_batch([text for samples in arm.answers for text in samples])
    assert arm.evidence.value == pytest.approx(-sum(r.log10_p for r in results) / 8)
    assert list(arm.detected_by_length) == [25, 50, 100, 200]
    assert 25 <= arm.tokens_needed <= 200
    # Eight answers to four prompts are four trials.
    assert (arm.detected.n, arm.detected.low) == (4, pytest.approx(0.025**0.25))
    assert (arm.false_positives_human.value, arm.false_positives_human.n) == (0, 8)
    after = {name: found.value for name, found in arm.detected_after.items()}
    assert after.pop("<b>Reversed</b>") == report.left_intact["<b>Reversed</b>"] // 0.01 == 0
    assert list(after.values()) == [1] * 5


def test_false_positives_are_counted(report, writer, tokenizer):
    marked = report["Gumbel"].answers[0]
    found = evaluate(writer, tokenizer, hfwm.Gumbel(KEY), ["a"], human_texts=[*marked, "", *HUMAN])
    assert found["Gumbel"].false_positives_human.value == 2 / 10


def test_a_length_counts_only_the_answers_that_reach_it(writer, tokenizer, word_ids):
    found = evaluate(
        writer, tokenizer, hfwm.Gumbel(KEY), PROMPTS, lengths=[60, 4], eos_token_id=word_ids[::4]
    )
    assert found["Gumbel"].detected_by_length[60] is None
    assert found["Gumbel"].tokens.value < 20
    assert "| - " in str(found)


def test_speed_counts_padding_only_where_answers_wait(model, tokenizer, sem, monkeypatch):
    monkeypatch.setattr(writing, "answer_ids", lambda *_: [[5] * 9, [5]])
    monkeypatch.setattr(writing, "time", SimpleNamespace(perf_counter=count().__next__))
    arms = (writing.write(model, tokenizer, ["a", "b"], wm, {}) for wm in (None, sem))
    assert [arm.tokens_per_second for arm in arms] == [18, 10]


def test_a_small_fpr_is_not_shown_as_none(writer, tokenizer):
    found = evaluate(writer, tokenizer, hfwm.Gumbel(KEY), ["a"], max_new_tokens=5, fpr=1e-6)
    assert "1e-06 at most" in found._repr_html_()
    with pytest.raises(KeyError, match="Gumbel"):
        found["gumbel"]


def test_a_known_distribution_has_its_perplexity_and_loops(tokenizer):
    model, wm = fixed_law([0.0] * 8), hfwm.Gumbel(KEY, context_width=1, deduplicate_contexts="none")
    plain, looping = evaluate(model, tokenizer, wm, PROMPTS).arms
    assert plain.perplexity.value == looping.perplexity.value == pytest.approx(8)
    assert (plain.loop_rate.value, looping.loop_rate.value) == (0, 1)
    assert plain.diversity.low > looping.diversity.value


def test_a_judge_reads_with_its_own_tokenizer(writer, tokenizer, other_tokenizer):
    judge = tiny(initializer_range=1e-9, max_position_embeddings=32)  # every token alike
    found = evaluate(writer, tokenizer, hfwm.Gumbel(KEY), ["a"], judge=(judge, other_tokenizer))
    assert found["Gumbel"].perplexity.value == pytest.approx(1024, rel=1e-4)


def test_surprisal_is_the_model_s_own_loss(model, tokenizer):
    prompt, answer = tokenizer.encode("the license"), [40, 41, 42]
    labels = torch.tensor([[-100] * len(prompt) + answer])
    loss = model(torch.tensor([prompt + answer]), labels=labels).loss.item()
    # A judge without a chat template reads a chat's words.
    for given in ("the license", [{"role": "user", "content": "the license"}]):
        assert quality.surprisal(model, tokenizer, given, answer) == pytest.approx(loss)


def test_an_encoder_decoder_writes_and_rewords(writer, tokenizer):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    t5 = T5ForConditionalGeneration(T5Config(vocab_size=1000, decoder_start_token_id=0, **sizes))
    wm = hfwm.Gumbel(KEY)
    assert math.isfinite(evaluate(t5, tokenizer, wm, ["a"])["Gumbel"].perplexity.value)
    found = evaluate(writer, tokenizer, wm, ["a"], rewriter=(t5, tokenizer), reader=writer)
    assert found["Gumbel"].watermark["test"] == "replay"
    assert (found["Gumbel"].detected.value, found["Gumbel"].detected_after["Reworded"].value) == (
        1,
        0,
    )


def test_it_repeats_and_leaves_everything_as_it_was(writer, tokenizer, capsys):
    wm = hfwm.TextSeal(KEY)
    first = evaluate(writer, tokenizer, wm, PROMPTS, batch_size=3)
    assert not capsys.readouterr().err
    state = torch.get_rng_state()
    with wm.apply(writer):
        second = evaluate(writer, tokenizer, wm, PROMPTS, batch_size=3, progress=True)
    assert "TextSeal" in capsys.readouterr().err
    assert torch.get_rng_state().equal(state)
    assert [arm.answers for arm in first.arms] == [arm.answers for arm in second.arms]


def test_views_hold_the_figures_and_no_key(report, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "140")
    for name in ("report.json", "report.HTML", "report.json", "report.HTML"):
        report.save(tmp_path / name)
    saved, html = ((tmp_path / name).read_text() for name in ("report.json", "report.HTML"))
    assert json.loads(saved) == report.to_dict()
    assert json.loads(saved)["arms"][1]["detected_by_length"]["200"]["value"] == 1
    for view in (str(report), html, report._repr_html_()):
        assert "200 tokens" in view
        assert "100% (40-100)" in view
    for view in (str(report), saved, html):
        assert str(KEY) not in view
        assert f"{KEY:x}" not in view
    assert html.count('<figure class="chart"') == 2
    assert "<b>" not in html
    assert str(report).isascii()


def test_the_report_explains_every_column(report, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    for section in report._repr_html_().split("<h2>")[1:]:
        columns = {re.sub(r"\d+ tokens", "Tokens", c) for c in re.findall("<th>([^<]+)", section)}
        assert columns == set(re.findall("<dt>([^<]+)", section))
        assert re.search("(Higher|Lower) is better", section)
    assert "- Loops: The share of answers that end by repeating themselves." in str(report)


def test_a_missing_figure_is_not_plotted_as_zero(report):
    lacking = replace(report["Gumbel"], evidence=None, detected_by_length={25: None})
    html = replace(report, arms=[report.arms[0], lacking, report.arms[3]])._repr_html_()
    assert set(re.findall(r"<title>(.*?): ", html)) == {report.arms[3].name}


def test_arms_are_named_by_parameters_that_only_one_of_them_sets(writer, tokenizer):
    marks = [hfwm.Gumbel(KEY), hfwm.Gumbel(KEY, voices=2), hfwm.Gumbel(KEY + 1)]
    found = evaluate(writer, tokenizer, marks, ["a"], max_new_tokens=5)
    assert [arm.name for arm in found.arms[1:]] == ["Gumbel", "Gumbel(voices=2)", "Gumbel #2"]


def test_payloads_are_counted_as_recovered_wrong_or_lost(writer, tokenizer):
    wm = hfwm.Gumbel(KEY, payload_bits=6)
    # The prompts differ in length, so the batches hold them in another order.
    mine = {"Swapped": lambda texts: texts[::-1], "Emptied": lambda texts: ["" for _ in texts]}
    marks = [wm.with_payload(1), hfwm.TextSeal(KEY)]
    found = evaluate(writer, tokenizer, marks, PROMPTS, edits=mine, batch_size=3)
    arm, untagged = found.arms[1:]
    results = hfwm.Detector(wm, tokenizer).detect_batch([t for ts in arm.answers for t in ts])
    payloads = [result.payload for result in results]
    assert len(set(payloads)) >= 6
    assert (arm.payload_recovered.value, arm.payload_wrong.value) == (1, 0)
    after = {
        edit: (arm.payload_recovered_after[edit].value, arm.payload_wrong_after[edit].value)
        for edit in ("Look-alikes", *mine)
    }
    same = sum(map(int.__eq__, payloads, payloads[::-1])) / 8
    assert after == {"Look-alikes": (1, 0), "Swapped": (same, 1 - same), "Emptied": (0, 0)}
    assert (untagged.payload_recovered, untagged.payload_wrong_after) == (None, {})
    tables = found._repr_html_().partition("Payload recovered")[2].partition("False positives")[0]
    assert (tables.count("<td>Gumbel"), tables.count("TextSeal")) == (2, 0)


@pytest.fixture(scope="module")
def again(writer, tokenizer):
    """Evaluates with the same arguments each time."""
    marks = [hfwm.TextSeal(KEY), hfwm.Gumbel(KEY, voices=2, payload_bits=4)]
    return partial(evaluate, writer, tokenizer, watermarks=marks, prompts=PROMPTS[:2])


@pytest.fixture(scope="module")
def first(again):
    return again()


def test_rewrites_make_the_round_trip_in_any_order(again, first, tmp_path):
    path = tmp_path / "answers.jsonl"
    first.save(path)
    first.save(path)
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert rows == first.answer_rows()
    assert len(rows) == 8
    assert str(KEY) not in path.read_text()
    for row, other in zip(rows, [*rows[1:], None], strict=True):
        row["Kept"] = row["answer"] = row["answer"].strip()
        # Only Gumbel's first answer has this one, and it is the text of the second.
        row["Taken"] = (
            other["answer"] if row is rows[4] else [None, "", math.nan][row["number"] % 3]
        )
    path.write_text("\ufeff" + "\n\n".join(map(json.dumps, rows[::-1])), encoding="utf-8")

    found = again(rewrites=path)
    assert [arm.detected_after["Kept"].value for arm in found.arms[1:]] == [1, 1]
    assert found["TextSeal"].detected_after["Taken"] is None
    assert found["Gumbel"].payload_recovered_after["Kept"].value == 1
    wrong = found["Gumbel"].payload_wrong_after["Taken"]
    assert (wrong.value, wrong.n) == (1, 1)
    assert found.left_intact["Kept"] == 1 > found.left_intact["Taken"]
    assert "1 answer rewritten elsewhere" in found._repr_html_()
    assert again(rewrites=iter(rows)).left_intact == found.left_intact
    with pytest.raises(FileExistsError, match="more than answers"):
        found.save(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"answer": "Another text."}, "Row 2 .* matches no answer: .* came out differently"),
        ({"watermark": "SynthID"}, "Row 2 .* matches no answer"),
        ({"key_fingerprint": "00000000"}, "another watermark or key"),
        ({"number": 4}, "matches no answer"),
        ({"number": -1}, "matches no answer"),
        ({"number": 0}, "same answer as another"),
        ({"number": "1"}, "must keep these columns"),
        ({"index": 7}, "no text in 'index'"),
        ({"Half cropped": "Text."}, "Rename that rewrite"),
    ],
)
def test_no_rewrite_is_dropped_in_silence(again, first, change, cause):
    rows = [row | {"Kept": row["answer"]} for row in first.answer_rows()]
    rows[1] |= change
    with pytest.raises(ValueError, match=cause):
        again(rewrites=rows)


def test_rewrites_of_another_run_or_in_another_form_are_refused(again, first, tmp_path):
    rows = [row | {"Kept": row["answer"]} for row in first.answer_rows()]
    hfwm.Gumbel(KEY).save(tmp_path / "wm.json")
    for arguments, cause in [
        ({"rewrites": rows, "seed": 1}, "came out differently"),
        ({"rewrites": first.answer_rows()}, "No row has a rewrite"),
        ({"rewrites": rows[0]}, "a list of dicts"),
        ({"rewrites": tmp_path / "wm.json"}, r"not JSON Lines \(line 1 of"),
    ]:
        with pytest.raises(ValueError, match=cause):
            again(**arguments)


DOCUMENTED = [
    *(
        Report,
        Report.to_dict,
        Report.answer_rows,
        Report.save,
        Viewable.view,
        Viewable.save,
        edits.left_intact,
    ),
    *(edits.delete_words, edits.substitute_words, edits.crop, edits.dilute, edits.look_alikes),
    edits.reword,
]


@pytest.mark.parametrize("thing", DOCUMENTED, ids=lambda thing: thing.__qualname__)
def test_the_examples_of_names_that_are_not_exported(
    thing, writer, tokenizer, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hfwm, "new_key", lambda: KEY)
    names = {"hfwm": hfwm, "model": writer, "tokenizer": tokenizer}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(thing), names, "", None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


def test_saving_never_replaces_a_key(report, tmp_path):
    hfwm.Gumbel(KEY).save(tmp_path / "wm.json")
    with pytest.raises(FileExistsError, match="not a report"):
        report.save(tmp_path / "wm.json")
    assert hfwm.load(tmp_path / "wm.json") == hfwm.Gumbel(KEY)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"prompts": "one prompt"}, "list of one or more"),
        ({"prompts": [{"prompt": "a"}]}, "one column"),
        ({"prompts": ["a", " "]}, "Prompt 1 is empty"),
        ({"prompts": [["a", "b"]]}, "no chat"),
        ({"watermarks": ["wm.json"]}, "hfwm.load"),
        ({"human_texts": "one text"}, "human_texts must be a list"),
        ({"lengths": [200]}, "lengths must be"),
        ({"samples": 0}, "at least 1"),
        ({"num_return_sequences": 2}, "cannot be set"),
        ({"do_sample": False}, "do_sample"),
        ({"temprature": 0.7}, "temprature"),
        ({"max_new_tokens": 5000}, "do not fit"),
        ({"edits": {"mine": lambda texts: texts[1:]}}, "must keep every text"),
    ],
)
def test_bad_input_names_its_cause(writer, tokenizer, wrong, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        evaluate(writer, tokenizer, **{"watermarks": hfwm.Gumbel(KEY), "prompts": ["a"]} | wrong)


def test_replaced_words_come_from_unmarked_answers(writer, tokenizer, monkeypatch):
    # Words of marked answers are green under Unigram, wherever they are put.
    seen, apply = [], edits.apply_edits
    monkeypatch.setattr(compare, "apply_edits", lambda *a: seen.append(apply(*a)) or seen[-1])
    unmarked, marked = evaluate(writer, tokenizer, hfwm.Unigram(KEY, delta=20), PROMPTS).arms
    before, plain = (
        {word for samples in arm.answers for text in samples for word in text.split()}
        for arm in (marked, unmarked)
    )
    added = set(" ".join(seen[-1]["10% replaced"]).split()) - before
    assert len(added & plain) >= 5
