"""Calibration against plain loops, and executors against serial runs."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from helpers import design, divergence, predictors, regression, simulate

import pm_earlystop as pes
from pm_earlystop.core import parallel
from pm_earlystop.workflow.shared.runtime import seed_for

X, SLOPES = design(np.random.default_rng(0), 80, 12)
TRUTH = {"a": 0.3, "b": SLOPES}


def model(family, y=None, sigma=1.0):
    y = simulate(np.random.default_rng(1), X @ SLOPES, family) if y is None else y
    return regression(X, y, family, sigma)


@pytest.mark.filterwarnings("ignore::pm_earlystop.StoppingWarning")
@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_each_replicate_is_a_fit_of_its_own_data(family):
    found = pes.calibrate(model(family), truth=TRUTH, replicates=5, random_seed=2)["calibration"]
    eta = 0.3 + X @ SLOPES
    for i, seed in enumerate(seed_for(2, "replicates").spawn(5)):
        refitted = model(family, simulate(np.random.default_rng(seed), eta, family))
        for rule in ("chi2_adjusted", "loo"):
            dt, row = pes.fit(refitted, stop=[rule, None]), found.sel(rule=rule, replicate=i)
            stop, path = (
                divergence(eta, predictors(dt[group], X), family)
                for group in ("estimate", "iterates")
            )
            assert row["iteration"] == dt.attrs["iteration"]
            assert row["regret"].item() == pytest.approx(stop / path.min(), rel=1e-4)
            assert row["prior_scale"].item() == pytest.approx(
                dt["stops"]["prior_scale"][0].item(), rel=1e-3
            )
        modes = pes.map_path(refitted, scales=[1, *np.geomspace(0.2, 5, 80)])
        fixed = divergence(eta, predictors(modes["map_estimates"], X)[0], family)
        assert found["loss"].sel(rule="fixed_prior")[i].item() == pytest.approx(fixed, rel=1e-5)
        assert found["prior_scale"].sel(rule="evidence")[i].item() == pytest.approx(
            modes["map_stats"]["log_evidence"].idxmax().item(), rel=0.05
        )


def test_noise_is_estimated_afresh_in_each_replicate():
    import pymc as pm

    def free_noise(y):
        with pm.Model() as built:
            pm.Normal(
                "y",
                pm.Flat("a") + X @ pm.Normal("b", shape=12),
                pm.HalfNormal("sigma", 5),
                observed=y,
            )
        return built

    found = pes.calibrate(
        free_noise(np.zeros(80)), truth=TRUTH | {"sigma": 1.0}, replicates=8, random_seed=2
    )["calibration"]
    refitted = [
        pes.fit(
            free_noise(simulate(np.random.default_rng(seed), 0.3 + X @ SLOPES, "normal")),
            stop="chi2",
        ).attrs["iteration"]
        for seed in seed_for(2, "replicates").spawn(8)
    ]
    # With the noise held, the stop would swing by many iterations, or never come.
    np.testing.assert_allclose(found["iteration"].sel(rule="chi2"), refitted, atol=1)


def test_a_rule_is_not_a_fixed_prior():
    table = pes.summary(pes.calibrate(model("normal"), random_seed=0))
    assert table.loc["chi2", "diagnosis"].startswith("not a fixed prior")
    assert (
        table.loc["fixed_prior", "prior_scale_5.5%"]
        == table.loc["fixed_prior", "prior_scale_94.5%"]
        == 1
    )


def test_the_three_errors_are_those_of_least_squares():
    mean, columns = X @ SLOPES + X[:, 0] ** 2, np.c_[np.ones(80), X]
    result = pes.calibrate(model("normal"), truth={"y": mean}, replicates=4, random_seed=0)
    best = columns @ np.linalg.lstsq(columns, mean)[0]
    for i, seed in enumerate(seed_for(0, "replicates").spawn(4)):
        y = simulate(np.random.default_rng(seed), mean, "normal")
        maximum = columns @ np.linalg.lstsq(columns, y)[0]
        stop = predictors(pes.fit(model("normal", y))["estimate"], X)
        expected = {
            "approximation_error": np.sum((best - mean) ** 2) / 2,
            "estimation_error": np.sum((maximum - best) ** 2) / 2,
            "optimization_error": np.sum((stop - best) ** 2 - (maximum - best) ** 2) / 2,
        }
        row = result["calibration"].sel(rule="chi2_adjusted", replicate=i)
        assert {name: row[name].item() for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as local,
        Client(local) as client,
    ):
        yield client


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


VERBS = {
    "calibration": lambda **more: pes.calibrate(
        model("poisson"), truth=TRUTH, replicates=6, random_seed=0, **more
    ),
    "checks": lambda **more: pes.study(model("normal", sigma=None), random_seed=0, **more),
    "learning_curve": lambda **more: pes.learning_curve(
        model("normal", sigma=None), repeats=2, random_seed=0, **more
    ),
    "sensitivity": lambda **more: pes.sensitivity(
        model("poisson"), scales=[0.5], powers=(), random_seed=0, **more
    ),
}


def test_the_workers_of_each_executor_give_the_serial_results(cluster, monkeypatch):
    serial, attempt = {group: verb()[group] for group, verb in VERBS.items()}, parallel._attempt

    def in_a_worker(function, task):
        assert threading.current_thread() is not threading.main_thread(), "a worker's task failed"
        return attempt(function, task)

    # Other processes import the module afresh, so only the caller's own fallback is barred.
    monkeypatch.setattr(parallel, "_attempt", in_a_worker)
    with processes() as pool, ThreadPoolExecutor(2) as threads:
        for executor in (pool, threads, cluster.get_executor()):
            for group, verb in VERBS.items():
                xr.testing.assert_identical(verb(executor=executor)[group], serial[group])


def rule_that(act):
    """A rule that stops at iteration 3, and calls ``act`` on each replicate's first iterate."""

    class Scripted:
        def reached(self, state):
            if state.iteration == 0:
                act(state)
            return state.iteration == 3

    return Scripted()


@pytest.mark.parametrize("engine", ["processes", "dask"])
def test_a_killed_worker_loses_no_replicate(engine, cluster):
    marker, parent = str(Path("killed").resolve()), os.getpid()

    def die_once(state):
        if os.getpid() != parent and not os.path.exists(marker):
            Path(marker).touch()
            os._exit(1)

    with processes() if engine == "processes" else cluster.get_executor() as executor:
        found = VERBS["calibration"](stop=rule_that(die_once), executor=executor)["calibration"]
    assert os.path.exists(marker)
    xr.testing.assert_identical(
        found, VERBS["calibration"](stop=rule_that(die_once))["calibration"]
    )


@pytest.mark.parametrize(
    ("error", "finished"),
    [(ZeroDivisionError, [1, 1, 0, 1, 1, 1]), (KeyboardInterrupt, [1, 1, 0, 0, 0, 0])],
)
def test_a_failure_or_ctrl_c_is_reported_and_keeps_what_finished(error, finished):
    calls = []

    def fail_third(state):
        calls.append(state)
        if len(calls) == 3:
            raise error

    with pytest.warns(pes.StoppingWarning, match="of 6 replicates"):
        dt = VERBS["calibration"](stop=rule_that(fail_third))
    assert dt["calibration"]["finished"].values.tolist() == finished
    assert dt.attrs["partial"]
    assert ("ZeroDivisionError" in dt["calibration"]["error"].values[2]) == (
        error is ZeroDivisionError
    )
