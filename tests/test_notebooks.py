"""The example notebooks run as written, in a real kernel."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import KEY, ROOT

FIXED_KEYS = f"import hfwm; hfwm.new_key = iter(range({KEY}, {KEY} + 9)).__next__"
# The microscope's frame under a cell, which no example opens since it would stay running. Its
# docstring's example is skipped, because Gradio leaves event loops open in the test's process.
MICROSCOPE = "hfwm.open_microscope(model, tokenizer).close()"
SHOWN = {
    "quickstart": ["<b>Watermarked", "<b>(Not detected|Inconclusive)", "Located: char", "z so far"],
    "schemes": [
        "<b>Watermarked",
        "The coin picked key",
        "Sentence 2",
        '<iframe src="http://127.0.0.1:',
    ],
}


@pytest.mark.real
@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.ipynb")))
def test_notebook(name, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(FIXED_KEYS))
    if name == "schemes":
        notebook.cells.append(nbformat.v4.new_code_cell(MICROSCOPE))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    views = [output.get("data", {}).get("text/html") for output in outputs]
    for expected, view in zip(SHOWN[name], filter(None, views), strict=True):
        assert re.search(expected, view)
    assert str(KEY) not in str(outputs)
