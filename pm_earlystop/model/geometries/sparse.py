"""The sparse centred prior, which horseshoe, R2D2 and Laplace priors take by default."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...core.families.continuous import Normal
from ...core.geometry.sparse.geometry import SparseGeometry, prior_of
from ...core.memory import require_memory
from ...core.path.method import Method
from ...core.path.methods.sparse_flow import SparseFlow
from ...core.problem.state import Iterate
from ..graph.distributions import hyperbolic_prior
from ..outcomes.family import FamilyOutcome
from ..problem.reading import Reading
from ..rebuild.builder import Builder
from ..roles.sparse import around, may_be_sparse, sparse_blocks
from ..roles.variables import Variables
from ..scale.focus import under_written_priors
from ..scale.local import with_consistent_scales
from .normal import NormalPrior
from .prior import CenteredPrior
from .whitened import Started, read_whitened, started_roles

_COPIES = 4  # Of the other terms' columns, which are dense.


class SparsePrior(CenteredPrior):
    """The hyperbolic entropy on the sparse blocks. The other terms keep their priors as written."""

    def read_by_default(
        self, variables: Variables, shrink: Any, seed: int, known: Any
    ) -> Reading | None:
        """Where roles had to be found in vain, they serve for the normal prior."""
        if not may_be_sparse(variables):
            return None
        started = started_roles(variables, shrink)
        if blocks := sparse_blocks(started.roles):
            return self._read(started, blocks, seed, known)
        return read_whitened(started, NormalPrior.geometry, seed, known)

    def default_method(self, variables: Variables) -> Method:
        return SparseFlow()

    def read(self, variables: Variables, shrink: Any, seed: int, known: Any) -> Reading:
        """With no sparse prior, the blocks are what would take the common scale."""
        roles = (started := started_roles(variables, shrink)).roles
        return self._read(
            started, sparse_blocks(roles) or roles.scaled or roles.shrunk, seed, known
        )

    def _read(self, started: Started, blocks: list[str], seed: int, known: Any) -> Reading:
        roles = around(started.roles, blocks)
        variables, priors = roles.variables, roles.variables.priors
        size = sum(priors[name].size for name in roles.beside)
        rows = size + sum(int(np.prod(each.layout)) for each in variables.outcomes)
        what = f"{size:,} other coefficients beside a sparse block, on {rows - size:,} rows"
        require_memory(_COPIES * rows * size, what, 'Use method="flow".')
        gaussian = [o for o in variables.of_kind(FamilyOutcome) if o.form.build is Normal]
        unknown = variables.graph.reaching(variables.shapes).intersection(roles.estimated)
        geometry = SparseGeometry(bool(unknown) and len(gaussian) == len(variables.outcomes))
        reading = read_whitened(started._replace(roles=roles), geometry, seed, known)
        inexact = (n for n in roles.beside if n in roles.scaled and not reading.is_standard(n))
        return under_written_priors(reading, {n: np.arange(priors[n].size) for n in inexact})

    def at_stop(self, reading: Reading, stop: Iterate) -> Reading:
        return with_consistent_scales(reading, stop)

    def declare(self, builder: Builder, name: str, scale: float) -> None:
        reading = builder.reading
        size = reading.variables.priors[name].size
        if scale == 0 or name in reading.roles.beside:
            white = pt.zeros(size)
        elif np.isinf(scale):
            white = builder.vector(f"{name}_whitened", pm.Flat, size)
        else:
            knee = prior_of(reading.problem).knee
            white = builder.vector(
                f"{name}_whitened", hyperbolic_prior, size, knee=knee, scale=scale
            )
        builder.place_white(name, white)
