"""Settings shared by the tests and the docstring examples."""

import os

# Tests run two at a time, and their matrices are too small to gain from threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import hypothesis
import matplotlib
import numpy as np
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


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="the seed of calls that give none")


@pytest.fixture(autouse=True, scope="session")
def _no_entropy(request):
    """A call that gives no seed gets that of the run, so that every failure can be repeated."""
    make, default = np.random.default_rng, request.config.getoption("seed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            np.random, "default_rng", lambda seed=None: make(default if seed is None else seed)
        )
        yield
