"""What ``pm.sample`` returns, as arrays of the model's free variables."""

from typing import Any

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.posterior.draws import Chains
from ..graph.given import aligned_draws
from ..roles.variables import Variables


def read_chains(variables: Variables, sampled: Any, log_scale: str | None = None) -> Chains:
    """The chains in a DataTree or its posterior group. ``log_scale`` names a common scale."""
    if isinstance(sampled, xr.Dataset):
        sampled = xr.DataTree.from_dict({"posterior": sampled})
    elif isinstance(sampled, xr.DataTree) and sampled.name == "posterior":
        sampled = sampled.parent or xr.DataTree.from_dict({"posterior": sampled.to_dataset()})
    if not isinstance(sampled, xr.DataTree) or "posterior" not in sampled.children:
        raise ModelError("posterior must be what pm.sample returns, or its posterior group.")
    graph, names, group = variables.graph, variables.priors, sampled["posterior"].to_dataset()
    if not {"chain", "draw"} <= set(group.dims):
        raise ModelError("posterior must have the dims `chain` and `draw`, as from pm.sample.")
    shape = group.sizes["chain"], group.sizes["draw"]
    wanted = [name for name in group.data_vars if name in names or graph.hidden]
    shown = {name: aligned_draws(graph, name, group[name]) for name in wanted}
    if not shown.keys() >= names.keys():
        rows = [graph.free_values({n: v[i] for n, v in shown.items()}) for i in np.ndindex(shape)]
        for name, first in rows[0].items():
            shown[name] = np.reshape([row[name] for row in rows], shape + np.shape(first))
    for name in names:
        if name not in shown:
            raise ModelError(f"posterior has no `{name}`. Pass draws of every free variable.")
        if shown[name].shape[2:] != variables.point[name].shape:
            raise ModelError(
                f"`{name}` has shape {shown[name].shape[2:]} in posterior, but "
                f"{variables.point[name].shape} in the model. Pass draws of this model."
            )
    stats = {
        str(name): each.to_numpy()
        for name, each in sampled.children.get("sample_stats", xr.Dataset()).data_vars.items()
        if each.dims == ("chain", "draw") and each.dtype.kind in "biuf"
    }
    scales = np.exp(group[log_scale].to_numpy()) if log_scale else None
    return Chains({name: shown[name] for name in names}, stats, variables.point, scales)
