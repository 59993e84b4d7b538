import hashlib
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import LlamaForSequenceClassification

import hfwm
from hfwm.cli import main
from hfwm.schemes.registry import marking_schemes
from hfwm.strategies.answers import answers
from tests.helpers import KEY, PROSE, generate, save_writer, tiny


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory, tokenizer, word_ids):
    return save_writer(tmp_path_factory.mktemp("model"), tokenizer, word_ids)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, and returns its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr("sys.argv", ["hfwm", *map(str, arguments)])
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def marked(tmp_path, model_folder, writer, tokenizer):
    wm = hfwm.TextSeal(KEY)
    wm.save(tmp_path / "wm.json", model_folder)
    return tokenizer.decode(generate(writer, wm, n=100)[0])


@pytest.mark.parametrize("scheme", [s for s in marking_schemes() if s.unit == "token"])
def test_keygen_generate_detect(run, model_folder, scheme):
    assert (
        run("keygen", "--scheme", scheme.__name__, "--tokenizer", model_folder, "-o", "w")[0] == 0
    )
    assert type(hfwm.load("w")) is scheme
    # keygen's key is random, and a test must not be.
    scheme(KEY).save("w", model_folder, overwrite=True)
    _, text, _ = run("generate", "-w", "w", "--model", model_folder, "--seed", 0, "Hello")
    code, out, _ = run("detect", "-w", "w", stdin=text.encode())
    assert (code, out.split()[0]) == (0, "watermarked")


def test_a_payload_goes_in_and_comes_out(run, model_folder):
    hfwm.SuffixCascade(KEY, payload_bits=8).save("w", model_folder)
    command = "generate", "-w", "w", "--model", model_folder, "--seed", 0, "Hello"
    text = run(*command, "--payload", 201)[1].encode()
    assert "payload 201" in run("detect", "-w", "w", stdin=text)[1]
    assert json.loads(run("detect", "-w", "w", "--json", stdin=text)[1])["payload"] == 201
    for wrong in ([], ["--payload", 256]):
        code, out, err = run(*command, *wrong)
        assert (code, out) == (2, "")
        assert "payload" in err


def test_keygen_takes_parameters_and_never_prints_the_key(run):
    _, out, err = run("keygen", "-o", "w", "--set", "voices=2", "--set", "deduplicate_contexts=all")
    wm = hfwm.load("w")
    assert (wm.voices, wm.deduplicate_contexts) == (2, "all")
    assert str(wm.secret.reveal()) not in out + err


def test_json_lines_and_a_bad_file_among_good_ones(run, marked, tmp_path, tokenizer):
    files = {"a": f"\ufeff{marked}".encode(), "b": marked.encode("utf-16"), "c": PROSE.encode()}
    for name, data in (files | {"d": b"\x89PNG\r\n\x1a\n\0\0", "e": b""}).items():
        (tmp_path / name).write_bytes(data)
    code, out, err = run("detect", "-w", "wm.json", "--json", *"abcdef")
    rows = [json.loads(line) for line in out.splitlines()]
    verdicts = [(row["file"], row["verdict"]) for row in rows]
    assert verdicts[:2] == [("a", "watermarked"), ("b", "watermarked")]
    assert verdicts[2:] == [("c", "not_detected"), ("e", "inconclusive")]
    assert rows[0]["text_sha256"] == hashlib.sha256(files["a"]).hexdigest()
    assert rows[2].items() >= hfwm.Detector(hfwm.load("wm.json")).locate(PROSE).to_dict().items()
    assert code == 2
    *errors, summary = err.splitlines()
    assert [line.split(": ")[2] for line in errors] == ["d", "f"]
    assert "checked 4: 2 watermarked, against at most 0.004 expected by chance" in summary


def test_several_watermarks_a_model_and_locate(run, marked, model_folder):
    hfwm.Gumbel(KEY + 1).save("old.json")
    arguments = ["detect", "-w", "old.json", "-w", "wm.json", "--model", model_folder, "--locate"]
    text = (PROSE[:2000] + marked).encode()
    row = json.loads(run(*arguments, "--json", stdin=text)[1])
    assert (row["watermark"], row["test"], row["watermarks_tried"]) == ("wm.json", "replay", 2)
    assert row["regions"][0]["start"] == pytest.approx(2000, abs=80)
    out = run(*arguments, stdin=text)[1]
    assert "by wm.json" in out
    assert f"characters {row['regions'][0]['start']} to" in out


def test_text_stays_text_in_the_terminal(run, marked):
    text = "[bold]x[/bold] :smile: \x1b]0;title\x07 \x9b2J \u202e end"
    _, out, _ = run("detect", "-w", "wm.json", "--show", stdin=text.encode())
    assert "[bold]x[/bold] :smile:" in out
    assert not set(out) & set("\x1b\x07\x9b\u202e")


