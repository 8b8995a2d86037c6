"""Running a job's rules on replicated data sets."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from ...core.checks.noise import NoiseEstimator
from ...core.checks.replicates import Experiment, Rerun
from ...core.linalg.matrices import Array
from ...core.parallel import Gathered
from ...core.path.driver import Path
from ...core.posterior.draws import Posterior
from ...model.priors.frame import rows_of
from ...model.priors.prior import Values
from ...model.scale.freeing import freeing_of
from ..shared.job import Job
from ..shared.runtime import progress, seed_for


def experiment(job: Job) -> Experiment:
    """A rerun of every rule, with a linear model's noise estimated as it was for the real data."""
    settings, noise = job.settings, NoiseEstimator.around(job.reading.marginal)
    rules = job.rules(everything=True)
    return Experiment(job.problem, settings.method, rules, settings.max_iter, noise)


def calibration_plan(job: Job, fixed_scale: float) -> Experiment:
    """The same with losses measured, and with each data set freeing its own elements."""
    reading = job.reading
    if not job.frees:
        return replace(experiment(job), fixed_scale=fixed_scale)
    plain = replace(reading, problems=reading.problems.plain, problem=reading.plain_problem)
    plan = experiment(replace(job, reading=plain if reading.problems.exempt else reading))
    freeing = replace(
        freeing_of(reading, job.settings.method), noise_is_unknown=plan.noise is not None
    )
    return replace(plan, fixed_scale=fixed_scale, freeing=freeing)


def truths_of(job: Job, path: Path, judge: Posterior | None, count: int) -> Values:
    """``count`` of the judge's draws or, where there is no judge, the estimate as often."""
    if judge is not None:
        return judge.spaced(count)
    values = job.reading.at([next(iter(path.stops.values()))])
    return {name: np.broadcast_to(v, (count, *v.shape[1:])) for name, v in values.items()}


def run_replicates(
    job: Job,
    plan: Experiment,
    truths: Values,
    seed: int,
    executor: Executor | None,
    outside: Array | None = None,
) -> Gathered[Rerun]:
    """One simulated data set for each row of ``truths``, or from the predictor ``outside``."""
    held, noise = job.reading.coordinates.held_vector, plan.noise
    rows = [(row, noise.density.ratio(held(row)) if noise else 1.0) for row in rows_of(truths)]
    predictor = job.reading.true_predictor if outside is None else lambda row: outside
    with progress("Rerunning the rules", len(plan.pieces(len(rows))), job.progressbar) as advance:
        return plan.run(rows, predictor, seed_for(seed, "replicates"), executor, advance)
