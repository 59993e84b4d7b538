"""`hfwm detect` and `hfwm generate` on many rows."""
# ruff: noqa: F401, F811 (fixtures)

import csv
import errno
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
from filelock import FileLock
from pyarrow import parquet

import hfwm
from hfwm.corpus.output import Parts
from hfwm.corpus.tasks import DetectTask
from hfwm.corpus.workers import Batch, map_in_order
from hfwm.strategies.answers import answers
from tests.helpers import KEY, PROSE
from tests.test_cli import marked, model_folder, run

DETECT = ("detect", "-w", "wm.json")
ALONE = (*DETECT, "--workers", 1)
OUTPUTS = ["out.jsonl", "out.jsonl.gz", "out.csv", "out.parquet"]


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read(name):
    if name.endswith(".parquet"):
        return parquet.read_table(name).to_pylist()
    with (gzip.open if name.endswith(".gz") else open)(name, "rt", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file) if name.endswith(".csv") else map(json.loads, file))


@pytest.fixture
def texts(run, marked, monkeypatch):
    """in.jsonl: 60 rows in batches of 4. Every tenth is marked, and the eighth is bad."""
    monkeypatch.setattr(DetectTask, "is_batch_full", lambda self, rows, characters: rows >= 4)
    texts = [PROSE[n * 99 :][:400] if n % 10 else marked for n in range(60)]
    texts[7] = None
    write("in.jsonl", [{"id": n, "text": text} for n, text in enumerate(texts)])
    return texts


@contextmanager
def after_batch(number, action):
    """Calls `action` once a run has taken that many batches."""
    add = Parts.add

    def add_and_act(self, data, checkpoint):
        add(self, data, checkpoint)
        if checkpoint.n_batches == number:
            action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Parts, "add", add_and_act)
        yield


def interrupt(run, *arguments, after):
    with after_batch(after, Mock(side_effect=KeyboardInterrupt)):
        assert "resumes" in run(*arguments)[2]


@pytest.mark.parametrize("name", OUTPUTS)
def test_each_row_gets_the_result_that_it_gets_alone(run, texts, name):
    code, out, err = run(*ALONE, "in.jsonl", "-o", name)
    rows, detector = read(name), hfwm.Detector(hfwm.load("wm.json"))
    assert [row["id"] for row in rows] == [str(n) if "csv" in name else n for n in range(60)]
    for row, text in zip(rows, texts, strict=True):
        assert bool(row["error"]) == (text is None)
        if text:
            assert float(row["log10_p"]) == detector.locate(text).log10_p
    assert (code, out) == (2, "")
    assert "in.jsonl, row 8: the text is missing" in err
    assert "checked 59: 6 watermarked, against at most 0.059 expected by chance" in err
    assert {path.name for path in Path().iterdir()} == {"wm.json", "in.jsonl", name}
    assert str(KEY) not in str(rows)


def test_workers_give_the_same_lines(run, texts):
    for view in ("--json", "--show"):
        assert run(*DETECT, "in.jsonl", view, "--workers", 3) == run(*ALONE, "in.jsonl", view)
    lines = run(*ALONE, "in.jsonl")[1].splitlines()
    assert lines[0].startswith("in.jsonl, row 1 (0): watermarked")
    assert lines[1].startswith("  characters 0 to ")
    assert lines[8] == "in.jsonl, row 8 (7): error: the text is missing"


@pytest.mark.parametrize(("characters", "ahead"), [(1000, 7), (20_000_000, 2)])
def test_little_is_read_ahead(characters, ahead):
    batches, future = iter([Batch([], characters, "", 0)] * 100), Future()
    future.set_result(None)
    next(map_in_order(lambda rows: future, batches, lambda: 2))
    assert len(list(batches)) == 100 - ahead


def test_progress_runs_to_the_end(run, texts, monkeypatch):
    shares = []
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, n: shares.append(n / bar.total))
    run(*ALONE, "in.jsonl", "in.jsonl", "-o", "out.csv")
    # A bar that is not on a terminal stays at 0, so each step is the share done.
    assert (shares == sorted(shares), shares[0] < 0.2, shares[14], shares[-1]) == (
        True,
        True,
        0.5,
        1,
    )


def test_columns_by_name_from_standard_input(run, marked):
    line = json.dumps({"url": "u", "body": marked, "text": "no"}).encode()
    out = run(*DETECT, "--text-column", "body", "--id-column", "url", "--json", stdin=line)[1]
    assert json.loads(out).items() >= {"id": "u", "verdict": "watermarked"}.items()


