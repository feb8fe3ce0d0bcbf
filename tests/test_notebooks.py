from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient


@pytest.mark.notebook
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_a_notebook_runs_and_its_results_show_themselves(path, tmp_path):
    book = NotebookClient(
        nbformat.read(path, 4), timeout=600, resources={"metadata": {"path": tmp_path}}
    ).execute()
    outputs = [output for cell in book.cells for output in cell.get("outputs", [])]
    assert any("text/html" in output.get("data", {}) for output in outputs)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
