"""Setting the path beside the centred prior's modes."""

from typing import Any

import xarray as xr

from ..results.tree import extended
from .shared.groups import comparison_groups
from .shared.job import Job
from .shared.runtime import public


@public
def compare(dt: xr.DataTree, model: Any = None, *, progressbar: bool = True) -> xr.DataTree:
    """Find the prior scale that each iterate amounts to, and how close the two fits are.

    The best match minimises the distance between the iterate and the posterior mode, in that
    posterior's standard deviations. Theory says ``s = sqrt(t)``, to first order.

    Parameters
    ----------
    dt : DataTree
        From `fit`. It is not changed.
    model : pymc.Model or bambi.Model, optional
        The model that made it.
    progressbar : bool

    Returns
    -------
    DataTree
        ``dt`` with ``comparison``, ``map_estimates``, ``map_stats`` and, where the likelihood
        has a maximum, ``mle``.

    Examples
    --------
    >>> import pm_earlystop as pes
    >>> model = pes.datasets.diabetes_model()
    >>> dt = pes.compare(pes.fit(model), model)
    >>> bool(dt["comparison"]["distance"].sel(iteration=dt.attrs["iteration"]) < 0.5)
    True
    """
    job, path = Job.resume(dt, model, progressbar).rerun(dt)
    return extended(dt, comparison_groups(job, path))
