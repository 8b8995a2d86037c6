"""Setting up and running replicated data sets for a job."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from ...core.checks.replicates import Experiment, NoiseEstimator, Reruns, reestimable
from ...core.errors import ModelError
from ...core.families import Binomial, Gamma, NegativeBinomial, Normal, Poisson
from ...core.linalg.matrices import Array
from ...core.modes.marginal import GaussianMarginal
from ...core.parallel import gather
from ...core.path.driver import Path
from ...core.problem.likelihood import Likelihood
from ...model.outcomes.family import FamilyOutcome
from ...model.priors.frame import rows_of
from .job import Job
from .runtime import progress, stream

MOST_REPLICATES = 100_000


def experiment(job: Job, fixed_scale: float | None = None) -> Experiment:
    """Every rule, with the noise of a linear model estimated afresh as it was for the real data."""
    reading, noise = job.reading, None
    if (
        reading.held.size
        and reestimable(reading.problem)
        and isinstance(reading.marginal, GaussianMarginal)
    ):
        noise = NoiseEstimator.around(reading.marginal)
    return Experiment(
        reading.problem, job.method, job.rules(True), job.max_iter, noise, fixed_scale
    )


def default_replicates(plan: Experiment, path: Path) -> int:
    """As many as a fixed amount of arithmetic allows, judged by the real data's path."""
    problem, steps = plan.problem, len(path.stats["iteration"])
    rows, size = problem.likelihood.size, problem.predictor.n_shrunk
    if plan.batches:
        return int(np.clip(2e11 // (steps * rows * min(rows, size)), 40, 200))
    if plan.method.geometry == "entropy":
        work = steps * (2e6 + 1500 * (rows + size))
    else:
        work = steps * (
            4e6 * (1 if problem.affine else 4)
            + rows * (2000 + 3 * min(size, 2500) * min(rows, size, 500))
        )
    return 0 if work > 3e11 else int(np.clip(1.2e10 // work, 20, 200))


def outside_truth(job: Job, means: Mapping[str, Any]) -> tuple[Array, float]:
    """The predictor of a truth given as means, and the least loss that the model can reach."""
    reading, parts = job.reading, []
    problem, blocks = reading.problem, []
    for outcome, block in zip(
        reading.variables.of_kind(FamilyOutcome), problem.likelihood.blocks, strict=True
    ):
        linear = type(block.family) in (Normal, Binomial, Poisson, NegativeBinomial, Gamma)
        if (
            outcome.name not in means
            or not linear
            or np.shape(means[outcome.name]) != outcome.data.shape
        ):
            raise ModelError(
                f"truth must give a mean of shape {outcome.data.shape} for `{outcome.name}`, "
                "which must be a Normal, "
                "logistic or log-linear outcome. Otherwise give the truth as values of the free "
                "variables."
            )
        mean = np.ravel(means[outcome.name]).astype(float)
        parts.append(
            {
                "identity": mean,
                "log": np.log(mean),
                "logit": special.logit(mean / getattr(block.family, "trials", 1)),
            }[outcome.link]
        )
        blocks.append(replace(block, y=mean))
    eta = np.concatenate(parts)
    if not np.isfinite(eta).all():
        raise ModelError("truth holds a mean that is outside the range of its distribution.")
    nearest = problem.with_outcomes(Likelihood(blocks)).maximum
    assert nearest is not None
    return eta, float(problem.likelihood.divergence(eta[None], nearest.eta[None])[0, 0])


@dataclass
class Replicates:
    """``outcome`` has one entry a replicate, NaN where that failed or was never run."""

    outcome: Reruns
    curves: list[dict[str, Array]]
    errors: list[str]
    finished: Array
    interrupted: bool


def run_replicates(
    job: Job,
    plan: Experiment,
    truths: Mapping[str, Array],
    seed: int,
    executor: Executor | None,
    outside: Array | None = None,
) -> Replicates:
    """One simulated data set for each row of ``truths``, or from the predictor ``outside``."""
    reading, rows = job.reading, list(rows_of(truths))
    noises = np.ones(len(rows))
    if plan.noise is not None:
        noises = np.array(
            [plan.noise.density.ratio(reading.coordinates.held_vector(row)) for row in rows]
        )
    pieces = plan.pieces(len(rows))
    seeds = stream(seed, "replicates").spawn(len(rows))
    tasks = [(rows[piece], noises[piece], seeds[piece]) for piece in pieces]
    predictor, noise = (
        reading.coordinates.tapes.eta,
        {n: reading.frame.known[n] for n in reading.roles.noise},
    )

    def simulate(task: tuple[list[Any], Array, list[Any]]) -> Reruns:
        etas = [predictor({**row, **noise}) if outside is None else outside for row in task[0]]
        return plan(np.stack(etas), *task[1:])

    with progress("Rerunning the rules", len(tasks), job.progressbar) as advance:
        harvest = gather(simulate, tasks, executor, advance)
    found = Replicates({}, [], [""] * len(rows), np.zeros(len(rows), bool), harvest.interrupted)
    for index, piece in enumerate(pieces):
        if index in harvest.failures:
            found.errors[piece] = [harvest.failures[index]] * len(rows[piece])
        for name, quantities in harvest.results.get(index, {}).items():
            found.finished[piece] = True
            if name == "curve":
                found.curves += [{**quantities, "loss": loss} for loss in quantities["loss"]]
                continue
            for key, value in quantities.items():
                found.outcome.setdefault(name, {}).setdefault(key, np.full(len(rows), np.nan))[
                    piece
                ] = value
    return found


def trouble(found: Replicates) -> str | None:
    failed = [error for error in found.errors if error]
    parts = []
    if found.interrupted:
        parts.append(
            f"Interrupted with {found.finished.sum()} of {found.finished.size} replicates finished."
        )
    if failed:
        parts.append(
            f"{len(failed)} of {found.finished.size} replicates failed, the first with {failed[0]}"
        )
    return " ".join(parts) or None
