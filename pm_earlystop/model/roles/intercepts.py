"""The elements that are fitted: intercepts, the means of group priors, and cutpoints."""

import numpy as np
from pymc.distributions import transforms

from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ..outcomes.family import FamilyOutcome
from .columns import Columns, Side, spans
from .probe import Probe


def fitted_elements(probe: Probe, sides: list[Side], exchangeable: set[str]) -> dict[str, Array]:
    """For each moving variable, which elements are fitted. ``exchangeable`` vectors have none."""
    fitted = {name: np.zeros(prior.size, bool) for name, prior in probe.priors.items()}
    if sides:
        names = [n for n, each in fitted.items() if each.size == 1 or n not in exchangeable]
        fitted |= _by_column(Columns(probe, sides), names)
    ordinal = [o.form.mean for o in probe.variables.of_kind(FamilyOutcome) if o.link == "softmax"]
    for name in probe.graph.reaching(ordinal) & fitted.keys():
        fitted[name] |= isinstance(probe.priors[name].free.transform, transforms.Ordered)
    for name in probe.variables.imputed:
        fitted[name][:] = True
    return fitted


def _by_column(columns: Columns, names: list[str]) -> dict[str, Array]:
    intercepts = [name for name in names if columns.constant[name].all()]
    fitted, outputs = {}, columns.per_output(names)
    for name in (each for each in names if each not in intercepts):
        constant, means = columns.constant[name], columns.group_means(name) | outputs[name]
        if constant.any() and intercepts:
            # Beside an intercept, a constant column is just a predictor that did not vary.
            others = np.hstack([matrices.dense(columns.blocks[name]) for name in intercepts])
            constant = constant & (not spans(others, columns.blocks[name] @ (1.0 * constant)))
        if columns.priors[name].vague and len(columns.priors) > 1:
            means |= columns.is_baseline(name)
        if means.any():
            means &= columns.bounded[name]
        fitted[name] = constant | (means & ~columns.constant[name])
    whole = [*intercepts, *(name for name, each in fitted.items() if each.all())]
    for name in (each for each in fitted if each in whole and columns.is_deviation(each, whole)):
        fitted[name][:] = False
    return fitted | {name: columns.constant[name] for name in intercepts}
