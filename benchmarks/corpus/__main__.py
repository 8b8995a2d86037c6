"""Fit every model of the corpus, and set it beside a long nutpie run.

A gap is an estimate's distance from the posterior mean, in posterior standard deviations. The
exit code is 1 if any fit fails, does not stop by its rule, or has a role that is not expected.
With --study, so it is if a posterior disagrees with the long run. With --peer, each call is timed
beside `pm.find_MAP` or `pm.sample`: set OMP_NUM_THREADS=1, so that both have one thread.
"""

import argparse
import sys
import time

import arviz as az
import numpy as np
import xarray as xr

import pm_earlystop as pes

from . import CORPUS, Entry
from .peers import peer_seconds
from .reference import reference

COLUMNS = ("model", "status", "roles", "ours (s)", "peer (s)", "median gap", "largest gap")
STUDY_COLUMNS = ("route", "medians", "widths")
LEVELS = np.array([0.055, 0.5, 0.945])
TOLERANCE = 0.2


def wrong_roles(entry: Entry, dt: xr.DataTree) -> list[str]:
    """The labels whose role is not the expected one. Bambi's offsets go by their effects' names."""
    roles = pes.summary(dt, kind="roles")["role"]

    def role(label: str) -> str | None:
        name, _, index = label.removesuffix("]").partition("[")
        labels = dt["estimate"][name][dt["estimate"][name].dims[0]].values if index else ()
        keys = [f"{name}[{labels[int(index)]}]"] if index else []
        keys += [name, name.removesuffix("_offset")]
        return next((roles[key].replace("freed", "shrunk") for key in keys if key in roles), None)

    return [label for label, expected in entry.roles.items() if role(label) != expected]


def gaps(dt: xr.DataTree, draws: xr.Dataset) -> np.ndarray:
    """Over the fitted and shrunk elements. Bambi samples another intercept than it reports."""
    roles = pes.summary(dt, kind="roles")["role"]
    names = [n for n in draws.data_vars if roles.get(n, "held") != "held" and "Intercept" not in n]
    pairs = ((dt["estimate"][name].to_numpy(), draws[name].to_numpy()) for name in names)
    return np.concatenate([np.abs((x - d.mean((0, 1))) / d.std((0, 1))).ravel() for x, d in pairs])


def agreement(dt: xr.DataTree, draws: xr.Dataset) -> tuple[float, float]:
    """The worst gap in medians, in sds, and in 89% widths, as a share, beyond Monte Carlo error.

    That error is three standard errors in the level of each quantile, from both sides' ESS.
    """
    own, worst = dt["posterior"].to_dataset(), np.zeros(2)
    for name in (n for n in draws.data_vars if n in own and "Intercept" not in n):
        sizes = [az.ess(each[[name]])[name].to_numpy().ravel() for each in (own, draws)]
        if own.attrs["route"] == "laplace":
            sizes[0] = np.minimum(sizes[0], max(own.attrs["ess"], 100))
        columns = (each[name].to_numpy().reshape(-1, sizes[0].size).T for each in (own, draws))
        for ours, theirs, noise in zip(*columns, np.sum(np.reciprocal(sizes), 0), strict=True):
            if np.ptp(theirs) > 1e-9 * np.abs(theirs).max():
                errors = 3 * np.sqrt(LEVELS * (1 - LEVELS) * noise)
                below, above = np.quantile(
                    theirs, np.clip([LEVELS - errors, LEVELS + errors], 0, 1)
                )
                low, median, high = np.quantile(ours, LEVELS)
                shift = max(below[1] - median, median - above[1]) / theirs.std()
                narrow, wide = (high - low) / np.array([below[2] - above[0], above[2] - below[0]])
                worst = np.fmax(worst, [shift, max(1 - narrow, wide - 1)])
    return round(float(worst[0]), 2), round(float(worst[1]), 2)


def row(entry: Entry, study: bool, peer: bool) -> tuple[list[str], bool]:
    """A line of the table, and whether the model passed."""
    model, draws = entry.build(), reference(entry.name)
    options = {"random_seed": 0, "progressbar": False, "potentials": "likelihood"}
    began = time.perf_counter()
    dt = (pes.study if study else pes.fit)(model, **options)
    seconds, wrong, each = time.perf_counter() - began, wrong_roles(entry, dt), gaps(dt, draws)
    status = dt.attrs["status"] + (f", {dt['checks']['verdict'][0].item()}" if study else "")
    cells = [entry.name, status, "wrong: " + ", ".join(wrong) if wrong else "right"]
    theirs = peer_seconds(entry.pymc_model(), "study" if study else "fit") if peer else np.nan
    cells += [f"{seconds:.2f}", f"{theirs:.2f}"]
    cells += [f"{np.median(each):.2f}", f"{each.max():.1f}"]
    passed = dt.attrs["status"].startswith("stopped") and not wrong
    if study:
        worst = agreement(dt, draws)
        cells += [dt["posterior"].attrs["route"], *(f"{each:.2f}" for each in worst)]
        passed &= max(worst) <= TOLERANCE
    return cells, passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=CORPUS, metavar="NAME")
    parser.add_argument("--study", action="store_true", help="run the whole study")
    parser.add_argument("--peer", action="store_true", help="time PyMC's own way too")
    arguments, failed, ratios = parser.parse_args(), False, []
    columns = COLUMNS + STUDY_COLUMNS * arguments.study
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for name in arguments.names or CORPUS:
        try:
            cells, passed = row(CORPUS[name], arguments.study, arguments.peer)
            ratios.append(float(cells[4]) / float(cells[3]))
        except pes.ModelError as error:
            cells, passed = [name, f"refused: {error}"], False
        print("| " + " | ".join(cells) + " |", flush=True)
        failed |= not passed
    if arguments.peer:
        low, middle = np.nanquantile(ratios, [0, 0.5])
        print(f"\nSpeed-up: {middle:.2g}x at the median, and {low:.2g}x at the least.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
