"""Reading each term of the likelihood as one of the three kinds of outcome."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.distributions import continuous, distribution, mixture
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random import basic as rvs

from ...core.errors import ModelError
from ..graph.graph import Expression, ModelGraph, stripped
from ..graph.tape import evaluate
from .family import FamilyOutcome
from .forms import arguments, read_form
from .outcome import DensityOutcome, Outcome, PotentialOutcome

_LOCATION_FIRST = (rvs.CauchyRV, rvs.LogisticRV, rvs.GumbelRV, continuous.SkewNormalRV)


def _locations(graph: ModelGraph, rv: Expression) -> list[Expression]:
    """The parameters of a distribution that say where its outcomes lie."""
    node, form = rv.owner, read_form(rv)
    if form is not None:
        return [form.mean]
    if isinstance(node.op, _LOCATION_FIRST):
        return [node.op.dist_params(node)[0]]
    inner = [each for each in node.inputs if each.owner and _is_distribution(each.owner.op)]
    parameters = [location for each in inner for location in _locations(graph, each)]
    parameters = [each for each in parameters if graph.reaching([each])]
    if isinstance(node.op, mixture.MixtureRV):
        return [*parameters, node.inputs[1]]
    own = [each for each in node.inputs if each not in inner and graph.reaching([each])]
    varying = [each for each in own if not all(each.type.broadcastable)]
    return parameters or varying or own


def shared_parameters(rv: Expression) -> list[Expression]:
    """The parameters, of ``rv`` and the distributions inside it, that all rows share."""
    parameters = []
    for each in rv.owner.inputs:
        if each.owner and _is_distribution(each.owner.op):
            parameters += shared_parameters(each)
        elif all(getattr(each.type, "broadcastable", [False])):
            parameters.append(each)
    return parameters


def _is_distribution(op: Any) -> bool:
    return isinstance(op, rvs.RandomVariable | distribution.SymbolicRandomVariable)


def read_outcomes(graph: ModelGraph, potentials: Sequence[str]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for name, observed in graph.observed.items():
        data, rv = evaluate(observed.data), observed.rv
        partial = isinstance(rv.owner.op, distribution.PartialObservedRV)
        if partial or not _is_distribution(rv.owner.op):
            raise ModelError(
                f"`{name}` is not a plain distribution over complete rows. If some rows of a "
                "multivariate outcome are partly missing, drop those rows."
            )
        if not np.isfinite(data).all():
            raise ModelError(
                f"`{name}` has outcomes that are infinite or NaN. Drop those rows, or pass the "
                "array straight to observed= so that PyMC treats NaN as missing."
            )
        if data.size and (form := read_form(rv)):
            outcomes.append(FamilyOutcome(name, [form.mean], rv, data, form, form.link))
        elif data.size:
            outcomes.append(DensityOutcome(name, _locations(graph, rv), rv, data))
    for name in potentials:
        term = graph.potentials[name]
        outcomes.append(PotentialOutcome(name, _potential_locations(graph, term), term))
    if not outcomes:
        raise ModelError("The model has no observed variable to fit. Pass data with observed=.")
    return outcomes


def _potential_locations(graph: ModelGraph, term: Expression) -> list[Expression]:
    """Stand-ins for the parameters that a Potential lacks: sums of a scalar and a vector.

    Beside those, every variable counts as a location but the positive scalars, which are
    taken for noise unless there is nothing else.
    """
    reached = [graph.free[name] for name in sorted(graph.reaching([term]))]
    values = [f.value for f in reached if f.value.ndim or f.transform is None]
    scalars = {value for value in values if value.ndim == 0}
    vectors = (each for each in ancestors([term]) if getattr(each, "ndim", 0))
    sums = [v for v in vectors if any(stripped(part) in scalars for part in arguments(v, ps.Add))]
    return [*sums, *(values or [f.value for f in reached])]
