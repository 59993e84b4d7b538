"""Results display and save themselves, whole, as text, and without giving the key away."""

import json
import pickle
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

import hfwm
from hfwm.results import terminal
from hfwm.views.chart import line_chart
from hfwm.views.painting import Look, paint
from hfwm.vocabulary import decode_each
from tests.helpers import KEY, PROSE, generate, random_ids

HOSTILE = (
    '<script>alert("x")</script> </div><img src=x onerror=alert(1)> ${7*7} {{7}} `a` $x$ &amp;'
)
SCRIPTS = "مرحبا بالعالم، שלום עולם. 日本語 👩‍👩‍👧 e\u0301 नमस्ते\r\nend"


class Parsed(HTMLParser):
    """A view's tags, and the strings inside its blocks of text."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces, self.depth = set(), [], 0
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.depth += tag == "div" and (self.depth > 0 or ("class", "text") in attributes)

    def handle_endtag(self, tag):
        self.depth -= tag == "div" and self.depth > 0

    def handle_data(self, data):
        if self.depth:
            self.pieces.append(data)


@pytest.fixture(scope="module")
def detector(tokenizer):
    return hfwm.Detector(hfwm.TextSeal(KEY), tokenizer)


@pytest.fixture(scope="module")
def marked(writer, tokenizer):
    return tokenizer.decode(generate(writer, hfwm.TextSeal(KEY), n=150)[0])


@pytest.mark.parametrize("reveal", [False, True])
@pytest.mark.parametrize("text", [HOSTILE, SCRIPTS, "", "\ufeffsoft\u00adhyphen  \n\n x "])
def test_a_view_holds_the_text_as_given_and_as_text(detector, text, reveal):
    html = detector.detect(text).view(reveal=reveal).html
    view = Parsed(html)
    assert "".join(view.pieces) == text
    assert not view.tags & {"script", "img"}
    assert not re.search(r"[$`{]", html.partition("</style>")[2])


@given(st.text("ae\u0301\u200d👩🇩🇪\r\n <", max_size=30), st.lists(st.integers(0, 30), max_size=20))
def test_no_span_splits_a_character(text, cuts):
    cuts = [0, *sorted(cuts)]
    spans = [(cuts[i - 1], cuts[i], Look(f"c{i}")) for i in range(1, len(cuts))]
    pieces = [piece for block in paint(text, spans) for piece, _ in block]
    characters = [found for piece in pieces for found in regex.findall(r"\X", piece)]
    assert characters == regex.findall(r"\X", text)


def test_ids_are_spelled_in_whole_characters(detector, tokenizer):
    ids = tokenizer.encode(SCRIPTS)
    assert "".join(decode_each(tokenizer, ids)) == SCRIPTS
    assert "".join(Parsed(detector.detect([0, 0, *ids]).html()).pieces) == SCRIPTS
    bare = hfwm.Detector(hfwm.TextSeal(KEY)).detect([5, 6, 7])
    assert "".join(Parsed(bare.html()).pieces) == "5 6 7 "


def test_a_view_has_the_verdict_the_reasons_the_regions_and_the_curve(detector, marked):
    result = detector.locate(PROSE[:900] + marked + " la la la" * 5)
    html, [region] = result._repr_html_(), result.regions
    for expected in ("Watermarked", "Not scored: a repeat", "forms the context", "<polyline"):
        assert expected in html
    underlined = "".join(re.findall(r'region" title="[^"]*">([^<]*)', html))
    assert underlined == result.text[region.start : region.end]
    assert [unit.running_z for unit in result.units][-1] == pytest.approx(result.z_score)
    assert "not mean that a person" in detector.detect(PROSE[:900]).html()
    assert "This model has learned" in replace(result, test="radioactivity").html()


def test_without_reveal_no_token_can_be_told_from_its_neighbours(wm):
    result = hfwm.Detector(wm).detect(random_ids(103))
    values = np.array([unit.evidence for unit in result.units if unit.counted])
    whole = len(values) // 5 * 5
    values[:whole] = np.roll(values[:whole].reshape(-1, 5), 1, axis=1).ravel()
    shuffled = replace(result, _unit_scores=replace(result._unit_scores, values=values))
    assert shuffled._repr_html_() == result._repr_html_()
    assert shuffled.export() == result.export()
    assert shuffled.html(reveal=True) != result.html(reveal=True)
    assert shuffled.export(reveal=True) != result.export(reveal=True)


def test_the_score_of_one_token_is_not_exported_exactly():
    result = hfwm.Detector(hfwm.Gumbel(KEY)).detect(random_ids(5))
    assert result.score == result.units[-1].evidence
    assert not re.search(r"\d\.\d{4}", json.dumps(result.export()) + result.html() + repr(result))


def test_nor_is_that_of_a_region(detector, marked):
    result = detector.locate(PROSE[:900] + marked)
    [region], [exported] = result.regions, result.export()["regions"]
    assert exported["log10_p"] == round(region.log10_p, 1) != region.log10_p
    assert f"end={region.end}, log10_p={exported['log10_p']}," in repr(result)
    assert result.export(reveal=True)["regions"][0]["log10_p"] == region.log10_p


def test_saved_files(detector, marked, tmp_path):
    result = detector.detect(marked + "\ud83d")
    for name in ("a.html", "a.JSON"):
        result.save(tmp_path / name)
        result.save(tmp_path / f"secret-{name}", reveal=True)
        assert (tmp_path / f"secret-{name}").stat().st_mode & 0o077 == 0
        with pytest.raises(FileExistsError, match="overwrite=True"):
            result.save(tmp_path / name, reveal=True)
    for file in tmp_path.iterdir():
        assert not re.search(rf"{KEY}|{KEY:x}|https?:|src=|url\(|<script", file.read_text("utf-8"))
    record = json.loads((tmp_path / "a.JSON").read_text())
    assert (record["text"], record["parameters"]["alpha"]) == (result.text, 0.1)
    assert record["log10_p"] == pytest.approx(result.log10_p, abs=0.05)
    with pytest.raises(ValueError, match=r"\.html or \.json"):
        result.save(tmp_path / "a.txt")


def test_a_pickle_keeps_no_text_and_still_displays(detector, marked):
    result = detector.detect(marked)
    result.html()
    assert marked[:20].encode() not in pickle.dumps(result)
    assert marked[:20] not in str(result.to_dict())
    assert "Watermarked" in pickle.loads(pickle.dumps(result))._repr_html_()


def test_a_notebook_gets_excerpts_of_a_long_text_and_a_file_gets_all(detector, marked):
    # Scored text lies next to the passage, or its edges could fall anywhere among the repeats.
    filler = (PROSE[1000:].replace(". ", ".\n") + " ") * 9
    result = detector.locate(filler + PROSE[:500] + marked + PROSE[500:1000] + filler)
    brief = result._repr_html_()
    assert len(brief) < 200_000
    assert marked[100:200] in "".join(Parsed(brief).pieces)
    assert "".join(Parsed(result.html()).pieces) == result.text


@given(st.lists(st.tuples(st.integers(0, 10**6), st.floats(width=16)), max_size=5))
def test_a_chart_keeps_every_finite_point_in_its_frame(points):
    chart = line_chart({"line": points, "other": []}, x_label="x", y_label="y")
    placed = [pair.split(",") for pair in chart.path(chart.lines["line"]).split()]
    assert len(placed) == sum(np.isfinite(y) for _, y in points)
    assert all(0 <= float(x) <= 100 and 0 <= float(y) <= 100 for x, y in placed)


@pytest.mark.parametrize("n_scored", [1, 2, 3, 7, 13])
def test_units_are_counted_in_whole_numbers_and_good_english(n_scored):
    result = hfwm.Detector(hfwm.Gumbel(KEY)).detect(random_ids(4 + n_scored))
    ticks = re.findall(r'dy="16">([^<]*)', result.html(reveal=True))
    assert len(ticks) >= 2
    assert all(tick.isdigit() for tick in ticks)
    words = "1 token scored" if n_scored == 1 else f"{n_scored} tokens scored"
    assert words in result.html()
    assert words in terminal.verdict_line(result).plain


def test_a_view_names_the_payload(writer, tokenizer):
    wm = hfwm.Gumbel(KEY, payload_bits=3)
    text = tokenizer.decode(generate(writer, wm.with_payload(0), n=80)[0])
    html = hfwm.Detector(wm, tokenizer).locate(text).html()
    assert "with the payload 0." in html
    assert ", payload 0)." in html
