"""Reading a model whose mean is a non-negative linear function of positive variables."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from ...core.errors import ModelError
from ...core.families import Normal, Poisson
from ...core.geometry.entropy import Entropy
from ...core.linalg import matrices
from ...core.linalg.matrices import Array
from ...core.problem.predictors import Affine
from ...core.problem.problem import Problem
from ..graph.distributions import is_entropy_prior
from ..graph.graph import flowing_into
from ..graph.operators import LinearOp
from ..graph.tape import Dual, Order, Tape
from ..priors.prior import LocationScale, Prior
from ..roles.roles import Roles
from ..roles.variables import Variables
from .coordinates import Coordinates


def _operators(variables: Variables) -> list[LinearOp]:
    means = [each for outcome in variables.outcomes for each in outcome.locations]
    return [v.owner.op for v in flowing_into(means) if v.owner and isinstance(v.owner.op, LinearOp)]


def has_convolution(variables: Variables) -> bool:
    return any(op.layout is None for op in _operators(variables))


def is_image_model(variables: Variables) -> bool:
    """Whether an operator acts on a picture or a signal, as opposed to a design on slopes."""
    operators = _operators(variables)
    if not operators or has_entropy_prior(variables):
        return has_convolution(variables)
    pictured = any(variables.point[name].ndim > 1 for name in _locations(variables))
    return pictured or any(
        op.layout is None or matrices.is_operator(op.operator(())) for op in operators
    )


def has_entropy_prior(variables: Variables) -> bool:
    return any(is_entropy_prior(prior.free.rv) for prior in variables.priors.values())


def suits_em(variables: Variables) -> bool:
    """Whether this is a Poisson image or raking model, for which EM is the default."""
    counts = all(o.form and o.form.build is Poisson for o in variables.outcomes)
    return (
        counts
        and (bool(_operators(variables)) or has_entropy_prior(variables))
        and not obstacle(variables)
    )


def _locations(variables: Variables) -> list[str]:
    reached = variables.graph.reaching(each for o in variables.outcomes for each in o.locations)
    return [name for name in variables.priors if name in reached]


def _is_positive(prior: Prior, variables: Variables) -> bool:
    """Whether its range is exactly the positive numbers."""
    if prior.free.transform is None or prior.shape != variables.point[prior.name].shape:
        return False
    return bool(
        np.allclose(
            prior.backward(np.full((1,) * len(prior.shape), np.log(2.0)), variables.point), 2.0
        )
    )


def obstacle(variables: Variables) -> str | None:
    """Why the entropy geometry does not fit this model."""
    for outcome in variables.outcomes:
        if outcome.form is None or outcome.form.build not in (Poisson, Normal):
            return f"`{outcome.name}` is neither Poisson nor Normal"
    names = _locations(variables)
    if not names:
        return "no free variable sets the mean"
    for name in names:
        if not _is_positive(variables.priors[name], variables):
            return (
                f"`{name}` does not have a prior on the positive numbers, such as HalfFlat or Gamma"
            )
    duals = {name: Dual(value) for name, value in variables.point.items()}
    duals |= {
        name: Dual(duals[name].value, {0: np.ones((duals[name].value.size, 1))}) for name in names
    }
    graph = variables.graph
    for outcome in variables.outcomes:
        if (
            Tape(outcome.locations, graph.inputs).linearize(graph.by_input(duals))[0].order
            != Order.AFFINE
        ):
            return (
                f"the mean of `{outcome.name}` is not linear in "
                f"{', '.join(f'`{n}`' for n in names)}"
            )
    return None


class EntropicCoordinates(Coordinates):
    """Positions are the positive variables themselves, and every other variable is as given."""

    def __init__(self, variables: Variables, seed: int) -> None:
        if reason := obstacle(variables):
            raise ModelError(
                f'EM and the entropy prior do not suit this model: {reason}. Use method="flow" '
                'and prior="normal".'
            )
        names, natural = _locations(variables), copy(variables)
        noisy = variables.graph.reaching(
            s for o in variables.outcomes if o.form for s in o.form.shapes
        )
        if unknown := sorted(noisy & variables.priors.keys()):
            raise ModelError(
                "The entropy prior needs the noise to be known. Give it with "
                f"held={{{unknown[0]!r}: ...}}."
            )
        natural.priors, natural.start = dict(variables.priors), {}
        for name in names:
            free = replace(variables.graph.free[name], transform=None)
            natural.priors[name] = LocationScale(variables.graph, free, pt.zeros(()), pt.ones(()))
            natural.priors[name].shape = variables.priors[name].shape
        for outcome in variables.outcomes:
            outcome.link, outcome.layout = "identity", outcome.data.shape
        others = [name for name in variables.priors if name not in names]
        roles = Roles([], names, [], others, [], set(), affine=True, predictor_is_held=False)
        super().__init__(natural, roles, seed)
        self.origin = np.concatenate([variables.point[name].ravel() for name in names], dtype=float)

    def problem(self, held: Array) -> Problem:
        plain = super().problem(held)
        return Entropy(self.origin).problem(plain.predictor, plain.likelihood, self.seed)


def check_not_negative(problem: Problem) -> None:
    assert isinstance(problem.predictor, Affine)
    operator, size = problem.predictor.slopes.shrunk, problem.predictor.n_shrunk
    if matrices.is_operator(operator):
        # The images of a few scattered points show the signs of a typical column.
        points = np.zeros(size)
        points[np.linspace(0, size - 1, 7).astype(int)] = 1.0
        entries = operator @ points
    else:
        entries = operator.data if sparse.issparse(operator) else operator
    if not np.isfinite(entries).all() or not np.isfinite(problem.predictor.offset).all():
        raise ModelError(
            "The operator or the background holds NaN or infinity. Mask those pixels, or fill "
            "them in."
        )
    negative_background = problem.predictor.offset.min() < 0 and not problem.likelihood.quadratic
    if entries.min(initial=0.0) < -1e-9 * entries.max(initial=0.0) or negative_background:
        raise ModelError(
            "EM and the entropy prior need an operator and a background with no negative entries. "
            'Clip the kernel at zero, or use method="flow".'
        )
    if not np.isfinite(problem.start.loglik) or problem.start.chi2 > 1e50:
        raise ModelError(
            "Some counts are positive where the mean is always zero. Add a background, or mask "
            "those pixels."
        )
