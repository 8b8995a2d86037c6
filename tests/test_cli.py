"""The command line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import pm_earlystop as pes
from pm_earlystop.cli import main

MODEL = """
import pymc as pm
print("chatter")
with pm.Model() as model:
    pm.Normal("y", pm.Normal("mean"), pm.HalfNormal("sigma"), observed=[0.0, 10.0, 4.0])
"""


def test_the_demo_beats_both_ends_on_held_out_rows_and_writes_its_report(capsys):
    assert main(["demo", "--json", "-o", "demo.html"]) == 0
    printed = json.loads(capsys.readouterr().out)
    errors = printed["held_out_rmse"]
    assert errors["chi2_adjusted"] < 0.9 * min(errors["start"], errors["maximum likelihood"])
    assert 10_000 < Path(printed["report"]).stat().st_size < 2_000_000


def test_the_command_searches_for_the_best_basin_as_the_function_does():
    Path("model.py").write_text(
        "import numpy as np, pymc as pm\n"
        "t = np.linspace(0, 12, 60)\n"
        "with pm.Model() as model:\n"
        "    wave = pm.math.sin(pm.Normal('w', 1, 1) * t)\n"
        "    pm.Normal('y', wave, 0.3, observed=np.sin(2.3 * t) + 0.3 * np.cos(t**2))\n"
    )
    assert main(["study", "model.py", "--seed", "0", "--save", "out.nc"]) == 0
    assert pes.load("out.nc")["estimate"]["w"] == pytest.approx(2.3, abs=0.03)


def test_a_files_alternatives_are_tried_and_reported(capsys):
    Path("model.py").write_text(MODEL + "alternatives = {'up': {'mean': pm.Normal.dist(5, 0.5)}}")
    options = ["--held", "sigma=1", "--focus", "mean", "--seed", "0", "-o", "out.html", "--json"]
    assert main(["sensitivity", "model.py", *options]) == 0
    means = {
        row["prior"]: row["mean"] for row in json.loads(capsys.readouterr().out)["alternatives"]
    }
    assert means == pytest.approx({"as written": 14 / 4, "up": 34 / 7}, abs=0.05)
    assert "A prior centred at zero needs an sd below" in Path("out.html").read_text("utf-8")


def test_a_study_is_saved_and_reported(capsys):
    Path("model.py").write_text(MODEL)
    assert (
        main(
            ["study", "model.py", "--held", "sigma=4", "--stop", "5", "--save", "out.nc", "--json"]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["summary"][0]["iteration"] == 5
    assert pes.load("out.nc")["estimate"]["sigma"] == 4
    assert main(["report", "out.nc"]) == 0
    assert str(Path("out.html").resolve()) in capsys.readouterr().out


@pytest.mark.filterwarnings("default::pm_earlystop.StoppingWarning")
def test_a_rule_that_never_fires_is_a_non_zero_exit(capsys):
    Path("model.py").write_text(MODEL)
    assert main(["study", "model.py", "--held", "sigma=1", "--stop", "chi2"]) == 3
    assert "warning: The fit converged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "more", "words"),
    [
        ("x = 1", [], "does not define `model`"),
        ("\n1 / 0", [], "line 2: ZeroDivisionError"),
        ("model = 3", [], "Expected a PyMC or Bambi model"),
        ("1 / 0", ["-o", "missing/report.html"], "does not exist"),
        ("1 / 0", ["-o", "model.py"], "different files"),
    ],
)
def test_errors_take_one_line_and_paths_are_checked_first(source, more, words, capsys):
    Path("model.py").write_text(source)
    assert main(["study", "model.py", *more]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert Path("model.py").read_text() == source


def test_help_imports_nothing_heavy():
    code = (
        "import sys, atexit; atexit.register(lambda: print('numpy' in sys.modules)); from "
        "pm_earlystop.cli import main; main(['--help'])"
    )
    printed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert "demo" in printed
    assert printed.endswith("False\n")


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "bambi", None)
    Path("needs.py").write_text("import bambi")
    assert main(["study", "needs.py"]) == 1
    assert "pm_earlystop[bambi]" in capsys.readouterr().err


def test_a_fit_does_not_wait_for_what_only_draws_need():
    code = (
        "import sys, pm_earlystop as pes; "
        "pes.summary(pes.fit(pes.datasets.diabetes_model())); pes.rake, pes.Stream, pes.study; "
        "print('arviz_stats' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
