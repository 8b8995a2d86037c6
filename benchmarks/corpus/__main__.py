"""Fit every model of the corpus, and set it beside a long nutpie run.

A gap is an estimate's distance from the posterior mean, in posterior standard deviations. The
exit code is 1 if any fit fails, does not stop by its rule, or has a role that is not expected.
"""

import argparse
import sys
import time

import numpy as np
import xarray as xr

import pm_earlystop as pes

from . import CORPUS, Entry
from .reference import reference

COLUMNS = ("model", "status", "roles", "fit (s)", "nutpie (s)", "median gap", "largest gap")


def wrong_roles(entry: Entry, dt: xr.DataTree) -> list[str]:
    """The labels whose role is not the expected one. Bambi's offsets go by their effects' names."""
    roles = pes.summary(dt, kind="roles")["role"]

    def role(label: str) -> str | None:
        name, _, index = label.removesuffix("]").partition("[")
        labels = dt["estimate"][name][dt["estimate"][name].dims[0]].values if index else ()
        keys = [f"{name}[{labels[int(index)]}]"] if index else []
        return next(
            (roles[key] for key in (*keys, name, name.removesuffix("_offset")) if key in roles),
            None,
        )

    return [label for label, expected in entry.roles.items() if role(label) != expected]


def gaps(dt: xr.DataTree, draws: xr.Dataset) -> np.ndarray:
    """Over the fitted and shrunk elements. Bambi samples another intercept than it reports."""
    roles = pes.summary(dt, kind="roles")["role"]
    names = [n for n in draws.data_vars if roles.get(n, "held") != "held" and "Intercept" not in n]
    pairs = ((dt["estimate"][name].to_numpy(), draws[name].to_numpy()) for name in names)
    return np.concatenate([np.abs((x - d.mean((0, 1))) / d.std((0, 1))).ravel() for x, d in pairs])


def row(entry: Entry, study: bool) -> tuple[list[str], bool]:
    """A line of the table, and whether the model passed."""
    model, draws = entry.build(), reference(entry.name)
    options = {"random_seed": 0, "progressbar": False, "potentials": "likelihood"}
    began = time.perf_counter()
    dt = (pes.study if study else pes.fit)(model, **options)
    seconds, wrong, each = time.perf_counter() - began, wrong_roles(entry, dt), gaps(dt, draws)
    status = dt.attrs["status"] + (f", {dt['checks']['verdict'][0].item()}" if study else "")
    cells = [entry.name, status, "wrong: " + ", ".join(wrong) if wrong else "right"]
    cells += [f"{seconds:.2f}", f"{draws.attrs['sample_seconds']:.1f}"]
    cells += [f"{np.median(each):.2f}", f"{each.max():.1f}"]
    return cells, dt.attrs["status"].startswith("stopped") and not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=CORPUS, metavar="NAME")
    parser.add_argument("--study", action="store_true", help="time the whole study, with verdicts")
    arguments, failed = parser.parse_args(), False
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for name in arguments.names or CORPUS:
        try:
            cells, passed = row(CORPUS[name], arguments.study)
        except pes.ModelError as error:
            cells, passed = [name, f"refused: {error}"], False
        print("| " + " | ".join(cells) + " |", flush=True)
        failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
