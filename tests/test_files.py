"""Documents as people send them."""
# ruff: noqa: F401, F811 (fixtures)

import json
import select
import socket
import textwrap
from html import escape
from pathlib import Path

import pytest

import hfwm
from hfwm.files.reading import read_document
from hfwm.limits import MAX_NESTING, MAX_PAGES
from tests.documents import alternatives, archive, docx, email, pdf, xlsx
from tests.helpers import KEY, PROSE, TEXTS, assert_valid, generate, keys
from tests.test_cli import model_folder, run

WM = hfwm.TextSeal(KEY)
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@pytest.fixture(scope="module")
def answer(writer, tokenizer):
    return tokenizer.decode(generate(writer, WM, n=120)[0]).strip()


@pytest.fixture(scope="module")
def detector(tokenizer):
    return hfwm.Detector(WM, tokenizer)


def wrapped(text, lead=""):
    return textwrap.fill(text, 50, initial_indent=lead, subsequent_indent=lead)


def page(text):
    entities = escape(text).replace("e", "&#101;")
    return f"<html><style>p {{}}</style><script>go()</script><p>{wrapped(entities)}</p></html>"


FORMS = {
    "plain.md": str.encode,
    "notepad.txt": lambda text: text.encode("utf-16"),
    "wrapped.txt": lambda text: wrapped(text).replace("\n", "\r\n").encode(),
    "quoted.txt": lambda text: wrapped(text, "> > ").encode(),
    "doubled.txt": lambda text: text.replace(" ", "  ").encode(),
    "page.html": lambda text: page(text).encode(),
    "page saved as.txt": lambda text: page(text).encode(),
    "letter.docx": docx,
    "online.docx": lambda text: docx(text, "word/document2.xml"),
    "letter.pdf": pdf,
    "marked.pdf": lambda text: b"\xef\xbb\xbf" + pdf(text),
    "both.eml": lambda text: alternatives(plain=text, html=page(text)),
    "unknown.eml": lambda text: email(text).replace(b"utf-8", b"unknown-8bit"),
    "log.json": lambda text: json.dumps({"body": json.dumps({"content": text})}).encode(),
    "a PDF with no suffix": pdf,
    "base64.eml": lambda text: email(text, cte="base64"),
    "printable.eml": lambda text: email(text, cte="quoted-printable"),
    "attached.eml": lambda text: email("See below.", {"a.docx": docx(text)}),
    "forwarded.eml": lambda text: email("FYI", {"a.eml": email("Hi", {"b.pdf": pdf(text)})}),
    "response.json": lambda text: json.dumps(
        {"choices": [{"message": {"content": text}}]}
    ).encode(),
    "rows.json": lambda text: json.dumps([{"id": 1, "text": text}]).encode(),
    "table.xlsx": lambda text: xlsx([("id", "text"), ("1", text)]),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_keeps_the_evidence(detector, answer, name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name](answer))
    result = detector.detect_file(tmp_path / name)
    assert result.log10_p < 0.9 * detector.detect(answer).log10_p < -20
    [region] = result.regions
    words = result.text[region.start : region.end].replace(">", "").split()
    assert " ".join(words[2:]) in answer
    assert len(words) > 110


def test_the_command_reads_them_all_in_a_folder(run, answer, model_folder):
    WM.save("wm.json", model_folder)
    Path("inbox").mkdir()
    for name, save in (FORMS | {"photo.png": lambda text: PNG}).items():
        Path("inbox", name).write_bytes(save(answer))
    code, out, err = run("detect", "-w", "wm.json", "inbox", "--json", "--workers", 1)
    verdicts = {Path(r["file"]).name: r["verdict"] for r in map(json.loads, out.splitlines())}
    assert verdicts == dict.fromkeys(FORMS, "watermarked")
    assert (code, "photo.png: a file in the format PNG" in err) == (2, True)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Le café était déjà fermé, et l’hôtel aussi. Où dîner à présent ?", "cp1252"),
        ("Вчера вечером мы долго гуляли по старому городу и говорили о книгах.", "cp1251"),
        ("昨天晚上我们在老城里走了很久，一直在谈论最近读过的书。", "gb18030"),
        ("Χθες το βράδυ περπατήσαμε πολλή ώρα στην παλιά πόλη και μιλούσαμε.", "cp1253"),
        ('<meta charset="koi8-r"> Вчера вечером мы долго гуляли по старому городу.', "koi8-r"),
        ('<meta charset="windows-1250"> Później długo rozmawialiśmy o książkach.', "cp1250"),
        ("┌──┬──┐\n│ a│ b│\n└──┴──┘", "utf-8"),
        ("A fixed-width export left a NUL here.\0" + PROSE[:200], "utf-8"),
        ("No byte-order mark stands before this line.", "utf-16-le"),
    ],
)
def test_usual_encodings(text, encoding):
    assert read_document(text.encode(encoding), "a.txt")[0] == text


def test_html_and_word_become_the_markdown_that_was_rendered():
    html = "<h2>Plan</h2><ol><li><b>Mix</b> a_b * 2<li>See <a href='x'>this</a></ol>"
    assert read_document(html.encode(), "a.html")[0] == "## Plan\n\n1. **Mix** a_b * 2\n2. See this"
    text = "First **bold** words.\n\nThen <more>."
    assert read_document(docx(text), "a.docx")[0] == text


def test_html_or_json_that_the_model_wrote_is_scored_as_it_is(detector, answer):
    result = detector.detect_bytes(f"<html><script>{answer}</script></html>".encode())
    assert result.is_watermarked
    assert result.text.startswith("<html>")


