"""Recognising the priors that say that most effects are near zero."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from pymc.distributions import transforms
from pytensor.tensor.random.basic import LaplaceRV

from ..priors.prior import LocationScale, Prior
from .roles import Roles
from .variables import Variables

_FEWEST = 3  # Coefficients. Of fewer, none can be said to be the exception.
_LOCAL = transforms.LogTransform | transforms.LogOddsTransform | transforms.SimplexTransform


def may_be_sparse(variables: Variables) -> bool:
    """Whether roles are worth finding: a prior is Laplace, or enough could be local scales."""
    priors = variables.priors.values()
    local = (variables.point[p.name].size for p in priors if isinstance(p.free.transform, _LOCAL))
    return any(map(_is_laplace, priors)) or sum(local) >= _FEWEST


def _is_laplace(prior: Prior) -> bool:
    return isinstance(prior, LocationScale) and isinstance(prior.free.rv.owner.op, LaplaceRV)


def sparse_blocks(roles: Roles) -> list[str]:
    """The shrunk variables that are Laplace or, as a horseshoe, have a scale an element."""
    priors, point = roles.variables.priors, roles.variables.point

    def is_local(scale: str, name: str) -> bool:
        transform, extra = priors[scale].free.transform, point[scale].size - point[name].size
        # The shares of R2D2 may have further elements for other terms.
        fits = extra >= 0 if isinstance(transform, transforms.SimplexTransform) else extra == 0
        return fits and isinstance(transform, _LOCAL) and _is_own(roles, scale, name)

    plain = (name for name in roles.shrunk if isinstance(priors[name], LocationScale))
    blocks = [
        name
        for name in plain
        if _is_laplace(priors[name]) or any(is_local(each, name) for each in roles.scales[name])
    ]
    return blocks if sum(point[n].size for n in blocks) >= _FEWEST else []


def _is_own(roles: Roles, scale: str, name: str) -> bool:
    """A scalar's scale is local only if nothing else has it."""
    users = [each for each in roles.shrunk if scale in roles.scales[each]]
    is_noise = scale in _of_the_outcomes(roles.variables)
    return roles.variables.point[name].size > 1 or (users == [name] and not is_noise)


def _of_the_outcomes(variables: Variables) -> set[str]:
    """The variables behind the outcomes' spread and shape."""
    others = [p for o in variables.outcomes for p in o.parameters if p not in o.locations]
    return variables.with_parents(variables.graph.reaching(others))


def effects_of(roles: Roles) -> dict[str, str]:
    """For each sparse block of offsets, the first Deterministic that has all of its scales."""
    graph, point, effects = roles.variables.graph, roles.variables.point, dict[str, str]()
    for name in roles.sparse if roles.at_stop else ():
        scales = roles.scales[name] - roles.variables.priors[name].spread_parents
        for label, expression in graph.deterministics.items() if scales else ():
            reached = graph.reaching([expression])
            if reached.intersection(roles.moving) == {name} and scales <= reached:
                one = np.eye(1, point[name].size).reshape(point[name].shape)
                effect = graph.evaluate(expression, point | {name: one})
                if np.array_equal(effect != 0, one):
                    effects.setdefault(name, label)
    return effects


def around(roles: Roles, blocks: Collection[str]) -> Roles:
    """The roles when ``blocks`` take the sparse path, whose time does the work of their scales."""
    variables, priors = roles.variables, roles.variables.priors
    flat = [name for name in roles.shrunk if name not in blocks and priors[name].flat]
    shrunk = [name for name in roles.shrunk if name not in flat]
    beside = [name for name in shrunk if name not in blocks]

    def scales_of(names: Collection[str]) -> set[str]:
        return variables.with_parents(scale for name in names for scale in roles.scales[name])

    own = scales_of(blocks) - scales_of([*beside, *roles.fitted]) - _of_the_outcomes(variables)
    own -= set(roles.moving)
    shares = {n for n in scales_of(blocks) if variables.point[n].size >= _FEWEST} - own
    shares &= {
        n for n in priors if isinstance(priors[n].free.transform, transforms.SimplexTransform)
    }
    estimated = [name for name in roles.estimated if name not in own | shares]
    acting = variables.graph.reaching(variables.effects).union(
        *(priors[name].parents for name in roles.moving)
    )
    in_predictor = acting.intersection(estimated)
    return replace(
        roles,
        fitted=variables.in_order([*roles.fitted, *flat]),
        shrunk=shrunk,
        beside=beside,
        estimated=estimated,
        at_median=variables.in_order({*roles.at_median, *own, *shares}),
        at_stop=variables.in_order(own),
        noise=variables.in_order(set(estimated) - variables.with_parents(in_predictor)),
        predictor_is_held=bool(variables.densities or in_predictor or roles.general),
    )
