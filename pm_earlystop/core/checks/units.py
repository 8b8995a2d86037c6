"""Whether one scale suits coefficients whose predictors come in different units."""

import numpy as np
import scipy

from ..linalg.matrices import Array
from ..linalg.spectrum import ridge_gain
from ..modes.newton import ROUGH_MODE, Conditional, laplace
from ..problem.problem import Problem

_MIXED = 1.0  # The sd of the columns' log information, below which their units are much alike.
_DISFAVORED = 5.0  # Nats of evidence: freeing has already tuned the common scale to these data.
_SIGNALS = (0.1, 300.0)  # The standard errors that a typical effect may have,
_TOLERANCE = 0.2  # and how closely that is found, on the log scale.


def units_matter(problem: Problem, scaled: Array, common: Conditional) -> bool:
    """Whether a scale in standard errors is as likely as the ``common`` one, and judges otherwise.

    Otherwise means by more than the posterior sd of a fit's loss, so that a band would miss.
    """
    if not (problem.affine and problem.budget.refits):
        return False
    information = problem.start.information.diagonal
    seen = scaled & (information > 0)
    if not seen.any() or np.log(information[seen]).std() < _MIXED:
        return False
    errors, fits = np.where(seen, information, 1.0) ** -0.5, [common]

    def cost(log_signal: float) -> float:
        scales = np.where(scaled, np.exp(log_signal) * errors, 1.0)
        fits.append(laplace(problem, scales, fits[-1].mode, ROUGH_MODE))
        return -fits[-1].log_evidence

    scipy.optimize.minimize_scalar(cost, bounds=np.log(_SIGNALS), options={"xatol": _TOLERANCE})
    best = max(fits[1:], key=lambda each: each.log_evidence)
    gap = problem.likelihood.divergence(best.state.eta[None], common.state.eta[None])[0, 0]
    likely = best.log_evidence > common.log_evidence - _DISFAVORED * problem.dispersion
    return bool(likely and gap + abs(_df(best) - _df(common)) / 2 > np.sqrt(_df(best) / 2))


def _df(fit: Conditional) -> float:
    gain = ridge_gain(fit.precision.variance)
    return float(fit.state.fitted.size + fit.state.curvature.trace(lambda v: v * gain(v)))
