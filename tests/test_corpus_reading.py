import csv
import gzip
import io
import json
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from hfwm.corpus import read_columns, read_texts
from hfwm.corpus.delimited import parse_delimited
from hfwm.corpus.formats import Csv
from hfwm.corpus.reading import Corpus
from hfwm.corpus.rows import Columns
from tests.documents import xlsx

TEXT = Columns((("text",),))
ROWS = [("a", 'One, "two";\nthree'), ("007", "Café\u2028\t四"), ("c", "")]
JSONL = "".join(json.dumps({"id": i, "text": t}, ensure_ascii=False) + "\n" for i, t in ROWS)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


CSV = table([("id", "text"), *ROWS])


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(name, content, columns=TEXT):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [row.error or (row.id, *row.texts) for row in Corpus([Path(name)], columns)]

    return read


SAVED = {
    "clean.jsonl": JSONL,
    "windows.JSONL": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "joined.ndjson": "".join(f"\ufeff{line}\n" for line in JSONL.split("\n")[:-1]),
    "capitals.json": JSONL.replace('"text"', '"Text"').rstrip("\n"),
    "packed.jsonl.gz": gzip.compress(JSONL.encode(), mtime=0),
    "clean.csv": CSV,
    "excel.CSV": "\ufeffsep=;\r\n" + table([("ID", " Text "), *ROWS], delimiter=";"),
    "title.csv": table([("Export", ""), ("", ""), ("id", "text"), ("", ""), *ROWS, ("", "")]),
    "tabs.tsv": table([("id", "text"), *ROWS], delimiter="\t", quoting=csv.QUOTE_ALL),
    "typed.csv": CSV.replace("id,", "id, ").replace("a,", "a, ").replace("007,", "007, "),
    "wider.csv": table([("", *row, "") for row in [("id", "text"), *ROWS]]),
    "wrapped.csv": table([("id", "score\n(1-5)", "text"), *((i, 3, t) for i, t in ROWS)]),
    "wrapped_last.csv": table([("id", "text", "a\nb", "c"), *((*row, 1, 2) for row in ROWS)]),
    "commas.csv": table(
        [["May, 2024"], ["id", "text", "a, b"], *((*row, 1) for row in ROWS)], delimiter=";"
    ),
    "low.csv": "\n" * 200 + CSV,
    "inches.csv": CSV.replace("id,text", 'id,text,5"'),
    "unicode.tsv": table([("id", "text"), *ROWS], delimiter="\t").encode("utf-16"),
    "powershell.jsonl": JSONL.encode("utf-16"),
    "array.json": json.dumps([{"id": i, "text": t} for i, t in ROWS], indent=2),
    "book.xlsx": xlsx([("Export", ""), ("id", "text"), *ROWS]),
    "packed.csv.gz": gzip.compress(CSV.encode(), mtime=0),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(read, name):
    assert read(name, SAVED[name]) == ROWS


def test_a_table_that_excel_saved_in_windows_1252(read):
    text = "Le café était déjà fermé, et l’hôtel aussi. Où dîner à présent ?"
    assert read("a.csv", f"id;text\r\n1;{text}\r\n".encode("cp1252")) == [("1", text)]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_damaged_row_among_utf_8_is_a_bad_row(read, name):
    line = "1,{}\n" if name == "a.csv" else '{{"id": "1", "text": "{}"}}\n'
    good = line.format("déjà").encode()
    data = b"id,text\n" * (name == "a.csv") + good + line.format("café").encode("cp1252") + good
    first, error, last = read(name, data)
    assert (first, "UTF-8" in error, last) == (("1", "déjà"), True, ("1", "déjà"))


def test_parquet_and_two_columns(tmp_path):
    path = tmp_path / "pairs.parquet"
    parquet.write_table(pa.table({"b": ["1", "2", None], "a": ["x", "y", "z"]}), path)
    assert list(read_texts(path, "A")) == ["x", "y", "z"]
    pairs = read_columns([path], "a", "b")
    assert [next(pairs), next(pairs)] == [("x", "1"), ("y", "2")]
    with pytest.raises(ValueError, match=r"pairs\.parquet, row 3: the text is missing"):
        next(pairs)


@given(
    st.lists(st.text(st.sampled_from('ab ,;"\t|\r\né')).map("x".__add__)),
    st.sampled_from(",;\t|"),
    st.booleans(),
)
def test_any_text_survives_csv(texts, separator, alone):
    rows = [[text] if alone else ["1", text] for text in ["text", *texts]]
    file = io.BufferedReader(io.BytesIO(table(rows, delimiter=separator).encode()))
    assert [text for _, text in parse_delimited(file, TEXT)] == texts


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("a.jsonl", b'{"text": "cut', "bad JSON"),
        ("a.jsonl", b"[1, 2]", "not a JSON object"),
        ("a.jsonl", b'{"body": "x"}', "missing"),
        ("a.jsonl", b'{"text": 7}', "int"),
        ("a.jsonl", b'{"text": ' + b"[" * 9999, "line"),
        ("a.csv", b"2,unquoted, comma", "3 cells"),
        ("a.csv", b"2", "1 cells"),
        ("a.csv", b'2,"never closed', "quote"),
        ("a.csv", b'2,"closed" early', "quote"),
    ],
    ids=lambda value: ascii(value)[:30],
)
@pytest.mark.parametrize("at", [0, 1, 3])
def test_a_bad_row_is_reported_in_its_place(read, name, bad, cause, at):
    is_csv = name == "a.csv"
    lines = [b"1,x", b'1,"x"', b"1,x"] if is_csv else [b'{"id": "1", "text": "x"}'] * 3
    lines.insert(at, bad)
    rows = read(name, b"id,text\n" * is_csv + b"\n".join(lines))
    assert cause in rows.pop(at)
    assert rows == [("1", "x")] * 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "id;kind;body\n1;text;x\n2;text;y\n", "'id', 'kind', 'body'"),
        ("a.csv", 'id,body\n1,"A table:\n|n|text|\n|1|x|"\n', "'id', 'body'"),
        ("a.tsv", "id\tbody\n1\tImages, text, sound\n2\ta, b\n", "'id', 'body'"),
        ("a.csv", "Text,,\n,,\nid,text,n\n1,x,3\n", "each be the header"),
        ("a.csv", "Text\nid;text\n1;x\n", "each be the header"),
        ("a.txt", '\ufeff{\r\n  "format": "hfwm-watermark",', "a watermark file"),
        ("a.json", '{"format":"hfwm-watermark"}', "a watermark file"),
        ("a.csv", "text,text\nx,y\n", "2 columns"),
        ("a.csv", bytes(range(256)) * 9, "binary"),
        ("a.xlsx", CSV, "no Excel file"),
        ("a.jsonl", '{"body": "x"}\n' * 200, "'body'"),
        ("a.jsonl", '[{"text": "x"},\n{"text": "y"}\n]', "array"),
        ("a.json", '[{"text": "x"},\n{"text": "y', "cut short"),
        ("a.parquet", "id,text\n1,x\n", "Parquet"),
        ("a.jsonl.gz", JSONL, "gzip"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_unreadable_file_is_one_error(read, name, content, cause):
    [error] = read(name, content)
    assert cause in error


def test_a_cut_archive_gives_its_rows_and_an_error(read):
    *rows, error = read("a.jsonl.gz", gzip.compress(JSONL.encode())[:-8])
    assert (rows, "ended" in error) == (ROWS, True)


def test_a_lone_column_keeps_its_commas(read):
    assert read("a.csv", 'text\nx, y\n"z"\n') == [(None, "x, y"), (None, "z")]


@pytest.mark.parametrize("content", ["\ttext\n0\t x\n", '"Name, first",text\nAnn, x\n'])
def test_a_text_gains_and_loses_nothing_by_the_header(read, content):
    assert read("a.csv", content) == [(None, " x")]


@given(st.lists(st.none() | st.text(st.sampled_from("a '=-+@\t\r\n,\"\0"))))
def test_our_own_csv_reads_back_exactly(texts):
    result_format, file = Csv({"text": "string"}), io.BytesIO()
    records = [{"file": "f", "id": t, "text": t, "error": "no" * (t is None)} for t in texts]
    result_format.join([result_format.encode(records)], file)
    data = file.getvalue()
    rows = parse_delimited(io.BufferedReader(io.BytesIO(data)), TEXT)
    assert list(rows) == [[text or None, text] for text in texts]
    cells = (cell for row in csv.reader(io.StringIO(data.decode(), newline="")) for cell in row)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_another_csv_keeps_its_apostrophes_and_empty_texts(read):
    assert read("a.csv", "id,error,text\n1,,'-x\n2,no,\n") == [("1", "'-x"), ("2", "")]


def test_open_quotes_are_not_read_again_and_again(read):
    assert len(read("a.csv", "id,text\n" + 'a","b\n' * 2000)) <= 3


@pytest.mark.parametrize("length", [150, 5000])
def test_the_size_limit(read, monkeypatch, length):
    for module in ("files.reading", "corpus.rows"):
        monkeypatch.setattr(f"hfwm.{module}.MAX_LENGTH", 100)
    for module in ("text", "delimited"):
        monkeypatch.setattr(f"hfwm.corpus.{module}.MAX_ROW_LENGTH", 700)
    long, longest = "é" * length, "é" * 100
    assert "at most" in read("a.txt", long)[0]
    assert read("a.txt", longest) == [(None, longest)]
    for name, content in {
        "a.jsonl": f"{json.dumps({'text': long})}\n{json.dumps({'text': longest})}",
        "lines.csv": 'text\n"' + "é\n" * length + f'"\n{longest}',
        "a.csv": f'text\n"{long}"\n{longest}',
    }.items():
        error, row = read(name, content)
        assert ("at most" in error, row) == (True, (None, longest))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz"])
@pytest.mark.parametrize("above", ["", "text,", "A title\n", "id,text\n1,"])
def test_an_endless_line_names_the_limit(read, monkeypatch, name, above):
    for module in ("text", "delimited"):
        monkeypatch.setattr(f"hfwm.corpus.{module}.MAX_ROW_LENGTH", 2_000_000)
    above = above if "csv" in name else ""
    [error] = read(name, gzip.compress(above.encode() + b"a" * 3_000_000))
    assert "140,000,000 characters" in error


@pytest.mark.parametrize("start", ["", "text,"])
def test_a_first_line_too_long_for_a_header_names_the_limit(read, start):
    [error] = read("a.csv", start + "a" * 1_100_000)
    assert "1,000,000 characters" in error


def test_a_long_first_row_is_read(read):
    assert read("a.csv", "id,text\n1," + "a" * 1_100_000) == [("1", "a" * 1_100_000)]


def test_folders_are_read_in_order_without_hidden_files(tmp_path):
    (tmp_path / "empty").mkdir()
    for name in ("c", "b/z.md", "b/a.txt", "a.txt", ".DS_Store", ".git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "d.csv").write_text("text\nrow")
    assert list(read_texts(tmp_path)) == ["a.txt", "b/a.txt", "b/z.md", "c", "row"]
    with pytest.raises(ValueError, match="no files"):
        list(read_texts(tmp_path / "empty"))
