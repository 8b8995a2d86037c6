"""The likelihood's graphs, ready to run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.problem.likelihood import Likelihood
from ..graph.compiled import Function
from ..graph.graph import Expression, substitute
from ..outcomes.outcome import Outcome
from ..priors.prior import Values
from ..private import rewrite_pregrad
from ..roles.probe import sized
from ..roles.variables import Variables
from ..tape.tape import Tape


@dataclass(frozen=True, eq=False)
class Tapes:
    """The likelihood's graphs, as functions of the free variables' values."""

    variables: Variables
    moving: Sequence[str]

    @cached_property
    def predictors(self) -> Tape:
        variables = self.variables
        return variables.graph.tape(sized(o.predictor, o.layout) for o in variables.outcomes)

    @cached_property
    def _shapes(self) -> list[Tape]:
        return [self.variables.graph.tape(outcome.shapes) for outcome in self.variables.outcomes]

    @cached_property
    def gradients(self) -> Tape:
        """The gradient, in each ``moving`` variable, of the outcomes given as log-densities."""
        graph = self.variables.graph
        total = pt.add(*(outcome.predictor.sum() for outcome in self.variables.densities))
        values = [graph.free[name].value for name in self.moving]
        return graph.tape(_gradient(total, values))

    @cached_property
    def written(self) -> Tape:
        """PyMC's own pointwise log-likelihood of each outcome."""
        return self.variables.graph.tape(each.log_density for each in self.variables.outcomes)

    @cached_property
    def general(self) -> Function:
        """That, and its gradient in the moving variables' unconstrained deviations.

        It takes those deviations, as `Frame.deviations` gives them, and then the other variables.
        """
        graph, priors = self.variables.graph, self.variables.priors
        memo: dict[Expression, Expression] = {}
        deviations = []
        for prior in (priors[name] for name in self.variables.in_order(self.moving)):
            deviations.append(pt.tensor(dtype="float64", shape=prior.shape))
            center = prior.location if prior.follows(self.moving) else 0.0
            natural = substitute(prior.to_natural(center + deviations[-1]), memo)
            value = prior.free.value
            memo[value] = pt.specify_shape(natural.astype(value.dtype), value.type.shape)
        others = [each for each in graph.inputs if each not in memo]
        terms = [substitute(each.log_density, memo).ravel() for each in self.variables.outcomes]
        terms = rewrite_pregrad(substitute(pt.concatenate(terms), {}))
        return Function([terms, *_gradient(terms.sum(), deviations)], [*deviations, *others])

    def shapes(self, values: Values) -> list[tuple[Outcome, list[Array]]]:
        """Each outcome with the values of its shapes."""
        inputs = self.variables.graph.by_input(values)
        pairs = zip(self.variables.outcomes, self._shapes, strict=True)
        return [(outcome, tape(inputs)) for outcome, tape in pairs]

    def likelihood(self, values: Values) -> Likelihood:
        return Likelihood(outcome.block(shapes) for outcome, shapes in self.shapes(values))

    def eta(self, values: Values) -> Array:
        return self.flattened(self.predictors(self.variables.graph.by_input(values)))

    def flattened(self, parts: Iterable[Array]) -> Array:
        pairs = zip(self.variables.outcomes, parts, strict=True)
        return np.concatenate([o.flat_predictor(part) for o, part in pairs], dtype=float)


def _gradient(total: Expression, inputs: list[Expression]) -> list[Expression]:
    try:
        return pt.grad(total, inputs, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError) as error:
        raise ModelError(
            f"PyTensor has no gradient for the log-likelihood: {error} Give that operation a "
            "`pullback`, or fix the variables that pass through it with held={...}."
        ) from error
