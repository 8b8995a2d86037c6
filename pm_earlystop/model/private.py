"""All that we take from inside PyMC and PyTensor. It is what a release of theirs may move."""

from typing import Any

import pytensor
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.distributions import (
    censored,
    continuous,
    custom,
    distribution,
    mixture,
    multivariate,
    timeseries,
    truncated,
)
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.distribution import PartialObservedRV, SymbolicRandomVariable, support_point
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.moments import mean
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import CholeskyCovPacked, Transform
from pymc.distributions.transforms import _default_transform as default_transform
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import CheckParameterValue, ParameterValueError
from pymc.pytensorf import find_rng_nodes, rewrite_pregrad
from pymc.variational.minibatch_rv import MinibatchRandomVariable

__all__ = [
    "CheckParameterValue",
    "CholeskyCovPacked",
    "CustomDistRV",
    "IfElse",
    "MinibatchOp",
    "MinibatchRandomVariable",
    "MixtureRV",
    "ParameterValueError",
    "PartialObservedRV",
    "SymbolicRandomVariable",
    "Transform",
    "censored",
    "change_dist_size",
    "conditional_logp",
    "continuous",
    "custom",
    "default_transform",
    "distribution",
    "find_rng_nodes",
    "mean",
    "mixture",
    "multivariate",
    "rewrite_pregrad",
    "support_point",
    "timeseries",
    "truncated",
]

# Its module differs between the releases that we support.
IfElse: Any = type(pytensor.ifelse(pt.iscalar(), pt.dscalar(), pt.dscalar()).owner.op)
