"""No output or error of the command shows a key, whatever the key was mistaken for."""
# ruff: noqa: F401, F811 (fixtures)

import csv
import gzip
import json
from pathlib import Path

import pytest

import hfwm
from hfwm.secrecy import holds_key, spell_keys
from tests.helpers import KEY, ROOT
from tests.test_cli import marked, model_folder, run
from tests.test_corpus import ALONE, read, write

OTHER_KEY = 0xC2B2AE3D27D4EB4F


def reordered(key, **layout):
    fields = {"key": str(key), "hash": "philox4x32-10-v1", "parameters": {}, "scheme": "textseal"}
    return json.dumps(fields | {"version": 1, "format": "hfwm-watermark"}, **layout)


def key_files(key):
    return {
        "bare": f"{key}\n",
        "windows": f"\ufeff{key}\r\n",
        "reordered": reordered(key, indent=2),
        "compact": reordered(key),
        "escaped": json.dumps(reordered(key, indent=2)),
        "vllm": json.dumps({"algorithm": "gumbel", "key": key}),
        "sglang": json.dumps({"context_window": 4, "key": f"0x{key:X}"}, indent=2),
        "yaml": f"watermark:\n  key: {key}\n",
        "shell": f"export WATERMARK_KEY={key}\n",
    }


def assert_hidden(*outputs):
    shown = "".join(map(str, outputs)).lower().replace("\\u0000", "").replace("\ufffd", "")
    for key in (KEY, OTHER_KEY):
        for spelling in (str(key), f"{key:x}"):
            assert spelling[:8] not in shown
            assert spelling[-8:] not in shown


@pytest.fixture
def generate(run, marked, model_folder):
    command = ("generate", "-w", "wm.json", "--model", model_folder, "--max-new-tokens", 9)
    return lambda *arguments, **options: run(*command, *arguments, **options)


@pytest.fixture
def folder_of_keys(run):
    """Each form of each key, under each kind of name, as saved in several ways."""
    Path("keys").mkdir()
    for number, text in enumerate([*key_files(KEY).values(), *key_files(OTHER_KEY).values()]):
        for suffix in ("key", "txt", "json", "csv", "parquet"):
            Path(f"keys/{number}.{suffix}").write_bytes(text.encode())
            Path(f"keys/{number}.{suffix}.gz").write_bytes(gzip.compress(text.encode()))
            Path(f"keys/{number}-wide.{suffix}").write_bytes(text.encode("utf-16"))
        Path(f"keys/{number}-unpacked.gz").write_bytes(text.encode())
        Path(f"keys/{number}-joined.txt").write_bytes(b"A prompt\n" + text.encode("utf-16-le"))
    return "keys"


@pytest.mark.parametrize(
    "options", [["--show"], ["--show", "--text-column", "key"], ["--json", "--id-column", "x"]]
)
def test_key_files_are_not_shown(run, marked, folder_of_keys, options):
    code, out, err = run(*ALONE, folder_of_keys, *options)
    assert (code, "checked 0:" in err) == (2, True)
    assert_hidden(out, err)


def test_key_files_are_not_copied_as_prompts(generate, folder_of_keys):
    code, _, err = generate(folder_of_keys, "-o", "out.jsonl")
    rows = read("out.jsonl")
    assert (code, "A prompt" in [row.get("prompt") for row in rows]) == (2, True)
    assert_hidden(Path("out.jsonl").read_text(), err)


@pytest.mark.parametrize("text", key_files(OTHER_KEY).values(), ids=key_files(0))
def test_a_key_is_refused_from_a_pipe_and_as_a_prompt(run, generate, text):
    for code, out, err in (
        run(*ALONE, "--show", stdin=text.encode()),
        generate("-", stdin=text.encode()),
        generate(text),
        run("demo", "--model", "m", text),
    ):
        assert (code, out, "key" in err) == (2, "", True)
        assert_hidden(err)


def test_a_key_in_a_table_is_a_bad_row_in_its_place(run, generate):
    texts = [*key_files(OTHER_KEY).values(), f"Ours is {KEY}, or so.", f"Ours is {KEY:X}.", "Hi"]
    write("in.jsonl", [*({"text": text} for text in texts), {"id": KEY, "text": "Hi"}])
    with Path("in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text"), *(("", text) for text in texts), (KEY, "Hi")])
    for name in ("in.jsonl", "in.csv"):
        for _, out, err in (run(*ALONE, name, "--json"), generate(name)):
            rows = map(json.loads, out.splitlines())
            assert [row["row"] for row in rows if not row["error"]] == [len(texts)]
            assert_hidden(out, err)
    write("chat.jsonl", [{"prompt": [{"role": "user", "content": reordered(OTHER_KEY)}]}])
    assert_hidden(*generate("chat.jsonl"))


