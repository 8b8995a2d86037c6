"""Rerunning the stopping rules on simulated data sets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import special

from ..errors import ModelError
from ..families.continuous import Gamma, Normal
from ..families.counts import Binomial, NegativeBinomial, Poisson
from ..levels import BAND_LEVELS
from ..linalg.matrices import Array, batches
from ..parallel import Gathered, gather
from ..path.driver import Path, run
from ..path.freeing import Freeing
from ..path.method import Method
from ..path.methods.em import ExpectationMaximization
from ..path.rule import Rule
from ..problem.linear_gaussian import LinearGaussian
from ..problem.policies import FACTORIZATION_LIMIT
from ..problem.problem import Problem, Progress
from ..problem.state import State
from .comparison import matched_scale
from .noise import NoiseEstimator

MOST_REPLICATES = 100_000  # Hundreds of times what a quantile needs.
_BATCH_ENTRIES, _LARGEST_BATCH = 2_000_000, 250  # Outcomes in the driver at once: 16 MB an array.
_BATCHED_WORK, _BATCHED_COUNTS = 2e11, (40, 200)  # About a second's arithmetic in matrix products,
_SINGLE_WORK, _SINGLE_COUNTS = 1.2e10, (20, 200)  # and in fits one by one. Forty give p to 0.08.
_TOO_DEAR = 3e11  # Above this work a replicate, the least count would take minutes.
_STEP_WORK, _ROW_WORK = 4e6, 2000  # An iterate's fixed cost, and a row's, in multiplications' time.
_CURVED_STEP, _GRAM_WORK, _GRAM_SIDE = 4, 3, 500  # Measured factors for a graph and a Gram matrix.
_EM_STEP_WORK, _EM_ROW_WORK = 2e6, 1500  # The same for a step that needs no curvature.
_CURVE_POINTS = 300  # Of a loss curve: more than a plot can show.
MEAN_LINKS: Mapping[type, Callable[[Any], Array]] = {
    Normal: lambda block: block.y,
    Binomial: lambda block: special.logit(block.y / block.family.trials),
    **dict.fromkeys((Poisson, NegativeBinomial, Gamma), lambda block: np.log(block.y)),
}
"""For the families whose log-density is linear in the outcome, the predictor whose mean is that."""
QUANTILES = np.round([BAND_LEVELS[0], 0.5, BAND_LEVELS[1]], 3)


class Rerun(NamedTuple):
    """What became of one simulated data set."""

    fits: dict[str, dict[str, float]]
    """The quantities of each rule's stop, and of any other estimator."""
    iterations: Array
    losses: Array
    """At those iterations, if losses were measured."""