@pytest.mark.parametrize("by_sentence", [False, True])
def test_best_of_n(run, tokenizer, novelist, sem, monkeypatch, by_sentence):
    monkeypatch.setattr("hfwm.loading.open_model", lambda m: m if m != "writer" else novelist)
    tokenizer.save_pretrained("writer")
    tokenizer.save_pretrained("judge")
    tiny(LlamaForSequenceClassification, seed=1, num_labels=1).save_pretrained("judge")
    wm = sem if by_sentence else hfwm.TextSeal(KEY, alpha=0.5)
    wm.save("w", None if by_sentence else "writer")
    strategy = hfwm.BestOfN(tokenizer, reward="judge", n=3)
    settings = {"max_new_tokens": 200, "temperature": 0.7, "top_k": 50, "top_p": 0.9}

    def answer(seed, **options):
        torch.manual_seed(seed)
        return answers(novelist, tokenizer, ["Hi"], wm, **settings, **options)[0] + "\n"

    # Under some seeds the first answer is the best, and the option would not show.
    seed = next(s for s in range(20) if answer(s) != answer(s, custom_generate=strategy))
    command = ["generate", "-w", "w", "--model", "writer", "--seed", seed, "--max-new-tokens", 200]
    _, one, _ = run(*command, "Hi")
    _, best, _ = run(*command, "--best-of", 3, "--reward", "judge", "Hi")
    assert (one, best) == (answer(seed), answer(seed, custom_generate=strategy))
    for text in (one, best):
        out = run("detect", "-w", "w", "--show", stdin=text.encode())[1]
        assert out.startswith("watermarked")
        assert ("sentences scored" in out) == by_sentence


def test_demo(run, model_folder):
    code, out, _ = run("demo", "--model", model_folder, "--max-new-tokens", 80)
    unmarked, marked = out.split("With the watermark")
    assert (code, unmarked.count("tokens scored"), marked.count(": watermarked")) == (0, 2, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["keygen", "-o", "wm.json"], "--overwrite"),
        (["keygen", "-o", "no/w"], "does not exist"),
        (["keygen", "-o", "w", "--scheme", "x"], "textseal"),
        (["keygen", "-o", "w", "--set", "beta=1"], "voices"),
        (["detect", "-w", "missing.json"], "missing.json: No such file"),
        (["detect", "-w", "bare.json"], "--tokenizer"),
        (["detect", "-w", "wm.json", "--fpr", "2"], "fpr"),
        (["detect", "-w", "wm.json", ".", "--show"], "bare.json: a watermark file"),
        (["detect", "-w", "wm.json", "wm.json", "--show"], "wm.json: a watermark file"),
        (["generate", "-w", "wm.json", "--model", "m", "typo.csv"], "no file of prompts"),
        (["centroids", "fit", ".", "-o", "wm.json", "--overwrite"], "is an input"),
        (["detect", "-w", "wm.json", "-o", "out.xlsx"], ".parquet"),
        (["detect", "-w", "wm.json", "-o", "no/out.csv"], "does not exist"),
        (["detect", "-w", "wm.json", "-o", "out.csv", "--show"], "--show"),
        (["generate", "-w", "wm.json", "--model", "m", "Hi", "-o", "o.csv"], "no file of prompts"),
        (["generate", "-w", "wm.json", "--model", "m", "--reward", "r", "Hi"], "--best-of"),
        (["generate", "-w", "wm.json", "--model", "./nothing/here", "Hi"], "nothing/here"),
        (["generate", "-w", "wm.json", "--model", "m", " "], "empty"),
        (["detect", "-w", "wm.json", "--method", "cover", "--no-locate"], "Leave out --no-locate"),
        (["generate", "-w", "wm.json", "--model", "m", "--temperature", "0", "Hi"], "above 0"),
    ],
)
def test_errors_exit_with_2_and_name_the_cause(run, marked, arguments, message):
    hfwm.Gumbel(KEY).save("bare.json")
    code, out, err = run(*arguments)
    assert (code, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


@pytest.mark.parametrize("command", [[], ["detect"]])
def test_help_needs_no_torch(command):
    python = [sys.executable, "-X", "importtime", "-m", "hfwm"]
    done = subprocess.run([*python, *command, "--help"], capture_output=True, text=True, check=True)
    assert "watermark" in done.stdout
    assert not {"torch", "pyarrow"} & set(done.stderr.split())


def test_an_answer_comes_with_nothing_on_standard_error(marked, model_folder, tmp_path):
    command = ["generate", "-w", tmp_path / "wm.json", "--model", model_folder, "Hi"]
    python = [sys.executable, "-m", "hfwm"]
    done = subprocess.run([*python, *command, "--max-new-tokens", "9"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_version(run):
    assert run("--version") == (0, f"hfwm {hfwm.__version__}\n", "")


def test_centroids_survive_a_file_that_appears_during_the_fit(run, centroids, monkeypatch):
    def fit_while_another_run_ends(*_, **__):
        Path("c.json").write_text("theirs")
        return centroids

    monkeypatch.setattr(hfwm, "fit_centroids", fit_while_another_run_ends)
    code, _, err = run("centroids", "fit", "texts.txt", "-o", "c.json")
    [spare] = Path().glob("c-*.json")
    assert (code, spare.name in err, Path("c.json").read_text()) == (2, True, "theirs")
    assert hfwm.Centroids.load(spare) == centroids
