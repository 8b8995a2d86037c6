"""The centred prior: its model, its modes, and the prior that a stop implies."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any, Unpack

import numpy as np
import pymc as pm
import xarray as xr

from ..core.errors import ModelError
from ..core.linalg.matrices import Array
from ..core.memory import require_memory
from ..core.modes.scales import default_scales, mode_at_level
from ..core.path.methods import METHODS
from ..core.path.methods.sgd import SGD
from ..core.problem.problem import MapPath
from ..core.problem.state import Iterate
from ..model.geometries import GEOMETRIES
from ..model.problem.reading import Reading
from ..model.reader import prior_of
from ..model.rebuild import models
from .shared.groups import comparison_groups, map_groups
from .shared.job import Job
from .shared.runtime import as_scales, progress, public, warn
from .shared.settings import Options, stored

_MODE_COPIES = 4  # Of the modes, held at once while they are found and labelled.
_ROUNDING = 1e-12  # In the share of a direction that is left unfitted.


def _job_for(model: Any, prior: str, options: Options) -> Job:
    """The job of a method whose geometry has that ``prior``."""
    if prior not in GEOMETRIES:
        raise ModelError(f"prior must be one of {list(GEOMETRIES)}, not {prior!r}.")
    method = next(name for name, kind in METHODS.items() if kind.geometry == prior)
    return Job.create(model, options, method, stop=None).freed()


@public
def centered_model(
    model: Any = None, scale: float = 1.0, *, prior: str = "normal", **options: Unpack[Options]
) -> pm.Model:
    """Build the model whose shrunk variables have the prior ``N(start, s^2 M)``.

    Held variables become Deterministics at their values, and fitted ones get flat priors. A
    constrained or correlated variable becomes a Deterministic of a free normal variable, so
    that the prior's mode is the start. Names, dims, coords, Data and Deterministics are kept.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
    scale : float
        ``s``. With the default start, 1 is your own normal prior.
    prior : {"normal", "sparse", "entropy"}
        The sparse prior is ``log p = -Σ [d asinh(d / β) - √(d² + β²)] / s^2``, with ``d`` and
        ``β`` as in `SparseFlow`. Terms beside a sparse block keep their priors.
        The entropy prior is for positive variables that a non-negative operator maps to the
        mean: ``log p = -Σ c [x log(x / x0) - x + x0] / s^2``, where
        ``c`` holds the operator's column sums.
    **options
        See `Options`.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> centered = pes.centered_model(pes.datasets.diabetes_model(), scale=0.1)
    >>> [variable.name for variable in centered.free_RVs]
    ['intercept', 'beta']
    """
    if isinstance(scale, xr.DataArray | np.ndarray) and scale.size == 1:
        scale = scale.item()
    if not isinstance(scale, Real) or not scale >= 0:
        raise ModelError(f"scale must be one number that is not negative; got {scale!r}.")
    return _centered(_job_for(model, prior, options).reading, float(scale))


def _centered(reading: Reading, scale: float) -> pm.Model:
    return models.with_held_values(reading, partial(prior_of(reading).declare, scale=scale))


@public
def implied_model(dt: xr.DataTree, model: Any = None) -> pm.Model:
    """Build the model whose posterior mode is the stopped fit in ``dt``.

    For ``flow`` and ``gd`` on a Gaussian linear model this is exact: a direction with
    information ``λ`` gets the prior precision ``λ / (exp(t λ) - 1)``,
    or ``λ / ((1 - step * λ)^-k - 1)`` (Santos 1996; Ali, Kolter and
    Tibshirani 2019). Otherwise it is `centered_model` at the best-matching scale.

    Parameters
    ----------
    dt : DataTree
        From `fit` or `study`.
    model : pymc.Model or bambi.Model, optional
        The model that made it.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model = pes.datasets.diabetes_model()
    >>> "beta" in pes.implied_model(pes.fit(model), model).named_vars
    True
    """
    job, path = Job.resume(dt, model, progressbar=False).rerun(dt)
    problem, stop = job.problem, path.stops[dt.attrs["rule"]]
    state = job.settings.method.at(problem, int(stop.iteration)) if stop.iteration else None
    # A step that overshoots a direction has no prior that would give it.
    at_stop = state is not None and np.allclose(state.position, stop.position)
    if state and at_stop and state.unfitted.min(initial=0.0) > -_ROUNDING:
        return models.spectral(job.reading, state.unfitted, stop.time)
    stops = dt["stops"].to_dataset()
    if problem.geometry.name == "sparse" and "comparison" not in dt.children:
        stops = comparison_groups(job, path)["stops"]
    return _centered(job.reading, float(stops["prior_scale"].sel(rule=dt.attrs["rule"])))


@public
def map_path(
    model: Any = None,
    *,
    scales: Sequence[float] | Array | float | None = None,
    prior: str = "normal",
    chi2_level: float | None = None,
    solver: Any = None,
    stats: bool = True,
    **options: Unpack[Options],
) -> xr.DataTree:
    """Find the posterior mode of `centered_model` at many scales, without building any.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
    scales : sequence of float, optional
        0 gives the start and infinity the maximum likelihood. By default, 40 that run from
        nearly the one to nearly the other.
    prior : {"normal", "sparse", "entropy"}
        The second gives a path like the lasso's, and the third maximum-entropy reconstructions.
    chi2_level : float, optional
        In place of ``scales``, find the one mode whose chi-squared is this. With the entropy
        prior that is the classic constrained form (Gull and Daniell 1978): the image of greatest
        entropy among those with that chi-squared.
    solver : SGD, optional
        By default the modes are exact. ``pes.SGD(epochs=5)`` is Bottou's regularised SGD. It
        runs for its epochs and tests nothing, so ``converged`` is False and the status "stopped".
    stats : bool
        False leaves out ``df``, ``elpd_loo`` and ``log_evidence``, which need the Hessian at
        each scale.
    **options
        See `Options`.

    Returns
    -------
    DataTree
        With the groups ``map_estimates`` and ``map_stats``.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> dt = pes.map_path(pes.datasets.diabetes_model(), scales=[0.01, 0.1, 1])
    >>> float(dt["map_stats"]["elpd_loo"].idxmax())
    0.1
    """
    solver = SGD() if isinstance(solver, str) and solver.lower() == "sgd" else solver
    if solver is not None and (not isinstance(solver, SGD) or prior != "normal"):
        raise ModelError(f'solver must be None or, for prior="normal", SGD; got {solver!r}.')
    if chi2_level is not None and (scales is not None or solver is not None):
        raise ModelError("Give chi2_level without scales or solver: it decides the scale.")
    grid = None if scales is None else as_scales(scales)
    job = _job_for(model, prior, options)
    job, modes = _confirmed_modes(job, grid, chi2_level, solver)
    groups = map_groups(job, modes, stats and not (solver and solver.is_blind(job.problem)))
    succeeded = np.isfinite(modes.positions).all(axis=1) if solver else modes.converged
    if failed := modes.scales[~succeeded].tolist():
        shown = ", ".join(f"{scale:.3g}" for scale in failed[:5])
        warn(
            f"The mode was not found at {len(failed)} scale(s), such as {shown}; see "
            "map_stats['converged']. Use smaller scales, or give another start."
        )
    settings = {"prior": prior, "solver": solver and stored(solver)}
    status = "max_iter" if failed else "converged" if solver is None else "stopped"
    return job.result(groups, settings, status=status)


def _confirmed_modes(
    job: Job, scales: Array | None, chi2_level: float | None, solver: SGD | None
) -> tuple[Job, MapPath]:
    """Modes of which PyMC agrees with the widest, and the job that found them."""
    problem = job.problem
    if chi2_level is not None:
        modes = mode_at_level(problem, chi2_level)
    else:
        grid = default_scales(problem) if scales is None else scales
        size = problem.start.position.size
        what = f"{grid.size:,} modes of {size:,} numbers"
        require_memory(_MODE_COPIES * grid.size * size, what, "Ask for fewer scales.")
        with progress("Finding modes", grid.size, job.progressbar) as advance:
            modes = solver.modes(problem, grid, advance) if solver else problem.modes(grid, advance)
    row = np.lexsort((modes.scales, modes.converged))[-1]
    confirmed = job.confirmed(Iterate(0, 0.0, modes.fitted[row], modes.positions[row]))
    return (
        (job, modes)
        if confirmed is job
        else _confirmed_modes(confirmed.freed(), scales, chi2_level, solver)
    )