@dataclass(frozen=True)
class Experiment:
    """What is done to each simulated data set."""

    problem: Problem
    method: Method
    rules: Mapping[str, Rule]
    max_iter: int | None = None
    noise: NoiseEstimator | None = None
    fixed_scale: float | None = None
    """If given, losses are measured too, and the MAP is found at this scale and by evidence."""
    freeing: Freeing | None = None
    """If given, each data set decides its own exemptions, and ``problem`` has none."""

    @property
    def batches(self) -> bool:
        """Whether many replicates can go through the driver as one state."""
        willing = self.method.batches and all(rule.batches for rule in self.rules.values())
        return willing and isinstance(self.problem, LinearGaussian)

    def default_count(self, steps: int) -> int:
        """As many replicates, of paths so long, as a fixed amount of arithmetic allows."""
        rows, size = self.problem.likelihood.size, self.problem.predictor.n_shrunk
        if self.batches:
            return int(np.clip(_BATCHED_WORK // (steps * rows * min(rows, size)), *_BATCHED_COUNTS))
        gram = _GRAM_WORK * min(size, FACTORIZATION_LIMIT) * min(rows, size, _GRAM_SIDE)
        work = _STEP_WORK * (1 if self.problem.affine else _CURVED_STEP) + rows * (_ROW_WORK + gram)
        if isinstance(self.method, ExpectationMaximization):
            work = _EM_STEP_WORK + _EM_ROW_WORK * (rows + size)
        if steps * work > _TOO_DEAR:
            return 0
        return int(np.clip(_SINGLE_WORK // (steps * work), *_SINGLE_COUNTS))

    def pieces(self, count: int) -> list[slice]:
        """Which of so many replicates run together. That never depends on where they run."""
        stride = int(np.clip(_BATCH_ENTRIES // self.problem.likelihood.size, 1, _LARGEST_BATCH))
        return batches(count, stride if self.batches else 1)

    def run[T](
        self,
        truths: Sequence[tuple[T, float]],
        predictor: Callable[[T], Array],
        seed: np.random.SeedSequence,
        executor: Executor | None,
        advance: Progress,
    ) -> Gathered[Rerun]:
        """One data set from each truth's ``predictor``, with its multiple of the held noise."""
        pieces, seeds = self.pieces(len(truths)), seed.spawn(len(truths))

        def work(task: tuple[Sequence[tuple[T, float]], Any]) -> list[Rerun]:
            values, noises = zip(*task[0], strict=True)
            return self._simulate(np.stack([*map(predictor, values)]), np.array(noises), task[1])

        done = gather(work, [(truths[piece], seeds[piece]) for piece in pieces], executor, advance)
        each = Gathered[Rerun](len(truths), interrupted=done.interrupted)
        for index, piece in enumerate(pieces):
            each.results.update(enumerate(done.results.get(index, ()), piece.start))
            if index in done.failures:
                each.failures.update(dict.fromkeys(range(len(truths))[piece], done.failures[index]))
        return each

    def _simulate(self, truths: Array, noises: Array, seeds: Any) -> list[Rerun]:
        likelihood, units = self.problem.likelihood, np.ones(len(truths))
        pairs = zip(truths, map(np.random.default_rng, seeds), strict=True)
        sets = [likelihood.simulate(truth, rng).blocks for truth, rng in pairs]
        outcomes = [np.stack([block.y for block in same]) for same in zip(*sets, strict=True)]
        if self.noise is not None:
            # Dividing a data set by its estimated noise is the same as holding that noise.
            response = truths + noises[:, None] * (np.hstack(outcomes) - truths)
            units = self.noise(self._with([part for _, part in likelihood.split(response)]))
            origin = self.problem.start.eta[: likelihood.data_size]
            truths, response = (origin + (x - origin) / units[:, None] for x in (truths, response))
            outcomes = [part for _, part in likelihood.split(response)]
        reruns: dict[int, Rerun] = {}
        for i in range(len(truths) if self.freeing or not self.batches else 0):
            base = self._with([y[i] for y in outcomes])
            problem = self.freeing.afresh(base).problem(base) if self.freeing else base
            if problem is not base or not self.batches:
                (reruns[i],) = self._scored(base, problem, truths[i], units[[i]], noises[[i]])
        if rest := [i for i in range(len(truths)) if i not in reruns]:
            together = self._with([y[rest] for y in outcomes])
            scored = self._scored(together, together, truths[rest], units[rest], noises[rest])
            reruns.update(zip(rest, scored, strict=True))
        return [reruns[i] for i in range(len(truths))]

    def _scored(
        self, base: Problem, problem: Problem, truths: Array, units: Array, noises: Array
    ) -> list[Rerun]:
        fits, curve = self._rerun(base, problem, truths, units)
        factors = {"prior_scale": units, "loss": (units / noises) ** 2}
        for fit in fits.values():
            fit |= {key: (fit[key] * factors.get(key, np.ones(units.size))).tolist() for key in fit}
        iterations = np.array(list(curve))
        losses = np.reshape(list(curve.values()), (-1, units.size)) * factors["loss"]

        def own(i: int) -> dict[str, Any]:
            return {name: {key: each[i] for key, each in fit.items()} for name, fit in fits.items()}

        return [Rerun(own(i), iterations, row) for i, row in enumerate(losses.T)]

    def _with(self, outcomes: list[Array]) -> Problem:
        pairs = zip(self.problem.likelihood.blocks, outcomes, strict=True)
        blocks = (replace(block, y=y) for block, y in pairs)
        return self.problem.with_outcomes(self.problem.likelihood.with_blocks(blocks))

    def _rerun(
        self, base: Problem, problem: Problem, truths: Array, units: Array
    ) -> tuple[dict[str, Any], dict[int, Any]]:
        """The rules run on ``problem``, and the other estimators on its ``base``, unfreed."""
        measured, loss, curve = self.fixed_scale is not None, problem.loss_from(truths), {}
        observe = (lambda s: curve.update({s.iteration: loss(s)})) if measured else None
        path = run(
            problem,
            self.method,
            self.rules,
            until=list(self.rules)[:1],
            beyond="well past" if measured else "other stops",
            max_iter=self.max_iter,
            record=False,
            observe=observe,
        )
        fits: dict[str, Any] = {}
        for name, stop in path.stops.items():
            state = problem.restore(stop)
            fits[name] = {"iteration": stop.iteration, "reached": path.reached[name]}
            fits[name]["prior_scale"] = matched_scale(problem, state)
            fits[name]["loss"] = loss(state) if measured else np.nan
        if self.fixed_scale is not None:
            problem, loss = base, loss if base is problem else base.loss_from(truths)
            fixed = (self.fixed_scale / units).reshape(truths.shape[:-1])
            unit = problem.geometry.unit_scale(problem)
            for name, scale in (("fixed_prior", fixed), ("evidence", problem.evidence_scale())):
                if scale is not None:
                    fits[name] = {"reached": 1, "prior_scale": scale}
                    fits[name]["loss"] = loss(problem.mode(scale * unit))
            best = problem.maximum if problem.budget.refits else None
            fits["mle"] = {"loss": loss(best) if best and best.ending == "converged" else np.nan}
        return fits, curve


def column(reruns: Gathered[Rerun], names: Iterable[str], key: str) -> Array:
    """A quantity by estimator and replicate, NaN where it is missing."""
    fits = [reruns.results[i].fits if i in reruns.results else {} for i in range(reruns.count)]
    return np.array([[each.get(name, {}).get(key, np.nan) for each in fits] for name in names])


def stop_p_values(reruns: Gathered[Rerun], path: Path) -> dict[str, Array]:
    """For each rule, the share of replicates that stop no earlier, and quantiles of their stops."""
    done, count = sorted(reruns.results), len(reruns.results) or np.nan
    reached = column(reruns, path.stops, "reached")[:, done] > 0
    own = np.array([s.iteration if path.reached[n] else np.inf for n, s in path.stops.items()])
    stats = {}
    for key in ("prior_scale", "iteration"):
        values = np.where(reached, column(reruns, path.stops, key)[:, done], np.inf)
        values = values if done else np.full((own.size, 1), np.nan)
        stats[f"replicated_{key}"] = np.quantile(values, QUANTILES, axis=1, method="nearest").T
    later = np.sum(values >= own[:, None], axis=1)
    share = (later + 1) / (count + 2)
    return {"p_value": later / count, "p_value_mcse": np.sqrt(share * (1 - share) / count)} | stats


def true_error(reruns: Gathered[Rerun]) -> tuple[Array, Array]:
    """Iterations, as far as half of the replicates' paths go, and each replicate's loss there."""
    curves = [reruns.results[i] for i in sorted(reruns.results)]
    grid = sorted(curves, key=lambda curve: curve.iterations[-1])[len(curves) // 2].iterations
    if grid.size > _CURVE_POINTS:
        grid = grid[np.unique(np.geomspace(1, grid.size, _CURVE_POINTS).round().astype(int) - 1)]
    return grid, np.stack([np.interp(grid, curve.iterations, curve.losses) for curve in curves])


def approximation(problem: Problem, means: Sequence[Array]) -> tuple[Array, float]:
    """The predictor of a truth given as means, and the least loss that the model can reach."""
    blocks = [replace(b, y=mean) for b, mean in zip(problem.likelihood.blocks, means, strict=True)]
    eta = np.concatenate([MEAN_LINKS[type(b.family)](b) for b in blocks])
    if not np.isfinite(eta).all():
        raise ModelError("truth holds a mean that is outside the range of its distribution.")
    nearest = cast(State, problem.with_outcomes(problem.likelihood.with_blocks(blocks)).maximum)
    return eta, float(problem.likelihood.divergence(eta[None], nearest.eta[None])[0, 0])
