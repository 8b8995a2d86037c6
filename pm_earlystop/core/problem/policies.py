"""What the size of a problem decides: how its curvature is found, and what work it can afford."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from scipy import sparse

from ..linalg.markov import Whitened
from ..linalg.matrices import Matrix, is_operator
from .curvature import Curvature, Eigen, Lanczos
from .information import has_short_rows
from .precision import Cholesky, Eliminated, Markov, Precision, Spectral
from .resolvent import Resolvent

FACTORIZATION_LIMIT = 2500  # An eigendecomposition of this side takes about two seconds.
_SHORT_ROWS_LIMIT = 1000  # Beyond this, Lanczos on a sparse information is several times quicker.
_CHOLESKY_LIMIT = 3000  # A Cholesky factor of this side takes a fraction of one,
_CHOLESKY_ALWAYS = 300  # and one of this side a millisecond.
_CHOLESKY_WIDTH = 1.5  # With more coordinates a row than this, working in the rows is cheaper.
_SPARSE_FROM = 400  # Below this many coordinates, sparse elimination is all overhead.
_DEAR_DESIGN = 20_000_000  # Non-zeros from which one Lanczos run costs more than a fit by SGD.


def _cheapest_precision(curvature: Curvature, variance: float) -> Precision:
    info = curvature.information
    gram = info.sparse_gram if info.size > _SPARSE_FROM else None
    if gram is not None and info.jacobian.information is None:
        eliminated = Eliminated(curvature, variance)
        if eliminated.factor.is_affordable:
            return eliminated
    dense = info.size <= max(_CHOLESKY_ALWAYS, min(_CHOLESKY_WIDTH * info.rows, _CHOLESKY_LIMIT))
    return (Cholesky if dense else Spectral)(curvature, variance)


@dataclass(frozen=True)
class CurvaturePolicy:
    """How the information is decomposed, and how a posterior precision is factorised."""

    decompose: type[Curvature]
    factorize: Callable[[Curvature, float], Precision]


EXACT = CurvaturePolicy(Eigen, _cheapest_precision)
SPARSE = CurvaturePolicy(Lanczos, _cheapest_precision)
MARKOV = CurvaturePolicy(Resolvent, Markov)
MATRIX_FREE = CurvaturePolicy(Lanczos, Spectral)


def curvature_policy(design: Matrix) -> CurvaturePolicy:
    if is_operator(design):
        return MARKOV if isinstance(design, Whitened) else MATRIX_FREE
    limit = _SHORT_ROWS_LIMIT if has_short_rows(design) else FACTORIZATION_LIMIT
    return EXACT if min(design.shape) <= limit else SPARSE


@dataclass(frozen=True)
class Budget:
    """The work that a problem can afford beyond what was asked of it."""

    refits: bool
    """Further fits: to the maximum, to every rule's stop, at other hyperparameters."""
    compared_iterates: int
    further_scales: int
    """Modes beyond the last iterate's, which show where the path was heading."""
    draws: int
    statistics: bool = True
    """The curvature at iterates and modes, for the sake of a report."""


AMPLE = Budget(refits=True, compared_iterates=120, further_scales=20, draws=1000)
LIMITED = Budget(refits=False, compared_iterates=14, further_scales=0, draws=200)
"""Without a factorisation, each mode or draw costs about as much as a whole fit."""


def budget_for(design: Matrix) -> Budget:
    budget = AMPLE if curvature_policy(design) is EXACT else LIMITED
    return replace(budget, statistics=not sparse.issparse(design) or design.nnz <= _DEAR_DESIGN)
