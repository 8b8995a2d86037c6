"""One model with one set of settings: what the public verbs share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.path.choices import as_method, as_rules, watched
from ...core.path.driver import Path, run
from ...core.path.method import Method
from ...model.graph.graph import ModelGraph
from ...model.priors.prior import Values
from ...model.problem.reading import Reading
from ...model.reader import graph_of, prior_of, read
from ...results import tree
from ...results.labels import Labels, storable, table, text
from . import choices
from .runtime import Seed, progress, seed_from, whole_number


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
    potentials: str | Mapping[str, str] | None
    random_seed: Seed
    progressbar: bool


@dataclass
class Job:
    reading: Reading
    options: Options
    seed: int
    method: Method
    chosen: list[Any] = field(default_factory=list)
    max_iter: int | None = None

    @classmethod
    def create(
        cls,
        model: Any,
        options: Options,
        method: Any = "flow",
        stop: Any = "chi2_adjusted",
        max_iter: int | None = None,
        estimated: Mapping[str, Any] | None = None,
    ) -> "Job":
        if unknown := sorted(options.keys() - Options.__optional_keys__):
            raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
        method, chosen = (
            method if method is None else as_method(method),
            as_rules(stop),
        )
        max_iter = None if max_iter is None else whole_number(max_iter, "max_iter", 0)
        seed = seed_from(options.get("random_seed"))
        reading = read(
            model,
            None if method is None else method.geometry,
            start=options.get("start"),
            shrink=options.get("shrink"),
            held=options.get("held"),
            potentials=options.get("potentials"),
            seed=seed,
            known=estimated,
        )
        if method is None:
            method = prior_of(reading).default_method(reading.variables)
        return cls(reading, options, seed, method, chosen, max_iter)

    @classmethod
    def resume(cls, dt: xr.DataTree, model: Any, progressbar: bool = True) -> "Job":
        """The job that made ``dt``, with its held values taken from it."""
        tree.require(dt, "estimate", "iteration_stats")
        if "roles" not in dt.children:
            raise ModelError(
                "This result is from raking, which has no model. Use "
                "pes.study(pes.raking_model(...))."
            )
        settings, graph = tree.settings_of(dt), graph_of(model)
        estimate = stored_values(dt["estimate"], graph)
        start = stored_values(dt["start"], graph)
        options = cls.options_from(settings, start, estimate, int(dt.attrs["seed"]))
        options["progressbar"] = progressbar
        max_iter = settings["max_iter"]
        if dt["stops"].attrs["ending"] == "interrupted":
            max_iter = int(dt["iteration_stats"]["iteration"][-1])
        method, rules = (
            choices.restored(settings["method"]),
            map(choices.restored, settings["stop"]),
        )
        return cls.create(graph, options, method, list(rules), max_iter, estimate)

    @property
    def progressbar(self) -> bool:
        return self.options.get("progressbar", True)

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.reading.graph.dims, self.reading.graph.coords)

    def require_normal_prior(self, verb: str) -> None:
        if self.reading.problem.geometry.name == "entropy":
            raise ModelError(
                f'{verb} works with the normal prior only. Use method="flow", or '
                'map_path(prior="entropy").'
            )

    def rules(self, everything: bool) -> dict[str, Any]:
        return watched(self.chosen, self.reading.problem, self.method, everything)

    def run(self, everything: bool) -> Path:
        """Run to the chosen stops or, with ``everything``, well past every rule's."""
        rules = self.rules(everything)
        with progress("Iterating", None, self.progressbar) as advance:
            return run(
                self.reading.problem,
                self.method,
                rules,
                until=list(rules)[: len(self.chosen)],
                beyond="well past" if everything else "nothing",
                max_iter=self.max_iter,
                observe=lambda state: advance(1),
            )

    def rerun(self, dt: xr.DataTree, everything: bool) -> Path:
        """Run again, and refuse a model that does not retrace the path in ``dt``."""
        path, stats = self.run(everything), dt["iteration_stats"]
        _, here, there = np.intersect1d(
            path.stats["iteration"], stats["iteration"], return_indices=True
        )
        if not np.allclose(
            path.stats["loglik"][here], stats["loglik"].to_numpy()[there], 1e-6, 1e-6
        ):
            raise different_model("its likelihood or priors give another path")
        return path

    def point(self, fitted: Array, position: Array) -> xr.Dataset:
        return self.labels.dataset(self.reading.shown(self.reading.values(fitted, position)))

    def points(
        self, fitted: Array, positions: Array, names: Any = None, **leading: Any
    ) -> xr.Dataset:
        values = self.reading.shown.many(self.reading.many(fitted, positions), names)
        return self.labels.dataset(values, **leading)

    def settings(self) -> dict[str, Any]:
        """What a result stores, as JSON, to make this job again."""
        variables, shrink, potentials = (
            self.reading.variables,
            self.options.get("shrink"),
            self.options.get("potentials"),
        )
        return {
            "method": choices.stored(self.method),
            "stop": [choices.stored(rule) for rule in self.chosen],
            "max_iter": self.max_iter,
            "start": list(variables.start),
            "shrink": shrink if shrink is None or isinstance(shrink, str) else list(shrink),
            "held": list(variables.fixed),
            "potentials": dict(potentials) if isinstance(potentials, Mapping) else potentials,
        }

    @staticmethod
    def options_from(
        settings: Mapping[str, Any], start: Values, held: Values, seed: int
    ) -> Options:
        return Options(
            start={name: start[name] for name in settings["start"]},
            shrink=settings["shrink"],
            held={name: held[name] for name in settings["held"]},
            potentials=settings["potentials"],
            random_seed=seed,
        )

    def result(
        self, groups: Mapping[str, xr.Dataset], extra: Mapping[str, Any], **attrs: Any
    ) -> xr.DataTree:
        """``groups`` with what every result carries. ``extra`` are the verb's own settings."""
        reading, variables = self.reading, self.reading.variables
        roles, start = reading.roles.table(), reading.problem.start
        role, treatment, size = zip(*roles.values(), strict=True)
        observed = {o.name: o.data for o in variables.observed}
        common = {
            "roles": table(
                {"role": text(role), "treatment": text(treatment), "size": size},
                variable=text([storable(name) for name in roles]),
            ).assign_attrs(likelihood=", ".join(o.description for o in variables.outcomes)),
            "start": self.labels.dataset(
                reading.shown(reading.values(start.fitted, start.position) | variables.start)
            ),
            "observed_data": self.labels.dataset({n: np.array(y) for n, y in observed.items()}),
        }
        attrs = {
            "method": self.method.name,
            "rows": reading.problem.likelihood.rows,
        } | attrs
        attrs["prior"] = reading.problem.geometry.name
        return tree.build({**groups, **common}, self.settings() | dict(extra), self.seed, **attrs)


def different_model(reason: str) -> ModelError:
    return ModelError(
        f"This is not the model that made the result: {reason}. Pass that model, with the data "
        "it had then, or fit this one afresh."
    )


def stored_values(group: xr.DataTree | xr.Dataset, graph: ModelGraph) -> dict[str, Array]:
    """Every free variable's value in a group without leading axes."""
    names = [
        name for name in (*graph.free, *graph.deterministics) if storable(name) in group.data_vars
    ]
    values = graph.free_values({name: group[storable(name)].to_numpy() for name in names})
    if missing := [name for name in graph.free if name not in values]:
        raise different_model(f"the result has no `{missing[0]}`")
    return values
