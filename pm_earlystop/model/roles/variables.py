"""The free variables' priors, and the user's choices about them, checked."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ..graph.graph import Expression, ModelGraph
from ..graph.tape import Dual, Order, Tape
from ..outcomes.reader import Outcome, read_outcomes
from ..priors.curved import Curved
from ..priors.prior import Prior
from ..priors.reader import read_prior


class Variables:
    """What is known about the variables before any has a role.

    Attributes
    ----------
    priors
        Of the variables that matter to the likelihood and are not fixed, parents first.
    fixed
        Values held by hand.
    unused
        Variables that nothing observed depends on, such as missing outcomes.
    point
        A natural value of every variable: its start, or its prior's centre.
    """

    def __init__(
        self,
        graph: ModelGraph,
        start: Mapping[str, Any] | None,
        held: Mapping[str, Any] | None,
        potentials: str | Mapping[str, str] | None,
    ) -> None:
        self.graph = graph
        sides = _potential_sides(graph, potentials)
        self.prior_potentials = [name for name, side in sides.items() if side == "prior"]
        self.outcomes: list[Outcome] = read_outcomes(
            graph, [name for name, side in sides.items() if side == "likelihood"]
        )
        start, held = self._by_free_name(start, "start"), self._by_free_name(held, "held")
        if both := sorted(start.keys() & held.keys()):
            raise ModelError(f"`{both[0]}` is in both start and held. Keep it in one of them.")
        self.attached = self._attach_potentials(set(held))
        used = self._used(set(held))
        self.unused = [name for name in graph.free if name not in used and name not in held]
        self.priors: dict[str, Prior] = {}
        self.point: dict[str, Array] = {}
        self.fixed: dict[str, Array] = {}
        for name, free in graph.free.items():
            if name in held:
                like = graph.support_point(name, self.point)
                self.fixed[name] = self.point[name] = self._shaped(name, held[name], like, "held")
                self._check_support(name)
            elif name in used:
                if not free.value.dtype.startswith("float"):
                    raise ModelError(
                        f"`{name}` is discrete, so it has no gradient. Marginalize it, or fix it "
                        f"with held={{{name!r}: ...}}."
                    )
                terms = [graph.potentials[each] for each in self.attached.get(name, [])]
                prior = self.priors[name] = read_prior(graph, free, terms)
                self.point[name] = prior.support_point(self.point)
                if not isinstance(prior, Curved):
                    self.point[name] = prior.backward(prior.center(self.point), self.point)
                if not np.isfinite(self.point[name]).all():
                    raise ModelError(
                        f"The prior of `{name}` has no finite centre. Check its parameters for "
                        "NaN, infinity or a scale that is not positive."
                    )
            else:
                self.point[name] = graph.support_point(name, self.point)
        self.prior_point = dict(self.point)
        self.start = {}
        for name, value in start.items():
            self.start[name] = self.point[name] = self._shaped(
                name, value, self.point[name], "start"
            )
            prior_ = self.priors.get(name)
            if prior_ is not None:
                back = prior_.backward(prior_.forward(self.point[name], self.point), self.point)
                finite = np.isfinite(prior_.forward(self.point[name], self.point)).all()
                if not finite or not np.allclose(back, self.point[name], 1e-6, 1e-9):
                    raise ModelError(
                        f"The start of `{name}` is outside the range that its prior allows, or on "
                        "its edge. Give a value strictly inside, on the variable's natural scale."
                    )
        self._refuse_hard_constraints()

    def resolve(self, name: str, argument: str) -> str:
        """The free variable that ``name`` means."""
        graph = self.graph
        if name in graph.free:
            return name
        if name in graph.deterministics:
            sources = ", ".join(
                f"`{n}`" for n in sorted(graph.reaching([graph.deterministics[name]]))
            )
            raise ModelError(
                f"{argument} names `{name}`, which is a Deterministic. Name the free variables "
                f"behind it instead: {sources}."
            )
        close = get_close_matches(str(name), graph.free, 1)
        hint = (
            f"Did you mean `{close[0]}`?"
            if close
            else f"The free variables are {list(graph.free)}."
        )
        raise ModelError(
            f"{argument} names `{name}`, which is not a free variable of the model. {hint}"
        )

    def checked(self, given: Mapping[str, Any], argument: str) -> dict[str, Array]:
        """``given`` as arrays of the right shapes, by free variable."""
        pairs = self._by_free_name(given, argument).items()
        return {
            name: self._shaped(name, value, self.point[name], argument) for name, value in pairs
        }

    def _by_free_name(self, given: Mapping[str, Any] | None, argument: str) -> dict[str, Any]:
        if isinstance(given, xr.DataTree | xr.Dataset):
            # An earlier estimate also holds Deterministics, which follow from the rest.
            values = {str(name): value for name, value in given.data_vars.items()}
            return self.graph.free_values(values)
        if given is not None and not isinstance(given, Mapping):
            raise ModelError(
                f"{argument} must map variable names to values, as in {argument}={{'beta': ...}}."
            )
        given = {} if given is None else given
        recovered = self.graph.free_values(given) if argument == "truth" else {}
        aliases = {
            self.graph.hidden[name].shown_as for name in recovered if name in self.graph.hidden
        }
        return recovered | {
            self.resolve(n, argument): v for n, v in given.items() if n not in aliases
        }

    def _shaped(self, name: str, value: Any, like: Array, argument: str) -> Array:
        try:
            array = np.asarray(self._aligned(name, value), float)
            array = np.array(np.broadcast_to(array, like.shape))
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(
                f"{argument}[{name!r}] must be numbers of shape {like.shape}, with the variable's "
                f"own labels if it has any: {error}"
            ) from error
        if not np.isfinite(array).all():
            raise ModelError(f"{argument}[{name!r}] holds NaN or infinity. Give finite values.")
        return array if like.dtype.kind == "f" else array.astype(like.dtype)

    def _aligned(self, name: str, value: Any) -> Any:
        """Labelled values are matched by label, never by position."""
        dims, coords = self.graph.dims.get(name, ()), self.graph.coords
        if isinstance(value, pd.Series) and len(dims) == 1 and coords.get(dims[0]) is not None:
            return (
                value
                if isinstance(value.index, pd.RangeIndex)
                else value.loc[list(coords[dims[0]])]
            )
        if isinstance(value, xr.DataArray) and set(value.dims) == set(dims):
            labels = {
                d: list(coords[d]) for d in dims if d in value.coords and coords.get(d) is not None
            }
            return value.sel(labels).transpose(*dims)
        return value

    def aligned_draws(self, name: str, draws: xr.DataArray) -> Array:
        """Draws with the axes (chain, draw, ...), in the order of the model's own labels."""
        dims, coords = self.graph.dims.get(name, ()), self.graph.coords
        if set(draws.dims) == {"chain", "draw", *dims}:
            draws = draws.transpose("chain", "draw", *dims)
            for dim in dims:
                labels = coords.get(dim)
                if (
                    labels is not None
                    and len(set(labels)) == len(labels)
                    and set(labels) == set(draws[dim].values.tolist())
                ):
                    draws = draws.sel({dim: list(labels)})
        return draws.transpose("chain", "draw", ...).to_numpy()

    def _check_support(self, name: str) -> None:
        free = self.graph.free[name]
        if not np.isfinite(
            self.graph.evaluate(pm.logp(free.rv, free.value, warn_rvs=False), self.point)
        ).all():
            raise ModelError(
                f"held[{name!r}] is a value that its prior rules out. Give one inside its range."
            )

    def _attach_potentials(self, held: set[str]) -> dict[str, list[str]]:
        """A Potential in the prior joins the prior of the one vector that it acts on."""
        attached: dict[str, list[str]] = {}
        for name in self.prior_potentials:
            reached = self.graph.reaching([self.graph.potentials[name]]) - held
            free = [f for n, f in self.graph.free.items() if n in reached]
            targets = [f for f in free if f.transform is None] or free[-1:]
            targets = [f for f in targets if f.value.ndim] or targets
            if len(targets) > 1:
                raise ModelError(
                    f"The Potential `{name}` ties together the priors of "
                    f"{' and '.join(f'`{f.name}`' for f in targets)}. Write them as one vector, "
                    "or count the Potential in the likelihood."
                )
            for target in targets:
                attached.setdefault(target.name, []).append(name)
        return attached

    def _refuse_hard_constraints(self) -> None:
        duals = {name: Dual(value) for name, value in self.point.items()}
        for name, potentials in self.attached.items():
            seed = Dual(self.point[name], {0: np.ones((self.point[name].size, 1))})
            for potential in potentials if name in self.priors else ():
                tape = Tape([self.graph.potentials[potential]], self.graph.inputs)
                found = tape.linearize(self.graph.by_input({**duals, name: seed}))[0]
                if found.order == Order.KINKED and not found.blocks:
                    raise ModelError(
                        f"The Potential `{potential}` is a hard constraint on `{name}`, which no "
                        "normal prior can stand in for. Use a bounded distribution or a transform."
                    )

    def _used(self, held: set[str]) -> set[str]:
        graph = self.graph
        terms: list[Expression] = [o.term if o.rv is None else o.rv for o in self.outcomes]
        pending, used = graph.reaching(terms), set[str]()
        while pending := pending - used - held:
            used |= pending
            terms = [graph.free[name].rv for name in pending]
            terms += [graph.potentials[p] for name in pending for p in self.attached.get(name, [])]
            pending = graph.reaching(terms)
        return used

    def with_parents(self, names: Iterable[str]) -> set[str]:
        """``names`` and everything that their priors depend on, less the fixed variables."""
        pending, found = set(names), set[str]()
        while pending := (pending & self.priors.keys()) - found:
            found |= pending
            pending = {parent for name in pending for parent in self.priors[name].parents}
        return found


def _potential_sides(
    graph: ModelGraph, potentials: str | Mapping[str, str] | None
) -> dict[str, str]:
    if isinstance(potentials, Mapping):
        if unknown := sorted(set(potentials) - set(graph.potentials)):
            raise ModelError(
                f"potentials names `{unknown[0]}`, which is not a Potential of the model."
            )
        sides = {name: potentials.get(name) for name in graph.potentials}
    else:
        sides = dict.fromkeys(graph.potentials, potentials)
    for name, side in sides.items():
        if side not in ("likelihood", "prior"):
            raise ModelError(
                f"The Potential `{name}` could belong to the likelihood or to the prior. Say which "
                'with potentials="likelihood" or potentials="prior", or with a dict by name.'
            )
    return sides  # type: ignore[return-value]
