"""How conclusions move with the prior's scale, its centre, the stopping rule and the powers."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.posterior.route import draw_count
from ...model.posteriors.targets import OwnTarget
from ...results.labels import text
from ...results.tipping import diagnose, tipping_points
from ..drawn.posteriors import draws_from
from ..shared.job import Job
from ..shared.runtime import as_scales, public, seed_for, warn, whole_number
from ..shared.settings import Options
from .power_scaling import power_scaling
from .quantities import Quantities, Wanted
from .sweeps import centers, estimate, sweep_groups

_POWERS = (0.8, 1.25)  # As in Kallioinen et al. (2024).
_DRAWS = (200, 100_000)  # From twice the least effective size to fifty times the usual.


@public
def sensitivity(
    model: Any = None,
    *,
    scales: Sequence[float] | Array | None = None,
    starts: Mapping[str, Mapping[str, Any]] | Sequence[Mapping[str, Any]] | None = None,
    powers: Sequence[float] | None = None,
    quantities: Wanted = None,
    posterior: Any = None,
    draws: int | None = None,
    method: Any = "flow",
    stop: Any = "chi2_adjusted",
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> xr.DataTree:
    """Find how quantities and their 89% intervals depend on the prior.

    Four sweeps move the centred prior, with held values fixed and fitted variables under your
    own priors: its scale, one variable's scale at a time, its centre, and the scale that each
    stopping rule amounts to. Power-scaling (Kallioinen et al. 2024) then perturbs your model as
    written. Importance weights are checked by Pareto k, and a refit replaces bad ones.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
    scales : sequence of float, optional
        Scale 1, your own prior, is always added. By default about 40.
    starts : dict or list of dict, optional
        Other centres for the prior, each like ``start``. A dict gives them labels.
    powers : sequence of float, optional
        By default 0.8 and 1.25. An empty sequence leaves power-scaling out.
    quantities : str, list of str or dict, optional
        Variables or Deterministics, or a dict from labels to functions of a Dataset of draws.
        By default the variables of the focus, and then the fitted and shrunk variables of up to
        200 elements.
    posterior : DataTree, optional
        Your own draws, for power-scaling.
    draws : int, optional
    method, stop
        As in `fit`, for the sweep over rules.
    executor : concurrent.futures.Executor, optional
        Runs the sweeps. The results are those of a serial run.
    **options
        See `Options`.

    Returns
    -------
    DataTree
        ``sensitivity`` holds the sweep over scale, the tipping points and each quantity's
        diagnosis. The others are in ``sensitivity_variable``, ``sensitivity_start``,
        ``sensitivity_rule`` and ``sensitivity_power``.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.sensitivity(pes.datasets.diabetes_model(pairwise=False), random_seed=1)
    >>> pes.summary(dt).loc["beta[bmi]", "diagnosis"][:6]
    'robust'
    """
    grid = None if scales is None else as_scales(scales)
    powers = list(_POWERS if powers is None else np.atleast_1d(np.asarray(powers, float)))
    if not all(0 < each < np.inf for each in (*powers, *(() if grid is None else grid))):
        raise ModelError("scales and powers must be positive and finite.")
    job = Job.create(model, options, method, stop).without_entropy("sensitivity", method)
    job, path = job.fitted(everything=True)
    wanted, target = Quantities(job, quantities), OwnTarget(job.reading, job.progressbar)
    # An even number, since the sweeps draw in mirrored pairs.
    count = 2 * draw_count(target, draws and whole_number(draws, "draws", *_DRAWS) // 2)
    jobs = centers(job, starts)
    groups, fits = sweep_groups(job, path, wanted, grid, jobs, count, executor)
    try:
        if starts and not fits.interrupted:
            estimates = [estimate(each, wanted) for each in jobs.values()]
            groups["sensitivity_start"]["estimate"] = ("start", "quantity"), estimates
        if powers and not fits.interrupted:
            rng = np.random.default_rng(seed_for(job.settings.seed, "powers"))
            base = draws_from(target, posterior, count if posterior is None else draws, rng)
            ordered = sorted({*powers, 1.0})
            groups["sensitivity_power"], local = power_scaling(target, base, wanted, ordered, rng)
            for name, values in local.items():
                trusted = np.nan * values if base.failure else values
                groups["sensitivity"][name] = "quantity", trusted
    except KeyboardInterrupt:
        fits.interrupted = True
    groups["sensitivity"] = groups["sensitivity"].merge(tipping_points(groups["sensitivity"]))
    groups["sensitivity"]["diagnosis"] = "quantity", text(diagnose(groups))
    if trouble := fits.trouble("fits"):
        warn(trouble)
    elif doubtful := [name for name, group in groups.items() if not group["reliable"].all()]:
        warn(
            f"Some posteriors in {', '.join(doubtful)} failed their diagnostics and are left out "
            "of the diagnosis; see `reliable`. Sample centered_model at those scales, or pass "
            "posterior=."
        )
    return job.result(groups, {"draws": count}, **fits.status)
