"""One model, read, with one set of settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from ...core.errors import ModelError
from ...core.path.choices import as_method, as_rules, watched
from ...core.path.driver import Path, run
from ...core.path.methods.flow import GradientFlow
from ...core.path.rule import Rule, lacking_likelihood
from ...core.path.rules.adjusted import AdjustedChiSquared
from ...core.path.rules.validation import Holdout
from ...core.problem.problem import Problem
from ...core.problem.state import Iterate, State
from ...model.geometries.entropy import is_image_model
from ...model.graph.graph import OpaqueGraph
from ...model.problem.data_checks import check_intercepts
from ...model.problem.reading import Reading
from ...model.problem.self_check import Mismatch
from ...model.reader import graph_of, prior_of, read
from ...model.scale.freeing import freed, freeing_of
from ...results import tree
from ...results.labels import storable
from . import exemptions
from .labeller import Labeller
from .runtime import progress, seed_from, stage, whole_number
from .settings import (
    Choices,
    Options,
    Settings,
    different_model,
    restored,
    restored_options,
    stored_values,
)

_SAME_PATH = 1e-6  # Relative and absolute, in the log-likelihood: far above rounding.
_NEAR_PATH = 1e-3  # Of the whole gain: the error of interpolating near an iterate.
_NOT_FREED = (
    "The design is so large that no element was tested for freeing. Name any that must not be "
    "shrunk with the rest in focus."
)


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
        seed, options = seed_from(options.get("random_seed")), exemptions.checked(options)
        given: Any = {key: options.get(key) for key in ("start", "shrink", "held", "potentials")}
        with stage(
            "Reading the model, and estimating its held values", options.get("progressbar", True)
        ):
            reading = read(model, method and method.geometry, seed=seed, known=known, **given)
        method = method or prior_of(reading).default_method(reading.variables)
        reading = exemptions.with_exemptions(reading, options)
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
        options |= Options(progressbar=progressbar, free=dt)
        max_iter = settings["max_iter"]
        if dt["stops"].attrs["ending"] == "interrupted":
            max_iter = int(dt["iteration_stats"]["iteration"][-1])
        stored = map(restored, (settings["method"], *settings["stop"]))
        method, *rules = dt.encoding.get("choices") or stored
        job = cls.create(graph, options, method, rules, max_iter, estimate)
        if "exempt" in settings:
            return job
        roles = dt["roles"]["role"].to_series().to_dict()
        now = {storable(name): role for name, (role, _, _) in job.reading.roles.table().items()}
        shrunk = [name for name in graph.free if roles.get(storable(graph.label(name))) == "shrunk"]
        if roles == now or not shrunk or job.problem.geometry.name != "normal":
            return job
        # The result is from a release that gave this model other roles.
        return cls.create(
            graph, options | Options(shrink=shrunk), method, rules, max_iter, estimate
        )

    @cached_property
    def problem(self) -> Problem:
        problem = self.reading.problem
        if self.frees and any(isinstance(each, Holdout) for each in self.settings.rules):
            return replace(problem, splitter=freeing_of(self.reading, self.settings.method).split)
        return problem

    @property
    def wants_freeing(self) -> bool:
        free, problem = self.settings.options.get("free"), self.reading.problem
        if isinstance(free, xr.DataTree):
            free = tree.settings_of(free).get("free", False)
        rule = self.settings.rules[0]
        wanted = isinstance(rule, AdjustedChiSquared) if free is None else bool(free)
        testable = problem.geometry.name == "normal" and not lacking_likelihood(problem)
        return wanted and testable and not is_image_model(self.reading.variables)

    @property
    def frees(self) -> bool:
        """Whether a fit on any rows frees the elements that they contradict."""
        return self.wants_freeing and self.reading.problem.budget.statistics

    def freed(self, path: Path | None = None) -> Self:
        """The job with contradicted elements freed, if it is to. ``path`` is this one's."""
        own = self.settings
        if not self.frees or isinstance(own.options.get("free"), xr.DataTree):
            return self
        flows = own.method == GradientFlow() or own.method.replaces_flow(self.problem)
        default = flows and own.rules[0] == AdjustedChiSquared()
        reading = freed(
            self.reading, own.method, next(iter(path.stops.values())) if path and default else None
        )
        return self if reading is self.reading else replace(self, reading=reading)

    @property
    def progressbar(self) -> bool:
        return self.settings.options.get("progressbar", True)

    @cached_property
    def label(self) -> Labeller:
        return Labeller(self.reading)

    def without_entropy(self, verb: str, method: Any) -> Self:
        """This job or, where EM was only the default ``method``, that of the flow."""
        if self.problem.geometry.name != "entropy":
            return self
        if method is not None:
            raise ModelError(f'{verb} takes the normal prior, not entropy. Use method="flow".')
        own = self.settings
        return self.create(self.reading.graph, own.options, "flow", own.rules, own.max_iter)

    def rules(self, everything: bool) -> dict[str, Rule]:
        return watched(self.settings.rules, self.problem, self.settings.method, everything)

    def confirmed(self, point: Iterate | State) -> Self:
        """This job if PyMC agrees with it at ``point``, and otherwise one on the general route."""
        check_intercepts(self.reading.roles)
        try:
            self.reading.confirm(point)
        except Mismatch:
            own, graph = self.settings, OpaqueGraph.of(self.reading.graph)
            options = own.options | Options(random_seed=own.seed)
            return self.create(graph, options, own.method, own.rules, own.max_iter, self.known)
        return self

    def fitted(self, everything: bool) -> tuple[Self, Path]:
        """A path whose estimate PyMC agrees with, and the job that ran it."""
        job, path = self, self.run(everything)
        if path.ending != "interrupted" and (job := self.freed(path)) is not self:
            path = job.run(everything)
        stop = next(iter(path.stops.values()))
        if (confirmed := job.confirmed(stop)) is not job:
            return confirmed.fitted(everything)
        return job.at_stop(stop), path

    def at_stop(self, stop: Iterate) -> Self:
        """The job with any values that follow from the estimate."""
        reading = prior_of(self.reading).at_stop(self.reading, stop)
        return self if reading is self.reading else replace(self, reading=reading)

    def run(self, everything: bool) -> Path:
        """Run to the chosen stops or, with ``everything``, well past every rule's."""
        rules, settings = self.rules(everything), self.settings
        counts = [rule.least_iteration for rule in rules.values()]
        total = max(counts) + 1 if all(counts) and not everything else None
        with progress("Iterating", total, self.progressbar) as advance:
            return run(
                self.problem,
                settings.method,
                rules,
                until=list(rules)[: len(settings.rules)],
                beyond="well past" if everything else "nothing",
                max_iter=settings.max_iter,
                observe=lambda state: advance(1),
            )

    def rerun(self, dt: xr.DataTree, everything: bool = False) -> tuple[Self, Path]:
        """Run again, at least as far, and refuse a model that does not retrace ``dt``."""
        path = self.run(everything or tree.settings_of(dt)["past_every_stop"])
        if not _retraces(path.stats, dt["iteration_stats"], self.problem):
            raise different_model("its likelihood or priors give another path")
        return self.at_stop(next(iter(path.stops.values()))), path

    def result(
        self, groups: Mapping[str, xr.Dataset], extra: Mapping[str, Any], **attrs: Any
    ) -> xr.DataTree:
        """``groups`` with what every result carries. ``extra`` are the verb's own settings."""
        settings, problem = self.settings, self.problem
        attrs = {"method": settings.method.name, "rows": problem.likelihood.rows, **attrs}
        stored = settings.stored(self.reading.variables) | dict(extra)
        stored |= {"free": self.frees, "exempt": exemptions.stored_exemptions(self.reading)}
        stored["effects"] = {storable(n): storable(e) for n, e in self.reading.effects.items()}
        attrs["prior"] = problem.geometry.name
        untested = [_NOT_FREED] if self.wants_freeing and not self.frees else []
        if notes := [*self.reading.notes, *untested]:
            attrs["notes"] = " ".join(notes)
        dt = tree.build({**groups, **self.label.common()}, stored, settings.seed, **attrs)
        dt.encoding["choices"] = Choices((settings.method, *settings.rules))
        return dt


def _retraces(new: Mapping[str, Any], old: xr.DataTree, problem: Problem) -> bool:
    _, here, there = np.intersect1d(new["iteration"], old["iteration"], return_indices=True)
    stored = old["loglik"].to_numpy()[there]
    if np.allclose(new["loglik"][here], stored, _SAME_PATH, _SAME_PATH):
        return True
    if problem.budget.refits or not np.isclose(new["loglik"][0], stored[0], _SAME_PATH):
        return False
    # An estimated top eigenvalue sets the steps, so another release may have taken others.
    between = np.interp(old["time"].to_numpy()[there], new["time"], new["loglik"])
    return bool(np.abs(between - stored)[:-1].max(initial=0.0) < _NEAR_PATH * np.ptp(stored))
