"""Running a job's rules on replicated data sets."""

from concurrent.futures import Executor

from ...core.checks.noise import NoiseEstimator
from ...core.checks.replicates import Experiment, Rerun
from ...core.linalg.matrices import Array
from ...core.parallel import Gathered
from ...model.priors.frame import rows_of
from ...model.priors.prior import Values
from .job import Job
from .runtime import progress, seed_for


def experiment(job: Job, fixed_scale: float | None = None) -> Experiment:
    """A rerun of every rule, with a linear model's noise estimated as it was for the real data."""
    settings, noise = job.settings, NoiseEstimator.around(job.reading.marginal)
    rules = job.rules(everything=True)
    return Experiment(job.problem, settings.method, rules, settings.max_iter, noise, fixed_scale)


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
    with progress("Rerunning the rules", None, job.progressbar) as advance:
        return plan.run(rows, predictor, seed_for(seed, "replicates"), executor, advance)
