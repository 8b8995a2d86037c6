"""One model, read, with one set of settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.linalg.matrices import Array
from ...core.path.choices import as_method, as_rules, watched
from ...core.path.driver import Path, run
from ...core.path.rule import Rule
from ...core.problem.problem import Problem
from ...core.problem.state import Iterate, State
from ...model.graph.graph import ModelGraph, OpaqueGraph
from ...model.problem.data_checks import check_intercepts
from ...model.problem.reading import Reading
from ...model.problem.self_check import Mismatch
from ...model.reader import graph_of, prior_of, read
from ...results import tree
from ...results.labels import storable
from .labeller import Labeller
from .runtime import progress, seed_from, whole_number
from .settings import Choices, Options, Settings, restored, restored_options

_SAME_PATH = 1e-6  # Relative and absolute, in the log-likelihood: far above rounding.


@dataclass(frozen=True)
class Job:
    """A reading and settings: where every verb begins."""

    reading: Reading
    settings: Settings
    known: Mapping[str, Any] | None = None
    """Held values that were not estimated."""

    @classmethod
    def create(
        cls,
        model: Any,
        options: Options,
        method: Any = "flow",
        stop: Any = "chi2_adjusted",
        max_iter: int | None = None,
        known: Mapping[str, Any] | None = None,
    ) -> Self:
        if unknown := sorted(options.keys() - Options.__optional_keys__):
            raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
        method, rules = None if method is None else as_method(method), as_rules(stop)
        max_iter = None if max_iter is None else whole_number(max_iter, "max_iter", 0)
        seed = seed_from(options.get("random_seed"))
        given: Any = {key: options.get(key) for key in ("start", "shrink", "held", "potentials")}
        reading = read(model, method and method.geometry, seed=seed, known=known, **given)
        method = method or prior_of(reading).default_method(reading.variables)
        return cls(reading, Settings(method, rules, max_iter, seed, options), known)

    @classmethod
    def resume(cls, dt: xr.DataTree, model: Any, progressbar: bool = True) -> Self:
        """The job that made ``dt``, with its held values taken from it."""
        tree.require(dt, "estimate", "iteration_stats")
        if "roles" not in dt.children:
            raise ModelError("This result is from raking, with no model. Use pes.raking_model.")
        settings, graph = tree.settings_of(dt), graph_of(model)
        graph = OpaqueGraph.of(graph) if settings.get("general") else graph
        estimate, start = stored_values(dt["estimate"], graph), stored_values(dt["start"], graph)
        options = restored_options(settings, start, estimate, int(dt.attrs["seed"]))
        options["progressbar"] = progressbar
        max_iter = settings["max_iter"]
        if dt["stops"].attrs["ending"] == "interrupted":
            max_iter = int(dt["iteration_stats"]["iteration"][-1])
        stored = map(restored, (settings["method"], *settings["stop"]))
        method, *rules = dt.encoding.get("choices") or stored
        job = cls.create(graph, options, method, rules, max_iter, estimate)
        roles = dt["roles"]["role"].to_series().to_dict()
        now = {storable(name): role for name, (role, _, _) in job.reading.roles.table().items()}
        shrunk = [name for name in graph.free if roles.get(storable(graph.label(name))) == "shrunk"]
        if roles == now or not shrunk or job.problem.geometry.name != "normal":
            return job
        # The result is from a release that gave this model other roles.
        return cls.create(
            graph, options | Options(shrink=shrunk), method, rules, max_iter, estimate
        )

    @property
    def problem(self) -> Problem:
        return self.reading.problem

    @property
    def progressbar(self) -> bool:
        return self.settings.options.get("progressbar", True)

    @cached_property
    def label(self) -> Labeller:
        return Labeller(self.reading)

    def require_normal_prior(self, verb: str) -> None:
        if (prior := self.problem.geometry.name) != "normal":
            raise ModelError(f'{verb} takes the normal prior, not {prior}. Use method="flow".')

    def rules(self, everything: bool) -> dict[str, Rule]:
        return watched(self.settings.rules, self.problem, self.settings.method, everything)

    def confirmed(self, point: Iterate | State) -> Self:
        """This job if PyMC agrees with it at ``point``, and otherwise one on the general route."""
        check_intercepts(self.reading.roles)
        try:
            self.reading.check.at_estimate(point.fitted, point.position)
        except Mismatch:
            own, graph = self.settings, OpaqueGraph.of(self.reading.graph)
            options = own.options | Options(random_seed=own.seed)
            return self.create(graph, options, own.method, own.rules, own.max_iter, self.known)
        return self

    def fitted(self, everything: bool) -> tuple[Self, Path]:
        """A path whose estimate PyMC agrees with, and the job that ran it."""
        path = self.run(everything)
        job = self.confirmed(next(iter(path.stops.values())))
        return (self, path) if job is self else job.fitted(everything)

    def run(self, everything: bool) -> Path:
        """Run to the chosen stops or, with ``everything``, well past every rule's."""
        rules, settings = self.rules(everything), self.settings
        with progress("Iterating", None, self.progressbar) as advance:
            return run(
                self.problem,
                settings.method,
                rules,
                until=list(rules)[: len(settings.rules)],
                beyond="well past" if everything else "nothing",
                max_iter=settings.max_iter,
                observe=lambda state: advance(1),
            )

    def rerun(self, dt: xr.DataTree, everything: bool = False) -> Path:
        """Run again, at least as far, and refuse a model that does not retrace ``dt``."""
        path = self.run(everything or tree.settings_of(dt)["past_every_stop"])
        new, old = path.stats, dt["iteration_stats"]
        _, here, there = np.intersect1d(new["iteration"], old["iteration"], return_indices=True)
        if not np.allclose(new["loglik"][here], old["loglik"][there], _SAME_PATH, _SAME_PATH):
            raise different_model("its likelihood or priors give another path")
        return path

    def result(
        self, groups: Mapping[str, xr.Dataset], extra: Mapping[str, Any], **attrs: Any
    ) -> xr.DataTree:
        """``groups`` with what every result carries. ``extra`` are the verb's own settings."""
        settings, problem = self.settings, self.problem
        attrs = {"method": settings.method.name, "rows": problem.likelihood.rows, **attrs}
        stored = settings.stored(self.reading.variables) | dict(extra)
        attrs["prior"] = problem.geometry.name
        if self.reading.notes:
            attrs["notes"] = " ".join(self.reading.notes)
        dt = tree.build({**groups, **self.label.common()}, stored, settings.seed, **attrs)
        dt.encoding["choices"] = Choices((settings.method, *settings.rules))
        return dt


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