def test_a_table_without_the_column(run, marked):
    Path("a.csv").write_text(f"body\n{marked}")
    code, out, err = run(*DETECT, "a.csv")
    assert (code, out.split()[:2], "--text-column" in err) == (0, ["a.csv:", "watermarked"], True)
    Path("out.csv").write_text("results")
    code, _, err = run(*DETECT, "a.csv", "-o", "out.csv", "--overwrite")
    assert (code, "'body'" in err, Path("out.csv").read_text()) == (2, True, "results")


@pytest.mark.parametrize("name", OUTPUTS)
def test_odd_ids_and_no_rows(run, marked, name):
    write("in.jsonl", [{"id": i, "text": "x"} for i in ("=1+1", -1, 2**70, "\ud83d", "é\n", None)])
    assert run(*DETECT, "in.jsonl", "-o", name, "--locate")[0] == 0
    assert [row["id"] for row in read(name)] == {
        "out.csv": ["'=1+1", "-1", str(2**70), "\\ud83d", "é\n", ""],
        "out.parquet": ["=1+1", "-1", str(2**70), "\\ud83d", "é\n", None],
    }.get(name, ["=1+1", -1, 2**70, "\ud83d", "é\n", None])
    write("in.jsonl", [])
    assert (run(*DETECT, "in.jsonl", "-o", name, "--overwrite")[0], read(name)) == (0, [])


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_interrupted_run_resumes(run, texts, name, monkeypatch):
    summary = run(*ALONE, "in.jsonl", "-o", f"whole.{name}")[2].splitlines()[-1]
    for after in (3, 9):
        interrupt(run, *ALONE, "in.jsonl", "-o", name, after=after)
    assert not Path(name).exists()
    Path(f"{name}.partial/draft").write_text("half of a part, as a crash leaves it")
    seen, process = [], DetectTask.process
    monkeypatch.setattr(
        DetectTask, "process", lambda t, rows: seen.extend(rows) or process(t, rows)
    )
    assert run(*ALONE, "in.jsonl", "-o", name)[2].splitlines()[-1] == summary
    assert [row.id for row in seen] == list(range(36, 60))
    assert read(name) == read(f"whole.{name}")


def test_a_killed_run_leaves_no_workers_and_resumes(run, marked):
    write("in.jsonl", [{"text": f"{n} {PROSE[:5000]}"} for n in range(300)])
    script = (
        "import os; from hfwm.cli import main; from hfwm.corpus.output import Parts\n"
        "Parts.save = lambda parts, save=Parts.save: (save(parts), os.kill(os.getpid(), 9))\n"
        "main()"
    )
    arguments = [*DETECT, "in.jsonl", "-o", "out.jsonl", "--workers", "2"]
    # This returns only once every process that shares the pipes has ended.
    killed = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    assert "resuming" in run(*arguments)[2]
    assert [row["row"] for row in read("out.jsonl")] == list(range(1, 301))


@pytest.mark.parametrize("change", ["key", "fpr", "text", "shorter", "cut", "gap", "rival"])
def test_different_runs_are_never_joined(run, texts, model_folder, change):
    arguments, message = [*ALONE, "in.jsonl", "-o", "out.csv"], "other inputs or settings"
    interrupt(run, *arguments, after=3)
    rival = FileLock("out.csv.partial/lock")
    if change == "key":
        hfwm.TextSeal(KEY + 1).save("wm.json", model_folder, overwrite=True)
    elif change == "fpr":
        arguments += ["--fpr", 0.01]
    elif change == "text":
        texts[1] = texts[1].upper()
        write("in.jsonl", [{"id": n, "text": text} for n, text in enumerate(texts)])
    elif change == "shorter":
        write("in.jsonl", [{"id": 0, "text": texts[0]}])
    elif change == "cut":
        os.truncate("out.csv.partial/0.part", 100)
        message = "damaged"
    elif change == "gap":
        Path("out.csv.partial/0.part").unlink()
        message = "damaged"
    else:
        rival.acquire()
        message = "Another run"
    code, _, err = run(*arguments)
    rival.release()
    assert (code, message in err, Path("out.csv").exists()) == (2, True, False)
    assert Path("out.csv.partial/1.part").exists()


