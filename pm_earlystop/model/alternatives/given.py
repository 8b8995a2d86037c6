"""Alternative priors as users give them, checked before any work."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ..graph.bambi import is_bambi
from ..graph.given import listed, resolve
from ..graph.graph import Expression, is_distribution, is_random, substitute, support_expression
from ..private import change_dist_size, default_transform
from ..roles.variables import Variables
from .edits import Law, Replacement

_FAR = 1e6  # On the unconstrained scale, where every transform has reached its bound.
_PAST = 1e-3  # How far beyond an old bound the rest of the model is tried.


def replacements(
    variables: Variables, name: str, places: Array | None, given: Any, where: str
) -> Iterator[Replacement]:
    """The prior ``given`` for the shown variable ``name``. ``where`` names it in errors."""
    graph = variables.graph
    behind = [n for n, hidden in graph.hidden.items() if hidden.shown_as == name]
    if is_bambi(given):
        nested = {key: each for key, each in given.args.items() if is_bambi(each)}
        for key, each in nested.items():
            yield from replacements(variables, f"{name}_{key}", None, each, where)
        centered = np.all(given.args.get("mu", 0) == 0) and "mu" not in nested
        if "sigma" in nested and behind and given.name == "Normal" and centered:
            return
        given = _from_bambi(given, {key: graph.free[f"{name}_{key}"].value for key in nested})
    elif hasattr(given, "to_pymc"):
        given = _from_preliz(given)
    if behind and behind[0].endswith("_offset"):
        raise ModelError(
            f"{where}: Bambi makes `{name}` from normal offsets about zero. Change `{name}_sigma`, "
            "or build the model with noncentered=False."
        )
    name = behind[0] if behind else resolve(graph, name, where)
    if name not in variables.priors:
        raise ModelError(f"{where}: `{name}` is held, or does not affect the data. Leave it out.")
    where = f"The prior for `{graph.shown_name(name)}` in {where}"
    yield _checked(_replacement(variables, name, places, given, where), where)


def _from_bambi(prior: Any, parents: dict[str, Expression]) -> Any:
    kind = import_module("bambi.backend.utils").get_distribution_from_prior(prior)
    return kind.dist(**prior.args | parents) if hasattr(kind, "dist") else prior


def _from_preliz(distribution: Any) -> Expression:
    """Inside a model's block it would join that model, so it is given one of its own."""
    with pm.Model(model=None):
        return distribution.to_pymc("alternative")


def _replacement(
    variables: Variables, name: str, places: Array | None, rv: Any, where: str
) -> Replacement:
    graph, point = variables.graph, variables.point
    if not (isinstance(rv, pt.TensorVariable) and rv.owner and is_distribution(rv.owner.op)):
        raise ModelError(
            f"{where} must be a distribution, such as pm.Normal.dist(0, 1), a PreliZ "
            f"distribution or a bmb.Prior; got {rv!r}."
        )
    if not rv.dtype.startswith("float"):
        raise ModelError(f"{where} is discrete, and `{name}` is not. Give a continuous prior.")
    parents = (
        each for each in ancestors(rv.owner.inputs) if each.name in graph.free and each.owner
    )
    rv = substitute(rv, {each: graph.free[each.name].value for each in parents})
    earlier = list(graph.free)[: list(graph.free).index(name)]
    if later := sorted(graph.reaching([rv]) - (variables.priors.keys() & earlier)):
        raise ModelError(
            f"{where} depends on {listed(later)}. It may depend only on variables that come "
            f"before `{name}` and affect the data."
        )
    places = None if places is None or places.size == point[name].size else places
    shape = point[name].shape if places is None else places.shape
    own = graph.evaluate(support_expression(rv), point).shape
    if len(own) > len(shape) or any(
        a not in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False)
    ):
        raise ModelError(f"{where} has the shape {own}, and needs {shape} or a single number's.")
    rv = change_dist_size(rv, shape[: len(shape) - (rv.owner.op.ndim_supp or 0)])
    fixed = [
        each
        for each in rv.owner.op.dist_params(rv.owner)
        if each.dtype.startswith("float") and not (graph.reaching([each]) or is_random(each))
    ]
    # Infinite bounds decide a distribution's transform, so they stay as they are.
    values = {each: v for each in fixed if np.isfinite(v := graph.evaluate(each, point)).all()}
    inputs = {each: pt.tensor(dtype=each.dtype, shape=v.shape) for each, v in values.items()}
    law = Law(variables, name, substitute(rv, dict(inputs)), list(inputs.values()), places)
    if law.written is None or (places is not None and name in graph.hidden):
        raise ModelError(
            f"{where}: the elements of `{name}` have one joint prior. Give one for all of it."
        )
    return Replacement(law, list(values.values()))


def bounds(variables: Variables, rv: Expression) -> tuple[Any, Array]:
    """The kind of a joint support, and the least and greatest value of each element."""
    transform = default_transform(rv.owner.op, rv)
    if rv.owner.op.ndim_supp and transform is not None:
        return type(transform), np.zeros(2)
    ends = np.reshape([-np.inf, np.inf], (2,) + (1,) * rv.ndim)
    if transform is not None:
        far = (transform.backward(pt.full(rv.shape, _FAR * s), *rv.owner.inputs) for s in (-1, 1))
        ends = np.sort([variables.graph.evaluate(each, variables.point) for each in far], axis=0)
    return None, np.where(np.abs(ends) < _FAR / 2, ends, np.copysign(np.inf, ends))


def _checked(edit: Replacement, where: str) -> Replacement:
    """``edit`` with whether its support grows, unless that takes in what the model cannot."""
    variables, name, rv = edit.law.variables, edit.name, edit.rv
    (kind, new), (old_kind, old) = (bounds(variables, each) for each in (rv, edit.law.written))
    graph, point = variables.graph, variables.point
    support = graph.evaluate(pm.logp(rv, support_expression(rv), warn_rvs=False), point)
    if not np.isfinite(support).all():
        raise ModelError(f"{where} has parameters that are out of range, such as a negative sd.")
    if kind is old_kind and np.all((new[0] >= old[0]) & (new[1] <= old[1])):
        return edit
    others = (prior.log_prior for prior in variables.priors.values() if name in prior.parents)
    tape = graph.tape([*(outcome.log_density for outcome in variables.outcomes), *others])

    def is_possible(values: dict[str, Array]) -> bool:
        return all(np.isfinite(each).all() for each in tape(graph.by_input(values)))

    for value in _beyond(variables, rv, new, old) if is_possible(point) else ():
        whole = point[name].copy()
        whole.flat[slice(None) if edit.places is None else edit.places] = value.ravel()
        if not is_possible(point | {name: whole}):
            raise ModelError(
                f"{where} allows values of `{name}`, such as {value.flat[np.argmin(value)]:.3g}, "
                "that the rest of the model cannot take. Truncate it, or choose another family."
            )
    return replace(edit, grows=True)


def _beyond(variables: Variables, rv: Expression, new: Array, old: Array) -> Iterator[Array]:
    """Values that ``rv`` allows outside the ``old`` bounds, just past each of them."""
    for end, sign in ((0, -1), (1, 1)):
        past = old[end] + sign * np.minimum(np.abs(new[end] - old[end]) / 2, _PAST)
        if np.isfinite(past).all() and np.any(sign * new[end] > sign * old[end]):
            yield np.broadcast_to(past, variables.graph.evaluate(rv.shape, variables.point))
