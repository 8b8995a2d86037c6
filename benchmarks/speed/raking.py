"""Raking tables and surveys."""

import numpy as np
import pandas as pd
import xarray as xr

import pm_earlystop as pes

from .jobs import Job, differ, in_r, job


@job("rake_table", "`rake`, 500,000 cells", 5)
def table(size):
    import humanleague

    rng, shape = np.random.default_rng(0), (100 * size, 100, 50)
    seed, truth = (xr.DataArray(rng.gamma(2, size=shape), dims=list("abc")) for _ in range(2))
    axes, margins = np.array([[0, 1], [1, 2], [0, 2]]), [truth.sum(dim) for dim in "cab"]
    totals = [margin.values for margin in margins]
    return Job(
        lambda: pes.rake(seed, margins),
        {"humanleague": lambda: humanleague.ipf(seed.values, list(axes), totals)[0]},
        lambda dt, peer: differ(dt["estimate"]["table"].values, peer),
    )


@job("rake_weights", "`rake_weights`, 1,000,000 rows", 5)
def weights(size):
    rng, levels = np.random.default_rng(0), {"age": 8, "region": 12, "schooling": 5, "sex": 2}
    shared = rng.random(1_000_000 * size)
    codes = {
        n: ((0.4 * shared + 0.6 * rng.random(shared.size)) * k).astype(int)
        for n, k in levels.items()
    }
    frame = pd.DataFrame(
        {n: np.array([f"{n}{i}" for i in range(k)])[codes[n]] for n, k in levels.items()}
    )
    margins = {name: pd.Series(1e7 / k, frame[name].unique()) for name, k in levels.items()}

    def on_cells():
        groups = frame.groupby(list(levels))
        counts = groups.size()
        totals, error = 1.0 * counts, 1.0
        while error > 1e-10:
            error = 0.0
            for name, targets in margins.items():
                factors = targets / totals.groupby(level=name).sum()
                totals, error = (
                    totals.mul(factors, level=name),
                    max(error, (factors - 1).abs().max()),
                )
        return (totals / counts).to_numpy()[groups.ngroup()]

    setup = """library(survey); d[] <- lapply(d, factor)
        plan <- svydesign(~1, weights = rep(1, nrow(d)), data = d)
        totals <- lapply(names(d), function(n) setNames(
            data.frame(levels(d[[n]]), 1e7 / nlevels(d[[n]])), c(n, 'Freq')))"""
    call = "rake(plan, lapply(names(d), reformulate), totals, list(maxit = 100, epsilon = 1e-8))"
    return Job(
        lambda: pes.rake_weights(frame, margins),
        {
            "pandas on cells": on_cells,
            **in_r("survey", setup, call, "weights(fit)", pd.DataFrame(codes)),
        },
        lambda dt, peer: differ(dt["estimate"]["weights"].values, peer),
    )