def test_a_run_that_ends_while_another_starts_is_not_overwritten(run, texts, monkeypatch):
    load = DetectTask.load

    def load_while_the_other_ends(task):
        Path("out.csv").write_text("theirs")
        return load(task)

    monkeypatch.setattr(DetectTask, "load", load_while_the_other_ends)
    code, _, err = run(*ALONE, "in.jsonl", "-o", "out.csv")
    assert (code, "out.csv exists" in err, Path("out.csv").read_text()) == (2, True, "theirs")
    assert not Path("out.csv.partial").exists()


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_costs_nothing(run, texts, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", Mock(side_effect=PermissionError))
    run(*ALONE, "in.jsonl", "-o", "whole.csv")
    with after_batch(5, lambda: Path("out.csv").write_text("theirs")):
        code, _, err = run(*ALONE, "in.jsonl", "-o", "out.csv")
    assert (code, "appeared" in err, Path("out.csv").read_text()) == (2, True, "theirs")
    assert "resuming after 60 rows" in run(*ALONE, "in.jsonl", "-o", "out.csv", "--overwrite")[2]
    assert read("out.csv") == read("whole.csv")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("last_saved", [3, 15], ids=["a part", "the whole file"])
def test_a_failed_write_says_that_the_run_resumes(run, texts, monkeypatch, name, last_saved):
    monkeypatch.setattr("hfwm.corpus.output.SECONDS_PER_PART", 0)
    run(*ALONE, "in.jsonl", "-o", f"whole.{name}")
    full = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    with (
        monkeypatch.context() as patch,
        after_batch(last_saved, lambda: patch.setattr(os, "fsync", full)),
    ):
        code, _, err = run(*ALONE, "in.jsonl", "-o", name)
    assert (code, Path(name).exists()) == (2, False)
    assert "No space left on device. The same command resumes" in err
    assert f"resuming after {4 * last_saved} rows" in run(*ALONE, "in.jsonl", "-o", name)[2]
    assert read(name) == read(f"whole.{name}")


def test_a_killed_worker_says_that_the_run_resumes(run, texts, monkeypatch):
    run(*ALONE, "in.jsonl", "-o", "whole.jsonl")
    process = DetectTask.process

    def die_at_row_50(task, rows):
        if any(row.id == 50 for row in rows):
            os.kill(os.getpid(), signal.SIGKILL)
        return process(task, rows)

    with monkeypatch.context() as patch:
        patch.setattr(DetectTask, "process", die_at_row_50)
        code, _, err = run(*DETECT, "in.jsonl", "-o", "out.jsonl", "--workers", 2)
        assert "With -o, a run resumes" in run(*DETECT, "in.jsonl", "--workers", 2)[2]
    assert (code, "A worker was killed" in err, "same command resumes" in err) == (2, True, True)
    assert "resuming" in run(*ALONE, "in.jsonl", "-o", "out.jsonl")[2]
    assert read("out.jsonl") == read("whole.jsonl")


@pytest.mark.parametrize("options", [[], ["--no-locate", "--independent"]])
def test_a_text_that_the_detector_refuses_is_a_bad_row(run, texts, monkeypatch, options):
    run(*ALONE, "in.jsonl", "-o", "whole.jsonl", *options)
    check = hfwm.Detector.check

    def refuse_one(detector, group):
        if texts[13] in [item.content for item in group.inputs]:
            raise ValueError("Too many tokens.")
        return check(detector, group)

    monkeypatch.setattr(hfwm.Detector, "check", refuse_one)
    assert "2 more had an error" in run(*ALONE, "in.jsonl", "-o", "out.jsonl", *options)[2]
    expected = read("whole.jsonl")
    expected[13] = {"file": "in.jsonl", "row": 14, "id": 13, "error": "Too many tokens."}
    assert read("out.jsonl") == expected
    assert "row 14 (13): error: Too many tokens." in run(*ALONE, "in.jsonl", *options)[1]


def test_a_setting_that_fails_on_every_row_stops_the_run(run, texts, monkeypatch):
    monkeypatch.setattr(hfwm.Detector, "check", Mock(side_effect=ValueError("NaN logits.")))
    code, out, err = run(*ALONE, "in.jsonl")
    assert (code, out, len(err.splitlines()), "row" in err) == (2, "", 1, False)


@pytest.mark.parametrize("command", [DETECT, ("generate", "-w", "wm.json", "--model", "m")])
def test_nothing_overwrites_an_input(run, marked, command):
    Path("data").mkdir()
    write("data/in.jsonl", [{"text": "x"}])
    Path("link.jsonl").symlink_to("data/in.jsonl")
    Path("hard.jsonl").hardlink_to("data/in.jsonl")
    Path("key.jsonl").symlink_to("wm.json")
    for source in ("data/in.jsonl", "data", "link.jsonl"):
        for output in ("data/../data/in.jsonl", "link.jsonl", "hard.jsonl", "key.jsonl"):
            code, _, err = run(*command, source, "-o", output, "--overwrite")
            assert (code, "is an input" in err) == (2, True)
    write("old.jsonl", [])
    assert "--overwrite" in run(*command, "data", "-o", "old.jsonl")[2]
    assert read("data/in.jsonl") == [{"text": "x"}]


def test_the_output_may_be_inside_the_folder_that_is_read(run, texts):
    interrupt(run, *ALONE, ".", "-o", "out.jsonl", after=2)
    run(*ALONE, ".", "-o", "out.jsonl")
    assert [row["file"] for row in read("out.jsonl")] == ["in.jsonl"] * 60


def test_a_sentence_mark_beside_a_token_mark(run, marked, sem, novelist, tokenizer):
    sem.save("sem.json")
    [story] = answers(novelist, tokenizer, ["Hi"], sem, max_new_tokens=200)
    write("in.jsonl", [{"text": text} for text in (story, marked, "")])
    assert run(*DETECT, "-w", "sem.json", "in.jsonl", "-o", "out.parquet")[0] == 0
    found = [
        (row["watermark"], row["unit"]) for row in read("out.parquet") if row["is_watermarked"]
    ]
    assert found == [("sem.json", "sentence"), ("wm.json", "token")]


def test_chats_as_prompts(run, marked, model_folder):
    shutil.copytree(model_folder, "chat")
    Path("chat/chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content or raise_exception('Say more') }}{% endfor %}"
    )
    chats = [[{"role": "user", "content": content}] for content in ("Hi", "", 7)]
    write("in.jsonl", [{"prompt": chat} for chat in chats])
    run(
        "generate",
        "-w",
        "wm.json",
        "--model",
        "chat",
        "--max-new-tokens",
        5,
        "in.jsonl",
        "-o",
        "o.csv",
    )
    good, refused, odd = read("o.csv")
    assert (json.loads(good["prompt"]), len(good["text"].split())) == (chats[0], 5)
    assert (refused["error"], "list" in odd["error"]) == ("Say more", True)


def test_a_file_of_prompts(run, marked, model_folder):
    prompts = ["One", "Two words", " ", PROSE, None, "Six", "Seven"]
    write("prompts.jsonl", [{"id": n, "prompt": prompt} for n, prompt in enumerate(prompts)])
    command = ["generate", "-w", "wm.json", "--model", model_folder, "--max-new-tokens", 60]
    command += ["--seed", 1, "--batch-size", 2]
    code, out, err = run(*command, "prompts.jsonl")
    rows = list(map(json.loads, out.splitlines()))
    assert (code, "answered 4. 3 more" in err) == (2, True)
    assert [row.get("prompt") for row in rows] == prompts
    for row, cause in zip(rows[2:5], ["empty", "do not fit", "missing"], strict=True):
        assert cause in row["error"]
    interrupt(run, *command, "prompts.jsonl", "-o", "out.jsonl", after=2)
    run(*command, "prompts.jsonl", "-o", "out.jsonl")
    assert read("out.jsonl") == rows
    assert "checked 4: 4 watermarked" in run(*DETECT, "out.jsonl")[2]
    checked = run(*DETECT, "out.jsonl")[1]
    assert run(*DETECT, stdin=out.encode())[1] == checked.replace("out.jsonl", "-")
    run(*command, "prompts.jsonl", "-o", "out.csv")
    assert run(*DETECT, "out.csv")[1] == checked.replace("out.jsonl", "out.csv")
    Path("one.md").write_text("One\nprompt")
    assert json.loads(run(*command, "one.md")[1])["prompt"] == "One\nprompt"
    Path("prompts.txt").write_bytes(b"\xef\xbb\xbfOne\r\n\r\nTwo\r\n")
    run(*command, "prompts.txt", "-o", "out.parquet")
    assert [row["prompt"] for row in read("out.parquet")] == ["One", "Two"]
