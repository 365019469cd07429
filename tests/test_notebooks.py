from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.notebooks
@pytest.mark.parametrize("file", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda f: f.stem)
def test_a_notebook_is_kept_without_outputs_and_runs(file, tmp_path):
    import nbformat  # Only here, so that other tests can be collected where Jupyter is absent.
    from nbclient import NotebookClient

    notebook = nbformat.read(file, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=120).execute(cwd=tmp_path)