def test_short_keys_are_known_from_the_watermark_file(run, generate, model_folder):
    with pytest.warns(UserWarning, match="under 2"):
        hfwm.TextSeal(15485863).save("weak.json", model_folder)
    write("in.jsonl", [{"text": t} for t in ("15485863", "key=15485863", "It cost 15485863.")])
    with pytest.warns(UserWarning, match="under 2"):
        out = run("detect", "-w", "weak.json", "in.jsonl", "--json")[1]
    assert [bool(json.loads(line)["error"]) for line in out.splitlines()] == [True, True, False]


def test_a_watermark_file_is_not_split_into_prompts(generate):
    fields = {"parameters": {"keys": ["654", "400"]}, "key": "7", "format": "hfwm-watermark"}
    Path("prompts.txt").write_text(json.dumps(fields, indent=2))
    code, out, err = generate("prompts.txt")
    assert (code, out, "a watermark file" in err) == (2, "", True)


@pytest.mark.parametrize(
    "command",
    [
        "@",
        "--@",
        "detect -w @",
        "detect -w@",
        "detect --watermark=@",
        "detect -w wm.json @",
        "detect -w wm.json @ other.txt -o out.jsonl",
        "detect -w wm.json --fpr x@",
        "detect -w wm.json --test @",
        "detect -w wm.json --scheduler @",
        "detect -w wm.json --text-column @ rows.jsonl",
        "detect -w wm.json -o @",
        "detect -w wm.json --@",
        "generate -w wm.json --model m Hi @",
        "generate -w wm.json --model m @ -o out.jsonl",
        "generate -w wm.json --model m Hi --seed x@",
        "keygen -o new.json @",
        "keygen -o new.json --scheme @",
        "keygen -o new.json --set @",
        "keygen -o new.json --set key=@",
        "evaluate @ --model m",
        "centroids @",
    ],
)
@pytest.mark.parametrize(
    "secret", [str(OTHER_KEY), f"mine is {OTHER_KEY}", reordered(OTHER_KEY)], ids=len
)
def test_no_error_quotes_an_argument_with_a_key(run, marked, command, secret):
    Path("other.txt").write_text("A text.")
    write("rows.jsonl", [{"text": "A text."}])
    code, out, err = run(*(word.replace("@", secret) for word in command.split()))
    assert code == 2
    assert_hidden(out, err, *(path.read_text() for path in Path().glob("out.jsonl")))


@pytest.mark.parametrize("content", ["bare", "reordered"])
@pytest.mark.parametrize(
    "command",
    [
        "detect -w wm.json --tokenizer ./secret.json",
        "detect -w wm.json --model ./secret.json",
        "generate -w wm.json --model ./secret.json Hi",
        "keygen -o new.json --scheme k-semstamp --set centroids=./secret.json",
        "evaluate ./secret.json --model m",
    ],
)
def test_no_error_quotes_a_key_file_given_for_another_file(run, marked, command, content):
    Path("secret.json").write_text(key_files(OTHER_KEY)[content])
    code, out, err = run(*command.split())
    assert code == 2
    assert_hidden(out, err)


ORDINARY = [
    f"Order {OTHER_KEY} was shipped.",
    "+4915112345678",
    "Duplicate primary key: 1234567890123",
    "The key 12345678901234 opens it, and monkey=12345678901.",
    'A watermark file has "format": "hfwm-watermark" and a "key".',
    '{"id": 1700000000000000000, "key": "C major"}',
    "key: 12",
]


def test_ordinary_texts_with_long_numbers_are_read(run, generate):
    write("1700000000000000000.jsonl", [{"id": OTHER_KEY, "text": text} for text in ORDINARY])
    code, out, _ = run(*ALONE, "1700000000000000000.jsonl", "--show")
    assert (code, f"1700000000000000000.jsonl, row 1 ({OTHER_KEY})" in out) == (0, True)
    assert all(text in out for text in ORDINARY)
    for text in ORDINARY:
        assert generate(text, "--seed", 2**40)[0] == 0


def test_every_released_watermark_file_is_recognized():
    files = [path.read_text() for path in (ROOT / "tests/fixtures/format-1").glob("*.json")]
    files = [text for text in files if "hfwm-watermark" in text]
    assert len(files) > 15
    for text in files:
        assert holds_key(json.dumps(dict(reversed(json.loads(text).items()))))
        assert json.loads(text)["key"] in spell_keys([text])
