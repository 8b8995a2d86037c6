"""The truncated fit."""

from typing import Any, Unpack

import xarray as xr

from .shared.groups import fit_result
from .shared.job import Job
from .shared.runtime import public, warn
from .shared.settings import Options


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
        ``"flow"``, ``"sparse_flow"``, ``"gd"``, ``"cg"``, ``"lbfgs"``, ``"em"``, ``"sgd"``, or an
        object. By default the flow, the sparse flow under a horseshoe, R2D2 or Laplace prior, or
        EM for a non-negative Poisson image model.
    stop : str, int, None, Rule or list of these
        ``"chi2_adjusted"``, ``"chi2"``, ``"chi2_df"``, ``"deviance"``, ``"loo"``, ``"holdout"``,
        an iteration, None for convergence, or an object. Of several, the first decides the
        estimate and the others are reported.
    max_iter : int, optional
        The last iteration allowed. The default suits the method.
    **options
        ``start``, ``shrink``, ``held``, ``focus``, ``free``, ``potentials``, ``random_seed`` and
        ``progressbar``. See `Options`.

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
    job, path = Job.create(model, options, method, stop, max_iter).fitted(everything=False)
    dt = fit_result(job, path, everything=False)
    warn(dt.attrs.get("message"))
    return dt
