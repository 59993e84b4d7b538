"""The splitter is part of the format."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hfwm.semantic import sentences
from hfwm.semantic.sentences import sentence_end, split, wording

CASES = [
    [
        "Dr. Watson met J. K. Rowling in the U.S. capital, e.g. at 3.5 km.",
        " Yes. They talked the whole day!",
    ],
    ['She asked, "Is the long winter over now?"', " (Nobody in the whole village knew.)"],
    [
        "Here are the steps to follow:",
        "\n1. Heat the oven to a high heat.",
        "\n- **Bake** it until it is brown",
    ],
    [
        "# Title\n\nA line that was wrapped\nby hand goes on.",
        "\n\nA paragraph with no full stop",
        "\n\n```\nprint(hello_to_the_whole_world)",
    ],
    ["今天的天气非常好，我们去公园。", "他说：「明天再去一次吧。」", "大家都高兴地同意了！"],
    ["明日は雨が降るそうです。", "傘を持って行きましょうか？"],
    ["오늘은 날씨가 정말 좋습니다.", " 우리는 공원에 가기로 했습니다."],
    [
        "आज मौसम बहुत अच्छा है और हम बाहर हैं।",
        " هل سيكون الطقس جميلا يوم غد أيضا؟",
        " Завтра обещают сильный дождь.",
    ],
]
PIECES = [*'ab .!\n"。」字1-#`', "Dr", "words ", "\n\n", "12. ", "字字字字", "x" * 9]
texts = st.lists(st.sampled_from(PIECES), max_size=80).map("".join)


@pytest.mark.parametrize("parts", CASES)
def test_where_sentences_end(parts):
    text = "".join(parts)
    assert [text[a:b] for a, b in split(text)] == [part.strip() for part in parts]


@settings(max_examples=300)
@given(texts)
def test_a_boundary_stays_when_more_text_follows(text):
    with patch.multiple(sentences, LONG=40, LONGEST=70):
        ends = [sentence_end(text[:length]) for length in range(len(text) + 1)]
    known = [end for end in ends if end is not None]
    assert ends == [None] * (len(ends) - len(known)) + known[:1] * len(known)


@given(texts)
def test_a_boundary_depends_on_nothing_before_its_sentence(text):
    spans = split(text)
    for index, (start, _) in enumerate(spans):
        assert [(a + start, b + start) for a, b in split(text[start:])] == spans[index:]


@pytest.mark.parametrize("piece", ["word ", "字", ".", "1,", "a" + " " * 999, "\n-", '."'])
def test_text_without_sentence_ends_comes_in_bounded_pieces(piece):
    spans = split(piece * 3000)
    assert spans
    assert max(b - a for a, b in spans) <= sentences.LONGEST


def test_the_encoder_reads_no_markdown():
    assert (
        wording("## Tips\n\n1. **Sleep**  well,\nand use `ls`.") == "Tips Sleep well, and use ls."
    )
