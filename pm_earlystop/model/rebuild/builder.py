"""Copying a model around new free variables."""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from scipy import sparse

from ...core.linalg.matrices import Array, is_operator
from ...core.problem.exempt import Exempt
from ..graph.graph import Expression, substitute
from ..priors.prior import LocationScale
from ..private import CholeskyCovPacked
from ..problem.reading import Reading
from ..tape.operators import linear_map


class Builder:
    """Copies a model's coords, Data, likelihood and Deterministics around new free variables."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.graph = reading, reading.graph
        self.model = pm.Model(model=None)
        self.memo: dict[Any, Any] = {}
        self.combinations: Expression | None = None
        """The fitted coordinates, where a model has only some combinations of them."""
        # Bambi gives some variables dims of the wrong length, and mends them after sampling.
        point, coords = reading.variables.point, self.graph.coords
        values = point | reading.shown(point)

        def fits(name: str, dims: Any) -> bool:
            sides = zip(dims, np.shape(values.get(name, 0.0)), strict=False)
            return all(coords.get(dim) is None or len(coords[dim]) == n for dim, n in sides)

        self.dims = {name: dims for name, dims in self.graph.dims.items() if fits(name, dims)}
        for name, length in self.graph.dim_lengths.items():
            self.model.add_coord(name, self.graph.coords[name], length=self.copy(length))
        for name, source in self.graph.data.items():
            data = self.copy(source)
            data.name = name
            self.model.register_data_var(data, dims=self.dims.get(name))

    def copy(self, expression: Expression) -> Expression:
        """``expression`` in the new model, which owns its data and its random generators."""
        for each in ancestors([expression], blockers=self.memo):
            if isinstance(each, SharedVariable) and each not in self.memo:
                random = isinstance(each.type, RandomType)
                value = np.random.default_rng() if random else deepcopy(each.get_value(borrow=True))
                self.memo[each] = type(each)(each.type, value, strict=False, name=each.name)
        return substitute(expression, self.memo)

    def fresh(self, name: str) -> str:
        graph = self.graph
        taken = {*graph.free, *graph.deterministics, *graph.observed, *graph.data, *graph.coords}
        while name in taken or name in self.model.named_vars:
            name += "_new"
        return name

    def keep(self, name: str) -> None:
        """Give ``name`` the user's own prior."""
        free, frame = self.graph.free[name], self.reading.frame
        initval = None if free.initval is None else frame.values(frame.zeros())[name]
        prior = self.reading.variables.priors.get(name)
        transform = (
            free.transform
            if prior is None or isinstance(free.transform, CholeskyCovPacked)
            else prior.free.transform or free.transform
        )
        own = {"dims": self.dims.get(name), "transform": transform, "initval": initval}
        rv = self.copy(free.rv)
        self.memo[free.value] = self.model.register_rv(rv, name, default_transform=None, **own)

    def bind(self, name: str, variable: Expression) -> None:
        """Let ``variable``, of the new model, stand for the free variable ``name``."""
        self.memo[self.graph.free[name].value] = variable

    def define(self, name: str, natural: Any) -> None:
        """Make ``name`` a Deterministic."""
        natural = pt.as_tensor(natural).astype(self.graph.free[name].value.dtype)
        natural = pt.specify_shape(natural, self.reading.variables.point[name].shape)
        self.bind(name, pm.Deterministic(name, natural, dims=self.dims.get(name), model=self.model))

    def origin(self, name: str) -> Expression:
        """The start of ``name`` on its unconstrained scale, following its parents."""
        frame = self.reading.frame
        if name in frame.origins:
            return pt.as_tensor(frame.origins[name])
        return self.copy(frame.priors[name].location) + frame.shifts.get(name, 0.0)

    def place(self, name: str, deviation: Expression) -> None:
        """Make ``name`` its start plus a flat ``deviation`` on the unconstrained scale."""
        prior = self.reading.variables.priors[name]
        self.place_at(name, self.origin(name) + deviation.reshape(prior.shape))

    def place_at(self, name: str, unconstrained: Expression) -> None:
        prior = self.reading.variables.priors[name]
        self.memo[prior.unconstrained] = pt.specify_shape(unconstrained, prior.shape)
        self.define(name, self.copy(prior.to_natural(prior.unconstrained)))

    def direct(self, name: str, distribution: Any, **parameters: Any) -> None:
        """Give ``name`` a prior on its unconstrained scale, under its own name if it can."""
        prior, point = self.reading.variables.priors[name], self.reading.variables.point
        dims = self.dims.get(name) if prior.shape == point[name].shape else None
        plain = prior.free.transform is None
        label = name if plain else self.fresh(f"{name}_unconstrained")
        with self.model:
            variable = distribution(label, **parameters, shape=prior.shape, dims=dims)
        if plain:
            self.bind(name, variable)
        else:
            self.place_at(name, variable)

    def uncenter(self, name: str) -> None:
        """Give ``name`` the user's own normal prior, in non-centred form."""
        prior = self.reading.variables.priors[name]
        assert isinstance(prior, LocationScale)
        white = self.vector(f"{name}_whitened", pm.Normal, prior.size).reshape(prior.shape)
        self.place_at(name, self.copy(prior.location) + self.copy(prior.scale) * white)

    def vector(self, label: str, distribution: Any, size: int, **parameters: Any) -> Expression:
        with self.model:
            return distribution(self.fresh(label), **parameters, shape=size)

    def shrink(self, name: str, scale: Any, centered: bool = True) -> None:
        """Give ``name`` the prior ``N(start, scale² M)``."""
        prior, root = self.reading.variables.priors[name], self.reading.frame.roots[name]
        if prior.elementwise and centered and not self.exempt(name)[0].size:
            sigma = scale * root.diagonal().reshape(prior.shape)
            self.direct(name, pm.Normal, mu=self.origin(name), sigma=sigma)
            return
        sigma = scale if centered else 1.0
        white = self.vector(f"{name}_whitened", pm.Normal, prior.size, sigma=sigma)
        self.place_white(name, white if centered else scale * white)

    def flat_part(self, name: str) -> Expression:
        """The fitted coordinates of ``name``, under a flat prior."""
        part = self.reading.coordinates.fitted_slices[name]
        if self.combinations is not None:
            return self.combinations[part]
        return self.vector(f"{name}_flat", pm.Flat, part.stop - part.start)

    def exempt(self, name: str) -> tuple[Array, Exempt]:
        """Which of its coordinates have priors of their own, and those priors."""
        exempt, size = self.reading.problems.exempt, self.reading.variables.priors[name].size
        indices = exempt.places - self.reading.coordinates.places(name, np.array(0))
        own = (indices >= 0) & (indices < size)
        return indices[own], exempt[own]

    def place_fitted(self, name: str) -> None:
        """Give a fitted variable a flat prior, but for any coordinates in the focus."""
        (indices, own), white = self.exempt(name), self.flat_part(name)
        if indices.size:
            log_prior = pm.logp(pm.Normal.dist(own.centers, own.widths), white[indices])
            pm.Potential(self.fresh(f"{name}_prior"), log_prior, model=self.model)
        self.place(name, times_root(self.reading.frame.roots[name], white))

    def place_white(self, name: str, white: Expression) -> None:
        """Make ``name`` a function of ``white``, but for any coordinates that are exempt."""
        indices, own = self.exempt(name)
        if indices.size:
            parameters = {"mu": own.centers, "sigma": own.widths}
            white = white[indices].set(
                self.vector(f"{name}_own", pm.Normal, len(own), **parameters)
            )
        if name in self.reading.coordinates.null:
            white = pt.concatenate([white, self.flat_part(name)])
        self.place(name, times_root(self.reading.frame.roots[name], white))

    def finish(self, potentials: Collection[str] = ()) -> pm.Model:
        graph, model = self.graph, self.model
        for name, observed in graph.observed.items():
            if observed.joint is not None:
                pm.Potential(name, self.copy(observed.joint), model=model)
                continue
            data = self.copy(observed.data)
            data = data.data if isinstance(data, Constant) else data
            model.register_rv(self.copy(observed.rv), name, observed=data, dims=self.dims.get(name))
        for name, term in graph.potentials.items():
            if name in potentials or name in (o.name for o in self.reading.variables.outcomes):
                pm.Potential(name, self.copy(term).copy(), dims=self.dims.get(name), model=model)
        bound = {name for name, free in graph.free.items() if free.value in self.memo}
        for name, expression in graph.deterministics.items():
            if graph.reaching([expression]) <= bound:
                pm.Deterministic(name, self.copy(expression), dims=self.dims.get(name), model=model)
        return model


def times_root(root: Any, vector: Expression) -> Expression:
    if is_operator(root):
        return linear_map(root, vector)
    entries = sparse.coo_array(root)
    if root.shape[0] == root.shape[1] and np.array_equal(entries.row, entries.col):
        return root.diagonal() * vector
    if sparse.issparse(root):
        return pt.zeros(root.shape[0])[entries.row].inc(entries.data * vector[entries.col])
    return pt.dot(root, vector)
