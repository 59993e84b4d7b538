"""Text as people bring it."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hfwm
from hfwm.detection.cleanup import clean
from tests.helpers import KEY, PROSE, generate

TEXT = "A café, a “naïve” copy:\n\tpeace on Earth. 한국어 문장.\n\nThe END\n"
DAMAGE = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "nfd": lambda text: unicodedata.normalize("NFD", text),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "zero-width spaces": "\u200b".join,
    "joiners": "\u200d".join,
    "soft hyphens": "\u00ad".join,
    "look-alikes": lambda text: text.translate(str.maketrans("aceopyAET", "асеоруАЕТ")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_undone(damage):
    assert clean(DAMAGE[damage](TEXT)).text == TEXT


@given(st.permutations(sorted(DAMAGE.keys() - {"cr"})), st.integers(1, 4))
def test_damage_is_undone_in_any_combination(order, n):
    text = TEXT
    for name in sorted(order[:n], key=list(DAMAGE).index):
        text = DAMAGE[name](text)
    assert clean(text).text == TEXT


@pytest.mark.parametrize(
    "text",
    [
        "Мама и папа, а не Apple, а Google. Сор, оса, роса.",
        "Буквы A, B и C. В Python есть списки. С iPhoneом",
        "A typo in cаt beside настоящий текст, а это русский.",
        "👩\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 👍🏽",
        "می\u200cخواهم بروم",
        "क्\u200dष \u095bरूर",
        "ภาษา\u200bไทย",
        "E = hν, Δx, 5 μm, Ο κόσμος",
        "全角　ＡＢＣ，ﬁ ² …\ttab\n",
    ],
)
def test_clean_text_loses_nothing(text):
    assert clean(text).text == text.replace("cаt", "cat")


@given(
    st.text(st.sampled_from("ae \n\r\u0301\u200b\u200d\ufeff\u00a0о\u1112\u1161😀"), max_size=30)
)
def test_spans_tile_the_text_as_given(text):
    cleaned = clean(text)
    places = np.arange(len(cleaned.text))
    spans = cleaned.original_spans(np.stack([places, places + 1], 1))
    assert all(0 <= start < end <= len(text) for start, end in spans)
    assert np.array_equal(spans[1:, 0], spans[:-1, 1])
    for character, (start, _) in zip(cleaned.text, spans, strict=True):
        assert character != "😀" or text[start] == "😀"


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_text_keeps_its_evidence_and_its_offsets(damage, writer, tokenizer):
    wm = hfwm.TextSeal(KEY)
    detector = hfwm.Detector(wm, tokenizer)
    head, marked = TEXT + PROSE[:2000], tokenizer.decode(generate(writer, wm, n=100)[0])
    damaged = DAMAGE[damage](head + marked)
    assert detector.detect(damaged).log10_p == detector.detect(head + marked).log10_p
    region, expected = (detector.locate(text).regions[-1] for text in (damaged, head + marked))
    assert clean(damaged[region.start : region.end]).text == (head + marked)[expected.start :]


def test_half_an_emoji_does_not_stop_detection(tokenizer):
    assert hfwm.Detector(hfwm.TextSeal(KEY), tokenizer).detect(PROSE[:500] + "\ud83d").n_scored > 50
