"""A problem's rows in the form that the compiled loops read."""

from typing import Any

import numpy as np
from scipy import sparse

from ..errors import ModelError
from ..families.continuous import Gamma, Normal
from ..families.counts import Binomial, NegativeBinomial, Poisson
from ..families.hinge import Hinge
from ..families.vector import Multinomial
from ..linalg.matrices import Array, Matrix
from ..problem.likelihood import Block, Likelihood

NORMAL, BINOMIAL, POISSON, NEGATIVE_BINOMIAL, GAMMA, MULTINOMIAL, HINGE, SQUARED_HINGE = range(8)

NO_INDICES = np.zeros(0, np.int32)


def only_block(likelihood: Likelihood) -> Block:
    if len(likelihood.blocks) != 1:
        raise ModelError('SGD and streams take one outcome. Use method="flow" for several.')
    return likelihood.blocks[0]


def outcomes(block: Block, offset: Array) -> tuple[int, Array, Array, Array]:
    """The family's code, the outcomes by row, each row's shape parameter, and ``offset``."""
    family, y = block.family, block.y
    shape: Any
    match family:
        case Normal() if type(family) is Normal:
            code, shape = NORMAL, family.sigma**-2.0
        case Binomial():
            code, shape = BINOMIAL, family.trials
        case Poisson():
            code, shape = POISSON, 1.0
        case NegativeBinomial():
            code, shape = NEGATIVE_BINOMIAL, family.alpha
        case Gamma():
            code, shape = GAMMA, family.alpha
        case Multinomial():
            code, shape = MULTINOMIAL, family.trials
        case Hinge():
            code, shape, y = SQUARED_HINGE if family.squared else HINGE, 1.0, family.signs
        case _:
            raise ModelError(
                f"SGD and streams do not support the distribution or link of `{block.name}`. They "
                'take Normal, logistic, log-linear, softmax and hinge models. Use method="flow".'
            )
    y = np.array(y, float).reshape(block.rows, -1)
    return code, y, np.full(block.rows, shape, float), np.array(offset, float)


def design(matrix: Matrix) -> tuple[Array, Array, Array, int]:
    """Views of the matrix where its storage allows."""
    if sparse.issparse(matrix):
        matrix = matrix.tocsr()
        return matrix.data, matrix.indices, matrix.indptr, matrix.shape[1]
    return np.require(matrix, float, ["C", "W"]).ravel(), NO_INDICES, NO_INDICES, matrix.shape[1]


ROWS, LEADER, CURVATURE, BIN_ROWS = range(4)
"""A stream's clock: rows seen, the learner that predicts, their summed curvature, rows a bin."""
COUNT, LOSS, RATE, FLOOR, UPDATE, FORGETTING, TRACKED = range(7)
"""The columns of its history: sums over each bin's rows, then the first weights at its end."""
