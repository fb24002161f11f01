import pytest

from tests.notebook_runner import NOTEBOOKS, run


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_with_no_outside_files_and_no_warnings(path, monkeypatch):
    monkeypatch.delenv("JAXCLASSIC_DATA", raising=False)
    outputs = [output for cell in run(path).cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [output.text for output in outputs if "Warning" in output.get("text", "")] == []
