"""Each case study, at a reduced size."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import pytest

FOLDER = Path(__file__).parents[1] / "case_studies"


@pytest.mark.parametrize("script", sorted(FOLDER.glob("[0-9]*.py")), ids=lambda path: path.stem)
def test_a_case_study_writes_its_report_figure_and_finding(script, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [script.name, "--quick", "--to", "."])
    with matplotlib.rc_context():
        runpy.run_path(str(script))
    assert "<figure>" in Path(f"{script.stem}.html").read_text(encoding="utf-8")
    assert Path(f"{script.stem}.png").stat().st_size > 5000
    finding = Path(f"{script.stem}.txt").read_text(encoding="utf-8")
    assert re.search(r"\d", finding)
    assert not re.search(r"\b(nan|inf)\b", finding)
