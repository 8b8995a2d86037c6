"""What a call was asked to do, and how a result stores that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self, TypedDict, cast

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.path.method import Method
from ...core.path.methods import METHODS
from ...core.path.rule import Rule
from ...core.path.rules import RULES
from ...core.path.rules.fixed import Convergence, Iteration
from ...model.graph.graph import ModelGraph, OpaqueGraph
from ...model.priors.prior import Values
from ...model.roles.variables import Variables
from ...results.labels import storable
from .runtime import Seed


class Options(TypedDict, total=False):
    """The keyword arguments that every function taking a model accepts.

    Attributes
    ----------
    start : dict
        Starting values on the natural scale, for some or all variables. By default each prior's
        median. An earlier result's ``estimate`` group will do.
    shrink : list of str
        The variables to shrink. Other locations are then fitted.
    held : dict
        Values to hold variables at, in place of their estimates.
    focus : list of str
        What the analysis is about: variables, elements such as ``"b[age]"``, or Deterministics.
        It leads the findings, tables and plots. A coefficient in it leaves the common scale, and
        stays at its conditional mode under its prior as written.
    free : bool or DataTree
        Whether elements that contradict the common scale get priors of their own. By default
        they do when the default rule decides the estimate. An earlier result gives its path.
    potentials : {"likelihood", "prior"} or dict
        Which side each ``pm.Potential`` belongs to.
    random_seed : int or Generator
        The result stores the seed that was used.
    progressbar : bool
        Whether work that takes over a second shows a bar.
    """

    start: Mapping[str, Any] | None
    shrink: Sequence[str] | str | None
    held: Mapping[str, Any] | None
    focus: Sequence[str] | str | None
    free: bool | xr.DataTree | None
    potentials: str | Mapping[str, str] | None
    random_seed: Seed
    progressbar: bool


@dataclass(frozen=True)
class Settings:
    """A method, its rules, and the options of the call."""

    method: Method
    rules: Sequence[Rule]
    """The first decides the estimate."""
    max_iter: int | None
    seed: int
    options: Options

    def stored(self, variables: Variables) -> dict[str, Any]:
        """The settings as JSON. The values of the start and the held variables are in groups."""
        shrink, potentials = self.options.get("shrink"), self.options.get("potentials")
        return {
            "method": stored(self.method),
            "stop": [stored(rule) for rule in self.rules],
            "max_iter": self.max_iter,
            "start": variables.graph.whole_names(variables.start),
            "shrink": shrink if shrink is None or isinstance(shrink, str) else list(shrink),
            "held": variables.graph.whole_names(variables.fixed),
            "potentials": dict(potentials) if isinstance(potentials, Mapping) else potentials,
            "focus": self.options.get("focus"),
            "general": isinstance(variables.graph, OpaqueGraph),
        }


def restored_options(
    settings: Mapping[str, Any], start: Values, held: Values, seed: int
) -> Options:
    return Options(
        start={name: start[name] for name in settings["start"]},
        shrink=settings["shrink"],
        held={name: held[name] for name in settings["held"]},
        potentials=settings["potentials"],
        random_seed=seed,
    )


class Choices(tuple[Any, ...]):
    """A result's method and rules, as objects, for its ``encoding``, which no file holds."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Choices, ()


def _registered() -> dict[str, type]:
    kinds = (*METHODS.values(), *RULES.values(), Convergence, Iteration)
    return {kind.__name__: kind for kind in kinds}


def stored(choice: Method | Rule) -> dict[str, Any]:
    """A method or rule as JSON. Of the user's own, only the name can be stored."""
    if _registered().get(type(choice).__name__) is not type(choice):
        return {"class": choice.name, "own": True}
    values = {each.name: getattr(choice, each.name) for each in fields(cast(Any, choice))}
    plain = {key: v.item() if isinstance(v, np.generic) else v for key, v in values.items()}
    return {"class": type(choice).__name__} | plain


def restored(settings: Mapping[str, Any]) -> Any:
    if "own" in settings:
        raise ModelError(
            f"This result was made with your own {settings['class']}, which a file cannot hold. "
            "Run pes.fit or pes.study again with that object."
        )
    return _registered()[settings["class"]](**{k: v for k, v in settings.items() if k != "class"})


def different_model(reason: str) -> ModelError:
    return ModelError(
        f"This is not the model that made the result: {reason}. Pass that model, with the data "
        "it had then, or fit this one afresh."
    )


def stored_values(group: xr.DataTree | xr.Dataset, graph: ModelGraph) -> dict[str, Array]:
    """Every free variable's value in a group without leading axes."""
    names = [n for n in (*graph.free, *graph.deterministics) if storable(n) in group.data_vars]
    shown = {name: group[storable(name)].to_numpy() for name in names}
    values = graph.free_values(shown)
    if missing := [name for name in graph.free if name not in values]:
        raise different_model(f"the result has no `{missing[0]}`")
    return values | {name: shown[name] for name in graph.whole_names(graph.parts)}
