"""Operations on single entries, which scale the rows of a block."""

from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.special import LogAddExp, XLog1PY, XLogY

from ....core.linalg.matrices import Matrix
from ..derivatives import Blocks, Local, Order, gathered, scaled, spread, summed
from ..slopes import slopes_along
from ..steps import Step, is_real
from ..tape import Tape
from .rule import Rule

_ROUNDINGS = (ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven, ps.RoundHalfAwayFromZero, ps.IntDiv)
_KINKS = (*_ROUNDINGS, ps.Abs, ps.Maximum, ps.Minimum, ps.Clip, ps.Sign, ps.Mod)
_SUMS = (ps.Add, ps.Sub, ps.Neg, ps.Identity, ps.Cast, ps.Second, ps.Switch)
_LEAST_SCALE = 1e-3  # An entry nearer zero than this is differenced as if it were this large.


def rule_for(op: Any) -> Rule | None:
    if isinstance(op, LogAddExp | XLogY | XLog1PY):
        return Rule(_carry, Order.SMOOTH)
    if not isinstance(op, Elemwise):
        return None
    scalar = op.scalar_op
    if isinstance(scalar, ps.Mul):
        return Rule(_carry, Order.AFFINE, bilinear=True)
    if isinstance(scalar, ps.TrueDiv):
        return Rule(_carry, Order.AFFINE, nonlinear=(1,))
    if isinstance(scalar, _SUMS):
        return Rule(_carry, Order.AFFINE)
    return Rule(_carry, Order.KINKED if isinstance(scalar, _KINKS) else Order.SMOOTH)


def _carry(
    step: Step, values: list[Any], active: dict[int, Blocks], index: int, result: Any
) -> Blocks:
    layout = np.shape(result)

    def derivative(i: int) -> Local | None:
        if i == 0 and isinstance(getattr(step.op, "scalar_op", None), ps.Switch):
            return None
        own, factors = np.shape(values[i]), _partial(step, values, i, index, result)

        def local(block: Matrix) -> Matrix:
            if own != layout:
                block = gathered(block, spread(own, layout))
            if factors is None:
                return block
            whole = factors if np.shape(factors) == layout else np.full(layout, factors, float)
            return scaled(np.ravel(whole).astype(float, copy=False), block)

        return local

    return summed((derivative(i), blocks) for i, blocks in active.items())


def _partial(step: Step, values: list[Any], i: int, index: int, result: Any) -> Any:
    """The derivative in input ``i``; None stands for one."""
    scalar = step.op.scalar_op if isinstance(step.op, Elemwise) else step.op
    if isinstance(scalar, ps.Neg) or (isinstance(scalar, ps.Sub) and i == 1):
        return -1.0
    if isinstance(scalar, ps.Switch):
        return (values[0] != 0) == (i == 1)
    if isinstance(scalar, _SUMS):
        return None
    reals = [np.asarray(each, float) for each in values]
    if isinstance(scalar, ps.Mul):
        return reduce(np.multiply, reals[:i] + reals[i + 1 :] or [np.ones(())])
    if isinstance(scalar, ps.TrueDiv):
        return 1 / reals[1] if i == 0 else -result / reals[1]
    if isinstance(scalar, LogAddExp):
        return np.where(reals[i] == -np.inf, 0.0, np.exp(reals[i] - result))
    if isinstance(scalar, XLogY | XLog1PY):
        (x, y), shift = reals, isinstance(scalar, XLog1PY)
        return np.where(x == 0, 0.0, x / (y + shift)) if i else (np.log1p if shift else np.log)(y)
    whole = np.broadcast_arrays(*reals)
    if (i, index) not in step.cache:
        declared = tuple("float64" if is_real(each) else "int64" for each in step.node.inputs)
        step.cache[i, index] = _partial_tape(scalar, declared, i, index)
    if tape := step.cache[i, index]:
        flat = (
            x.ravel().astype(v.dtype, copy=False) for x, v in zip(whole, tape.inputs, strict=True)
        )
        return tape.run(*flat)[0].reshape(whole[0].shape)
    point = [whole[i] if j == i else each for j, each in enumerate(values)]
    sizes = np.fmax(np.abs(np.nan_to_num(whole[i], posinf=0, neginf=0)), _LEAST_SCALE)
    slope = slopes_along(lambda *at: [step.run(*at)[index]], point, [result], {i: sizes})[0]
    return slope.reshape(sizes.shape) / sizes


@cache
def _partial_tape(scalar: Any, declared: tuple[str, ...], i: int, index: int) -> Tape | None:
    """PyTensor's derivative, with integers as reals unless the operation insists on them."""
    for dtypes in (["float64"] * len(declared), declared):
        inputs = [pt.vector(dtype=dtype) for dtype in dtypes]
        try:
            output = Elemwise(scalar).make_node(*inputs).outputs[index]
            return Tape([pt.grad(output.sum(), inputs[i], disconnected_inputs="ignore")], inputs)
        except Exception:  # An operation has many ways to say that it has no gradient.
            continue
    return None
