"""The truncated fit."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..core.checks.comparison import matched_scale
from ..core.path.driver import KEPT_ENTRIES, Path
from ..core.problem.state import Iterate
from ..results.labels import table, text
from .shared.images import residual_group
from .shared.job import Job, Options
from .shared.runtime import public, warn


@public
def fit(
    model: Any = None,
    *,
    method: Any = None,
    stop: Any = "chi2_adjusted",
    max_iter: int | None = None,
    **options: Unpack[Options],
) -> xr.DataTree:
    """Iterate from the start towards the maximum-likelihood estimate, and stop early.

    Gradient ascent is ``θ <- θ + step M g``, where ``g`` is the
    score and ``M`` the prior covariance. Stopping when the steps sum to ``t`` is, to
    first order, the posterior mode under ``N(start, t M)``.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default the model of the enclosing ``with`` block. It is never changed.
    method : str or Method, optional
        ``"flow"``, ``"gd"``, ``"cg"``, ``"lbfgs"``, ``"em"``, ``"sgd"``, or an object. By default
        the flow, or EM for a non-negative Poisson image model.
    stop : str, int, None, Rule or list of these
        ``"chi2_adjusted"``, ``"chi2"``, ``"chi2_df"``, ``"deviance"``, ``"loo"``, ``"holdout"``,
        an iteration, None for convergence, or an object. Of several, the first decides the
        estimate and the others are reported.
    max_iter : int, optional
        The last iteration allowed. The default suits the method.
    **options
        ``start``, ``shrink``, ``held``, ``potentials``, ``random_seed`` and ``progressbar``.
        See `Options`.

    Returns
    -------
    DataTree
        With the groups ``estimate``, ``iterates``, ``iteration_stats`` and ``stops``.
        ``attrs["status"]`` says how the fit ended.

    Warns
    -----
    StoppingWarning
        If the rule did not fire.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.fit(pes.datasets.diabetes_model())
    >>> dt.attrs["status"], dt["estimate"]["beta"].shape
    ('stopped', (64,))
    """
    job = Job.create(model, options, method, stop, max_iter)
    path = job.run(everything=False)
    return fit_result(job, path, everything=False)


def stacked(iterates: list[Iterate]) -> tuple[Any, Any]:
    return np.stack([each.fitted for each in iterates]), np.stack(
        [each.position for each in iterates]
    )


def room_for(example: xr.Dataset) -> int:
    """How many points like ``example`` a group may hold."""
    return max(KEPT_ENTRIES // sum(each.size for each in example.data_vars.values()), 4)


def path_groups(path: Path, scale_of: Callable[[Iterate], float]) -> dict[str, xr.Dataset]:
    stats, stops = dict(path.stats), list(path.stops.values())
    scales = {
        number: scale_of(stop) for number, stop in {int(s.iteration): s for s in stops}.items()
    }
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


def image_views(path: Path) -> dict[str, Iterate]:
    return {
        f"iteration {stop.iteration}": stop for stop in (*path.stops.values(), path.iterates[-1])
    }


def fit_result(job: Job, path: Path, everything: bool, quiet: bool = False) -> xr.DataTree:
    rule = next(iter(path.stops))
    chosen, status = path.stops[rule], path.status(rule)
    estimate = job.point(chosen.fitted, chosen.position)
    iterates = path.thinned(room_for(estimate))
    groups = {
        "estimate": estimate,
        "iterates": job.points(*stacked(iterates), iteration=[int(i.iteration) for i in iterates]),
        **path_groups(path, lambda stop: matched_scale(job.reading.problem, stop)),
        **residual_group(job, image_views(path)),
    }
    attrs = {"status": status, "iteration": int(chosen.iteration), "rule": rule}
    if "chi2_adjusted" in path.stops:
        attrs["dispersion"] = job.reading.problem.dispersion
    if message := _trouble(path, rule, status):
        attrs["message"] = message
        if not quiet:
            warn(message)
    return job.result(groups, {"past_every_stop": everything}, **attrs)


def _trouble(path: Path, rule: str, status: str) -> str | None:
    last = path.iterates[-1].iteration
    goal = "it converged" if rule == "convergence" else f"the rule {rule!r} fired"
    if status == "not_reached":
        advice = (
            "Use stop=None if that is what you want."
            if rule == "iteration"
            else "The data vary more than the rule expects: use the default rule, or wider noise."
        )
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
        return (
            f'The fit reached max_iter={last} before {goal}. Raise max_iter, or use method="flow".'
        )
    return None
