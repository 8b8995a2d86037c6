"""Settings shared by the tests and the docstring examples."""

import os

# Tests run two at a time, and their matrices are too small to gain from threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import hypothesis
import matplotlib
import pytest
from matplotlib import pyplot

matplotlib.use("Agg")
hypothesis.settings.register_profile(
    "quick", max_examples=12, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")
