"""How conclusions move with the priors: named alternatives, sweeps, powers and a tipping map."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.posterior.route import draw_count
from ...model.alternatives.targets import Priors
from ...model.posteriors.targets import OwnTarget
from ...model.reader import graph_of
from ...model.roles.variables import read_variables
from ...results.focus import as_focus, selected
from ...results.tipping import diagnosed
from ..drawn.arviz import described
from ..drawn.posteriors import draws_from, without_start
from ..shared.job import Job
from ..shared.runtime import as_scales, public, seed_for, warn, whole_number
from ..shared.settings import Options
from . import alternatives, power_scaling, sweeps, tipping
from .parts import run_parts
from .pool import Source
from .quantities import Quantities, Wanted

_POWERS = (0.8, 1.25)  # As in Kallioinen et al. (2024).
_DRAWS = (200, 100_000)  # From twice the least effective size to fifty times the usual.


@public
def sensitivity(
    model: Any = None,
    *,
    priors: Mapping[str, Mapping[str, Any]] | None = None,
    scales: Sequence[float] | Array | None = None,
    starts: Mapping[str, Mapping[str, Any]] | Sequence[Mapping[str, Any]] | None = None,
    powers: Sequence[float] | None = None,
    quantities: Wanted = None,
    posterior: Any = None,
    draws: int | None = None,
    method: Any = None,
    stop: Any = "chi2_adjusted",
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> xr.DataTree:
    """Find how quantities and their 89% intervals depend on the prior.

    Everything starts from the posterior of your model as written, with its hyperparameters free.
    It is reweighted to each other prior where Pareto k allows, and refitted where it does not or
    where a prior's support grows.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
    priors : dict, optional
        Named alternatives, each a dict from variables or elements to priors: ``.dist()`` objects,
        PreliZ distributions or ``bmb.Prior``. By default the focus gets a wider, a narrower, a
        heavier-tailed and a sceptical prior, and the hyperpriors a wider and a narrower one.
    scales : sequence of float, optional
        Factors on the scales of the coefficients' priors and of the hyperpriors. Scale 1 is always
        added. By default about 40, or nine from 1/3 to 3 where refits need NUTS. An empty
        sequence leaves out the sweeps over scales, variables and rules.
    starts : dict or list of dict, optional
        Other centres for the prior, each like ``start``. A dict gives them labels.
    powers : sequence of float, optional
        By default 0.8 and 1.25. An empty sequence leaves power-scaling out.
    quantities : str, list of str or dict, optional
        Variables or Deterministics, or a dict from labels to functions of a Dataset of draws.
        By default the variables of the focus, and then the coefficients and their scales, in
        variables of up to 200 elements.
    posterior : DataTree, optional
        Your own draws of the model as written.
    draws : int, optional
    method, stop
        As in `fit`, for the sweep over rules.
    executor : concurrent.futures.Executor, optional
        Runs the alternatives and sweeps. The results are those of a serial run.
    **options
        See `Options`.

    Returns
    -------
    DataTree
        ``sensitivity`` holds the sweep over scale and each quantity's diagnosis,
        ``sensitivity_prior`` the alternatives, and ``sensitivity_tipping`` the map for the focus.
        ``prior_checks`` has each prior's conflict with the data, and its power sensitivity. The
        other sweeps are ``sensitivity_variable``, ``sensitivity_start``, ``sensitivity_rule``
        and ``sensitivity_power``.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.sensitivity(pes.datasets.diabetes_model(pairwise=False), random_seed=1)
    >>> pes.summary(dt).loc["beta[bmi]", "diagnosis"][:6]
    'robust'
    """
    swept = scales is None or np.size(scales) > 0
    grid = None if scales is None else as_scales(scales if swept else 1.0)
    powers = list(_POWERS if powers is None else np.atleast_1d(np.asarray(powers, float)))
    if not all(0 < each < np.inf for each in (*powers, *(() if grid is None else grid))):
        raise ModelError("scales and powers must be positive and finite.")
    draws = draws and whole_number(draws, "draws", *_DRAWS)
    graph = graph_of(model)
    variables = read_variables(graph, None, options.get("held"), options.get("potentials"))
    named = None if priors is None else alternatives.given_alternatives(variables, priors)
    job = Job.create(graph, options, method, stop).without_entropy("sensitivity", method)
    job, path = job.fitted(everything=swept)
    wanted, reading, seed = Quantities(job, quantities), without_start(job), job.settings.seed
    target, written = OwnTarget(reading, job.progressbar), Priors(variables, reading)
    centers, count = (
        sweeps.centers(written, options.get("start"), starts),
        draws or 2 * draw_count(target, None),
    )
    drawn = draws_from(
        target, posterior, count if posterior is None else draws, seed_for(seed, "posterior")
    )
    base = Source(reading, drawn, written, wanted)
    focus = selected(job.label.start, as_focus(job.settings.options.get("focus")))
    focus = alternatives.focus_places(written, focus)
    named = alternatives.standard_alternatives(base, focus) if named is None else named
    grid = np.union1d(sweeps.default_scales(base) if grid is None else grid, [1.0])
    parts = {
        "sensitivity_prior": alternatives.by_alternative(base, named),
        "prior_checks": power_scaling.by_prior(base, bool(powers)),
        "sensitivity": sweeps.by_scale(base, grid),
        "sensitivity_tipping": tipping.by_center_and_width(base, focus, named),
        "sensitivity_start": sweeps.by_start(base, job, centers),
    }
    if powers:
        parts["sensitivity_power"] = power_scaling.by_power(base, powers)
    if swept:
        parts["sensitivity_variable"] = sweeps.by_variable(base)
        parts["sensitivity_rule"] = sweeps.by_rule(base, job, path, grid.min())
    groups, done = run_parts(parts, base, count, seed, executor, job.progressbar)
    done.require_any("parts of the study")
    groups["sensitivity"] = diagnosed(groups, priors is None).assign_attrs(described(drawn))
    warn(done.trouble("parts of the study") or _doubts(groups, drawn.failure))
    return job.result(groups, {"draws": count}, **done.status)


def _doubts(groups: Mapping[str, xr.Dataset], failure: str | None) -> str | None:
    if failure:
        return (
            f"The posterior cannot be trusted: {failure}. Sample it yourself, and pass posterior=."
        )
    needed = ("sensitivity", "sensitivity_prior", "sensitivity_power", "sensitivity_start")
    if doubtful := [
        name for name in needed if name in groups and not groups[name]["reliable"].all()
    ]:
        return (
            f"Some posteriors in {', '.join(doubtful)} failed their diagnostics and are left out "
            "of the diagnosis; see `reliable`. Ask for more draws, or sample those models yourself."
        )
    return None
