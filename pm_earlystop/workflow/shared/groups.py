"""The groups of a result that describe a path and its modes."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from ...core.checks.comparison import compare_path, matched_scale
from ...core.modes.scales import curvature_stats, fit_stats
from ...core.path.driver import Path
from ...core.problem.problem import MapPath
from ...core.problem.state import Iterate
from ...results.labels import table, text
from .entries import entries_group
from .images import residual_group
from .job import Job
from .prior_table import priors_group
from .runtime import progress


def path_groups(path: Path, scale_of: Callable[[Iterate], float]) -> dict[str, xr.Dataset]:
    stats, stops = dict(path.stats), list(path.stops.values())
    scales = {number: scale_of(s) for number, s in {int(s.iteration): s for s in stops}.items()}
    columns = {
        "iteration": [int(stop.iteration) for stop in stops],
        "reached": [bool(each) for each in path.reached.values()],
        "criterion": text(list(path.criteria.values())),
        "time": [float(stop.time) for stop in stops],
        "prior_scale": [float(scales[int(stop.iteration)]) for stop in stops],
    }
    return {
        "iteration_stats": table(stats, iteration=stats.pop("iteration")),
        "stops": table(columns, rule=text(list(path.stops))).assign_attrs(ending=path.ending),
    }


def fit_result(job: Job, path: Path, everything: bool) -> xr.DataTree:
    rule = next(iter(path.stops))
    chosen, status = path.stops[rule], path.status(rule)
    if status == "stopped_at_start" and job.reading.problems.exempt.moved.size:
        status = "stopped"
    groups = {
        "estimate": job.label.point(chosen),
        "iterates": job.label.iterates(path.thinned(job.label.room())),
        **path_groups(path, lambda stop: matched_scale(job.problem, job.problem.restore(stop))),
        **residual_group(job.reading, path),
        **entries_group(job.label, path),
    }
    groups["priors"] = priors_group(job.label, groups["stops"]["prior_scale"][0].item())
    attrs = {"status": status, "iteration": int(chosen.iteration), "rule": rule}
    if "chi2_adjusted" in path.stops:
        attrs["dispersion"] = job.problem.dispersion
    if message := _trouble(path, rule, status):
        attrs["message"] = message
    return job.result(groups, {"past_every_stop": everything}, **attrs)


def _trouble(path: Path, rule: str, status: str) -> str | None:
    last = path.iterates[-1].iteration
    goal = "it converged" if rule == "convergence" else f"the rule {rule!r} fired"
    if status == "not_reached":
        advice = "The data vary more than the rule expects: use the default rule, or wider noise."
        if rule == "iteration":
            advice = "Use stop=None if that is what you want."
        return (
            f"The fit converged at iteration {last} before {goal}, so the estimate is the "
            f"maximum-likelihood one. {advice}"
        )
    if status == "diverged":
        return (
            "The likelihood has no finite maximum along this path, as with separated classes or a "
            f"parameter running to its bound, and the fit diverged before {goal}. The estimate is "
            "arbitrary: use the default rule, or give another start."
        )
    if status == "interrupted":
        return f"Interrupted at iteration {last}, before {goal}. The result holds the path so far."
    if status == "max_iter" and path.ending == "stalled":
        return (
            f"No step raised the likelihood after iteration {last}, before {goal}. The likelihood "
            "may have a kink or a boundary there: give another start, or stop earlier."
        )
    if status == "max_iter":
        return f'The fit reached max_iter={last} before {goal}. Raise it, or use method="flow".'
    return None


def map_groups(job: Job, modes: MapPath, stats: bool) -> dict[str, xr.Dataset]:
    columns = fit_stats(job.problem, modes)
    if stats:
        with progress("Measuring modes", modes.scales.size, job.progressbar) as advance:
            columns |= curvature_stats(job.problem, modes, advance)
    by_scale = table(columns | {"converged": modes.converged}, prior_scale=modes.scales)
    return {"map_estimates": job.label.modes(modes), "map_stats": by_scale}


def comparison_groups(job: Job, path: Path) -> dict[str, xr.Dataset]:
    with progress("Finding modes", None, job.progressbar) as advance:
        comparison = compare_path(job.problem, path, job.label.room(), advance)
    columns = {
        "prior_scale": [comparison.scale_of(each) for each in comparison.iterates],
        "prior_scale_theory": np.sqrt([float(each.time) for each in comparison.iterates]),
        "distance": comparison.distances,
        "prediction_gap": comparison.prediction_gaps,
    }
    row = comparison.rows[int(next(iter(path.stops.values())).iteration)]
    groups = {
        "comparison": table(columns, iteration=list(comparison.rows)),
        "stops": path_groups(path, comparison.scale_of)["stops"],
        "priors": priors_group(job.label, comparison.modes.scales[row]),
        **map_groups(job, comparison.modes, job.problem.budget.statistics),
        **residual_group(job.reading, path, map=job.problem.restore_mode(comparison.modes, row)),
    }
    reading, maximum = job.reading, comparison.maximum
    if maximum and (exempt := reading.problems.exempt):
        plain, near = reading.plain_problem, exempt.folded(maximum.fitted, maximum.position)
        best = plain.maximum_from(plain.profiled(Iterate(0, 0.0, *near)))
        found = best and best.ending == "converged" and exempt.unfolded(best.fitted, best.position)
        maximum = Iterate(0, 0.0, *found) if found else None
    return groups | ({"mle": job.label.point(maximum)} if maximum else {})
