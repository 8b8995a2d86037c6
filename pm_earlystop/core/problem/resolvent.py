"""The spectrum of a design under a sparse prior precision, by rational Krylov spaces."""

from functools import cached_property

import numpy as np

from ..linalg.lanczos import Ritz, rational_lanczos
from ..linalg.matrices import Array, random_signs
from ..linalg.spectrum import Components
from .curvature import Lanczos
from .precision import Markov

_POLE_GAP = 100.0  # Between the times of neighbouring poles. Each then serves a decade either way.
_LAST_POLE = 10.0  # A held scale puts the stop near time 1.
_TURNS = 7  # Solves at each pole: they give a smooth filter three or four digits.
_POLYNOMIAL = 300.0  # Up to this time, times the top eigenvalue, products converge sooner.
_POWER_STEPS = 8  # They find the top eigenvalue's decade.


class Resolvent(Lanczos):
    """A random walk's eigenvalues span ten decades, far more than products alone can resolve."""

    @cached_property
    def _top(self) -> float:
        (probe,) = super()._run(
            random_signs(self.seed, 1, self.information.size), _POWER_STEPS, 1.0
        )
        return float(probe.values.max()) or 1.0

    @cached_property
    def _poles(self) -> list[Markov]:
        """Times at which the precision is factorised, from near 1 / top to past the stop."""
        decades = np.log(max(self._top * _LAST_POLE, _POLE_GAP**2)) / np.log(_POLE_GAP)
        times = _POLE_GAP ** np.arange(0.5, np.ceil(decades)) / self._top
        # A copy, or it would hold itself.
        return [Markov(Lanczos(self.information), time) for time in times]

    def _run(self, vectors: Array, steps: int, horizon: float) -> list[Ritz]:
        solves = [each.solve for each in self._poles[::-1]] * _TURNS
        return [rational_lanczos(self.information, solves, vector) for vector in vectors]

    def components(self, vector: Array, horizon: float = np.inf) -> Components:
        """Only the poles about the present time matter: faster directions are fitted already."""
        if horizon * self._top < _POLYNOMIAL:
            return super()._run(vector[None], int(_POLYNOMIAL), horizon)[0].positive()
        near = [p for p in self._poles if _POLE_GAP**-2 < p.variance / horizon <= 1]
        solves = [each.solve for each in near or self._poles] * _TURNS
        return rational_lanczos(self.information, solves, vector).positive()
