"""docs/serving.md takes a provider from a new key to a rotation, with the real command."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import hfwm
from tests.helpers import KEY, ROOT
from tests.test_cli import run  # noqa: F401

MODEL, URL = "HuggingFaceTB/SmolLM2-135M-Instruct", "http://127.0.0.1:8000"


@contextmanager
def started(command):
    """Yields the server's address. It must then log nothing, and stop cleanly."""
    shell = ["bash", "-c", f"exec {command} --port 0"]
    with subprocess.Popen(shell, stderr=subprocess.PIPE, text=True) as server:
        try:
            greeting = next((line for line in server.stderr if line.startswith("hfwm:")), "")
            address = re.search(r"http://127.0.0.1:\d+", greeting)
            assert address, greeting
            yield address[0]
        finally:
            server.terminate()
        assert (server.stderr.read(), server.wait()) == ("", 0)


def test_from_a_new_key_to_a_rotation(run, chat_model, monkeypatch, capsys):  # noqa: F811
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("hfwm.cli.watermarks.new_key", iter([KEY, KEY + 1]).__next__)
    page = (ROOT / "docs" / "serving.md").read_text().replace(MODEL, str(chat_model))
    names, printed, url = {}, [], None
    with ExitStack() as server:
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
            if language == "python":
                exec(block.replace(URL, url), names)
                printed.append(capsys.readouterr().out.split())
            for line in block.splitlines() if language == "sh" else ():
                if line.startswith("hfwm serve"):
                    server.close()
                    url = server.enter_context(started(line))
                elif line.startswith("hfwm"):  # in this process, which has imported torch already
                    code, out, error = run(*shlex.split(line)[1:])
                    assert code == 0, error
                else:
                    subprocess.run(["bash", "-ec", line], check=True)

    (before, p_value), (after,) = printed
    assert (before, after, float(p_value) < 1e-9) == ("watermarked", "watermarked", True)
    assert "It is about story.txt.\nverdict: watermarked" in out
    assert "detector: Example Corp" in out
    assert len(names["keys"].json()["keys"]) == 2
    receipt = json.loads(Path("receipts.jsonl").read_text())
    assert receipt["key_fingerprint"] == hfwm.load("first.json").fingerprint
    assert receipt["request_id"] in names["reply"].id


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--allow-unmarked"], "need a --model"),
        (["--token-file", "wm.json"], "one token a line"),
        (["--signing-key", "wm.json"], "not a signing key file"),
        (["--fpr", "2"], "between 0 and 1"),
        (["--model", "any", "--payload", "1"], "payload_bits"),
    ],
)
def test_a_mistake_stops_it_before_it_serves(run, chat_model, options, cause):  # noqa: F811
    hfwm.TextSeal(KEY).save("wm.json", chat_model)
    code, _, error = run("serve", "-w", "wm.json", "--port", 0, *options)
    assert (code, cause in error) == (2, True), error
