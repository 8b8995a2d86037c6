"""The model as a family of `Problem`s, indexed by its held values."""

from collections.abc import Collection, Iterable
from copy import copy
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from scipy import linalg

from ...core import families
from ...core.geometry.normal import NormalGeometry
from ...core.linalg import matrices
from ...core.linalg.matrices import Array, Matrix
from ...core.problem.likelihood import Likelihood
from ...core.problem.predictors import Affine, Predictor
from ...core.problem.problem import Problem
from ..graph.tape import Tape
from ..priors.frame import Frame
from ..priors.prior import Values
from ..roles.probe import shifts, sized
from ..roles.roles import Roles
from ..roles.variables import Variables
from .predictor import GraphPredictor


class Coordinates:
    """Lays the variables out as held, fitted and shrunk vectors. Implements `Hyperparameters`."""

    def __init__(self, variables: Variables, roles: Roles, seed: int) -> None:
        self.variables, self.roles, self.seed = variables, roles, seed
        self.graph, self.priors, point = variables.graph, variables.priors, variables.point
        self.shifts = shifts(variables, [*roles.fitted, *roles.shrunk])
        self.rows: Array | None = None
        """If set, the likelihood is that of these rows alone."""
        self.flat_widths: dict[str, Array] = {}
        self.null = {name: self.priors[name].flat_directions(point) for name in roles.shrunk}
        self.null = {name: null for name, null in self.null.items() if null.size}
        self.held_slices = _slices({name: self.priors[name].size for name in roles.estimated})
        self.shrunk_slices = _slices({name: self.priors[name].size for name in roles.shrunk})
        self.fitted_slices = _slices(
            {name: self.priors[name].size for name in roles.fitted}
            | {name: null.shape[1] for name, null in self.null.items()}
        )
        self.fitted_roots = {name: self._fitted_root(name) for name in roles.fitted}
        self.basis = np.eye(sum(each.stop - each.start for each in self.fitted_slices.values()))
        """The combinations of fitted coordinates that the likelihood can tell apart."""
        self.scaled = self.mask(set(roles.shrunk) - roles.own_scale)
        self.initial = self.held_vector(point)
        outcomes = variables.outcomes
        self.predictors = Tape(
            [sized(o.predictor(), o.layout) for o in outcomes], self.graph.inputs
        )
        self.shapes = [Tape(o.form.shapes if o.form else [], self.graph.inputs) for o in outcomes]
        self._affine: Affine | None = None

    def mask(self, names: Collection[str]) -> Array:
        """Which shrunk coordinates belong to ``names``."""
        parts = [np.full(self.priors[name].size, name in names) for name in self.roles.shrunk]
        return np.concatenate([np.zeros(0, bool), *parts])

    def _fitted_root(self, name: str) -> Matrix:
        prior, point = self.priors[name], self.variables.point
        null = prior.flat_directions(point)
        return prior.root(point) + null @ null.T if null.size else prior.root(point)

    def held_vector(self, values: Values) -> Array:
        """The inverse of `held_values`."""
        parts = [self.priors[n].forward(values[n], values).ravel() for n in self.roles.estimated]
        return np.concatenate([np.zeros(0), *parts])

    def held_values(self, held: Array) -> dict[str, Array]:
        """Every variable's natural value, with the held ones at ``held``."""
        values = dict(self.variables.point)
        for name, part in self.held_slices.items():
            prior = self.priors[name]
            values[name] = prior.backward(held[part].reshape(prior.shape), values)
        return values

    def log_prior(self, held: Array, power: float = 1.0) -> float:
        values = self.held_values(held)
        return sum(
            self.priors[name].log_density(
                held[part].reshape(self.priors[name].shape), values, power
            )
            for name, part in self.held_slices.items()
        )

    def frame(self, held: Array) -> Frame:
        values, roots = self.held_values(held), dict(self.fitted_roots)
        for name in self.roles.shrunk:
            root = self.priors[name].root(values)
            if name in self.flat_widths:
                root = matrices.diagonal(self.flat_widths[name])
            roots[name] = np.hstack([root, self.null[name]]) if name in self.null else root
        known = {name: value for name, value in values.items() if name not in roots}
        return Frame(self.priors, known, roots, self.shifts, values)

    def whites(self, fitted: Array, position: Array) -> dict[str, Array]:
        """Each moving variable's whitened coordinates: the shrunk ones, then the fitted."""
        whites = {name: position[..., part] for name, part in self.shrunk_slices.items()}
        fitted = fitted @ self.basis.T
        for name, part in self.fitted_slices.items():
            own = fitted[..., part]
            whites[name] = np.concatenate([whites[name], own], axis=-1) if name in whites else own
        return whites

    def likelihood(self, values: Values) -> Likelihood:
        inputs = self.graph.by_input(values)
        pairs = zip(self.variables.outcomes, self.shapes, strict=True)
        return Likelihood(outcome.block(shapes(inputs)) for outcome, shapes in pairs)

    def eta(self, values: Values) -> Array:
        parts = self.predictors(self.graph.by_input(values))
        return self.flattened(parts)

    def flattened(self, parts: Iterable[Array]) -> Array:
        pairs = zip(self.variables.outcomes, parts, strict=True)
        return np.concatenate(
            [outcome.flat_predictor(part) for outcome, part in pairs], dtype=float
        )

    def problem(self, held: Array) -> Problem:
        predictor: Predictor | None = self._affine
        if predictor is None:
            predictor = GraphPredictor(self, self.frame(held))
            if self.roles.affine:
                predictor = Affine(
                    *predictor.expand(np.zeros(predictor.n_fitted), np.zeros(predictor.n_shrunk))
                )
                self._affine = None if self.roles.predictor_is_held else predictor
        problem = NormalGeometry().problem(
            predictor, self.likelihood(self.held_values(held)), self.seed
        )
        return problem if self.rows is None else problem.take(self.rows)

    def on_rows(self, rows: Array) -> "Coordinates":
        subset = copy(self)
        subset.rows = rows
        return subset

    def _sigmas(self, held: Array) -> Array:
        inputs = self.graph.by_input(self.held_values(held))
        return np.concatenate([np.ravel(shapes(inputs)[0]) for shapes in self.shapes], dtype=float)

    def noise(self, held: Array) -> float:
        return float(self._sigmas(held)[0])

    @cached_property
    def noise_only(self) -> bool:
        blocks = self.likelihood(self.variables.point).blocks
        if not self.roles.affine or self.roles.predictor_is_held or self.initial.size > 1:
            return False
        if self.initial.size == 0:
            return all(block.family.quadratic for block in blocks)
        if not all(isinstance(block.family, families.Normal) for block in blocks):
            return False
        ratio = self._sigmas(self.initial + 0.5) / self._sigmas(self.initial)
        return bool(np.allclose(ratio, ratio[0], rtol=1e-12, atol=0))

    def identify_fitted(self, held: Array) -> None:
        """Where the likelihood cannot tell fitted variables apart, split them by their priors."""
        count = len(self.basis)
        if count < 2:
            return
        self.basis, self._affine = np.eye(count), None
        problem = self.problem(held)
        zeros = np.zeros(count), np.zeros(problem.predictor.n_shrunk)
        jacobian = problem.predictor.jacobian(*zeros)
        columns = matrices.scale_rows(
            problem.likelihood.root(problem.predictor(*zeros)), jacobian.fitted
        )
        if jacobian.information is not None:
            columns = np.vstack([columns, jacobian.fitted])
        norms = np.linalg.norm(columns, axis=0)
        norms[norms == 0] = 1.0
        null = linalg.null_space(np.linalg.qr(columns / norms, mode="r"), 1e-9) / norms[:, None]
        if null.size == 0:
            return
        # A flat prior is as wide as can be, so it takes all of a shared effect.
        widths = np.ones(count)
        for name, part in self.fitted_slices.items():
            if name in self.null or self.priors[name].flat:
                widths[part] = 1e6 * norms.max() / norms[part].min()
        involved = np.abs(null * norms[:, None]).max(axis=1) > 1e-9
        shared = linalg.null_space((null / widths[:, None] ** 2)[involved].T, 0.0)
        self.basis = np.hstack([np.eye(count)[:, ~involved], np.eye(count)[:, involved] @ shared])
        self._affine = None

    def set_flat_metric(self, held: Array) -> bool:
        """Give flat priors the variance n / H_jj. Returns whether there are any."""
        flat = [name for name in self.roles.shrunk if self.priors[name].flat]
        if flat:
            self.flat_widths, self._affine = {}, None
            problem = self.problem(held)
            diagonal = problem.start.information.diagonal
            widths = np.sqrt(problem.likelihood.rows / np.where(diagonal > 0, diagonal, np.nan))
            widths = np.where(np.isfinite(widths), widths, 1.0)
            self.flat_widths = {name: widths[self.shrunk_slices[name]] for name in flat}
            self._affine = None
        return bool(flat)

    @cached_property
    def gradients(self) -> Tape | None:
        """The gradient, in each moving variable, of the outcomes given as log-densities."""
        pairs = zip(self.variables.outcomes, self.predictors.outputs, strict=True)
        terms = [term.sum() for outcome, term in pairs if outcome.form is None]
        if not terms:
            return None
        values = [self.graph.free[name].value for name in (*self.roles.fitted, *self.roles.shrunk)]
        return Tape(
            pt.grad(pt.add(*terms), values, disconnected_inputs="ignore"), self.graph.inputs
        )


def _slices(sizes: dict[str, int]) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values()), dtype=int).tolist()
    return {
        name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)
    }