def test_markup_does_not_make_a_short_text_long_enough(tokenizer):
    data = f"<html><script>{TEXTS['prose'][:900]}</script><p>Thanks!</p></html>".encode()
    for key in keys(8):
        result = hfwm.Detector(hfwm.TextSeal(key), tokenizer).detect_bytes(data)
        assert (result.text, result.doubt) == ("Thanks!", "too_short")


def test_curled_quotes_are_straightened(tokenizer):
    text = '"It\'s late," she said, "and we\'re lost." He didn\'t answer at all.'
    curled = "“It’s late,” she said, “and we’re lost.” He didn’t answer at all."
    detectors = (hfwm.Detector(hfwm.TextSeal(key), tokenizer, fpr=0.01) for key in keys(999))
    lucky = next(detector for detector in detectors if detector.detect(text).p_value < 0.003)
    assert lucky.detect(curled).p_value == pytest.approx(3 * lucky.detect(text).p_value)


def test_verse_that_the_model_wrote_loses_a_fifth_of_a_digit(writer, tokenizer, detector):
    def end_lines(ids, scores):
        if ids.shape[1] % 15 == 2:
            scores[:, tokenizer.encode("\n")] = 1000
        return scores

    ids = generate(writer, WM, n=150, logits_processor=[end_lines])[0]
    loss = detector.detect(tokenizer.decode(ids)).log10_p - detector.detect(ids).log10_p
    assert 0 < loss < 0.2


def test_the_p_value_pays_for_every_form(tokenizer):
    data = f"<html><pre>{wrapped(TEXTS['prose'][:300], '> ')}</pre></html>".encode()
    detectors = (hfwm.Detector(hfwm.Gumbel(key), tokenizer, test="plain") for key in keys(300))
    assert_valid([detector.detect_bytes(data).p_value for detector in detectors], (0.3, 0.1))


def nested_email(depth):
    return b"MIME-Version: 1.0\n" + b"Content-Type: message/rfc822\n\n" * depth + b"\nHello"


REFUSED = {
    "PNG": lambda: PNG,
    "ZIP": lambda: archive({"a.txt": "text"}),
    "RTF": lambda: rb"{\rtf1\ansi Hello}",
    "old format": lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600),
    "binary": lambda: bytes(range(256)) * 9,
    "scanned PDF": lambda: pdf(None, None),
    "with no text": lambda: pdf(None, stamp="Case 1:24-cv-01234 Document 12 Filed 03/04/26 Page 1"),
    "locked PDF": lambda: pdf("Secret.", is_locked=True),
    "damaged PDF": lambda: b"%PDF-1.4\nnothing",
    "cut short": lambda: docx(PROSE)[:500],
    "damaged Word": lambda: archive({"word/document.xml": "<w:"}),
    "2,000 pages": lambda: pdf(*["Page."] * (MAX_PAGES + 1)),
    "nested 20 deep": lambda: nested_email(MAX_NESTING + 1),
    "nested too deeply": lambda: b"<html>" + b"<b>" * 5000 + b"x",
    "key": lambda: docx(f"The key is {KEY}."),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_is_refused_by_name(detector, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        detector.detect_bytes(REFUSED[cause](), "upload.txt")
    assert str(KEY) not in str(caught.value)


def test_a_file_that_unpacks_past_the_limit_is_refused(detector, monkeypatch):
    monkeypatch.setattr("hfwm.files.formats.MAX_FILE_BYTES", 10_000)
    data = docx("a" * 20_000)
    assert len(data) < 1000
    with pytest.raises(ValueError, match="unpacked too"):
        detector.detect_bytes(data)


def test_a_parser_that_runs_out_of_time_is_stopped_and_the_next_file_read(detector, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("hfwm.files.reading.MAX_PARSER_SECONDS", 0.01)
        with pytest.raises(ValueError, match="seconds at most"):
            detector.detect_bytes(b"<html>" + b"<p>x" * 10**6)
    assert detector.detect_bytes(b"<html>Hello").text == "Hello"


def test_an_unread_part_makes_the_verdict_inconclusive(detector, answer):
    assert detector.detect_bytes(email(PROSE[:1500])).verdict == "not_detected"
    for data in (email(PROSE[:1500], {"scan.png": PNG}), pdf(PROSE[:300].upper(), None)):
        assert detector.detect_bytes(data).doubt == "partly_unread"
    assert detector.detect_bytes(email(answer, {"scan.png": PNG})).is_watermarked


def test_no_alternative_or_inline_photo_is_passed_over(detector, answer):
    for other in ({"html": "<p>See you there.</p>"}, {"calendar": "BEGIN:VCALENDAR"}):
        assert detector.detect_bytes(alternatives(plain=answer, **other)).is_watermarked
    inline = email(PROSE[:1500], {"scan.png": PNG}).replace(b"attachment;", b"inline;")
    inline = inline.replace(b"application/octet-stream", b"image/png")
    assert detector.detect_bytes(inline).doubt == "partly_unread"


def test_a_web_address_is_no_key_and_a_run_of_spaces_no_obstacle(detector, answer):
    extra = "\nhttps://example.com/u?key=4839201756 “So”, it’s “fine”.\n" + " " * 200_000 + "Bye"
    assert detector.detect_bytes((answer + extra).encode()).is_watermarked


def test_nothing_that_a_document_links_to_is_opened(detector, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("confidential")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        html = (
            f'<!DOCTYPE html [<!ENTITY s SYSTEM "{secret.as_uri()}">]><link href="{url}">'
            f'<img src="{url}"><iframe src="{secret.as_uri()}"></iframe><p>Hello &s;</p>'
        )
        text = detector.detect_bytes(html.encode(), "a.html").text
        assert not select.select([server], [], [], 0)[0]
    assert "Hello" in text
    assert "confidential" not in text
