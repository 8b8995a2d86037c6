"""Linear operators inside a PyMC model: differentiable there, and matrix-free here."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from ...core.errors import ModelError
from ...core.linalg.convolution import Convolution
from ...core.linalg.matrices import Array, Matrix


class LinearOp(Op):  # type: ignore[misc]
    """Applies ``operator(x.shape)`` to the flattened ``x``. No ``layout`` keeps its shape."""

    def __init__(
        self, operator: Callable[[tuple[int, ...]], Matrix], layout: tuple[int, ...] | None
    ) -> None:
        self.operator, self.layout = operator, layout

    def __str__(self) -> str:
        return "LinearMap" if self.layout else "Convolve"

    def make_node(self, x: Any) -> Apply[Any]:
        x = pt.as_tensor(x).astype("float64")
        return Apply(self, [x], [pt.tensor(dtype="float64", shape=self.layout or x.type.shape)])

    def perform(self, node: Any, inputs: list[Array], outputs: list[list[Any]]) -> None:
        (x,) = inputs
        matrix = self.operator(x.shape)
        if matrix.shape[1] != x.size:
            raise ModelError(
                f"The operator has {matrix.shape[1]} columns, but x has {x.size} elements."
            )
        result = matrix @ x.ravel() if x.any() else np.zeros(matrix.shape[0])
        outputs[0][0] = np.ascontiguousarray(result, float).reshape(self.layout or x.shape)

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [self.layout or arguments[-1][0]]

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        layout = self.layout and (self.operator(()).shape[1],)
        adjoint = LinearOp(lambda shape: self.operator(shape).T, layout)
        return [adjoint(cotangents[0]).reshape(inputs[0].shape)]


def convolve(x: Any, kernel: Any) -> Any:
    """Convolve ``x`` with a fixed kernel, keeping its size and padding with zeros.

    This is ``scipy.signal.convolve(x, kernel, mode="same")``. Fits never form its matrix, and it
    has a gradient, so ``pm.sample`` works too.

    Parameters
    ----------
    x : tensor
        Of one to three dimensions.
    kernel : array
        With as many dimensions. It is used as given, not normalised.

    Examples
    --------
    >>> convolve(np.array([0.0, 3.0, 0.0, 0.0]), [1, 2, 1]).eval(mode="FAST_COMPILE")
    array([3., 6., 3., 0.])
    """
    x = pt.as_tensor(x)
    try:
        weights = np.array(kernel, float)
    except (TypeError, ValueError) as error:
        raise ModelError("convolve needs its kernel as numbers: it cannot be estimated.") from error
    if weights.ndim != x.ndim or not 1 <= x.ndim <= 3:
        raise ModelError(
            f"convolve needs x and the kernel to have the same 1 to 3 dimensions, not {x.ndim} and "
            f"{weights.ndim}. Give the kernel an axis of length 1 where nothing is blurred."
        )
    if weights.size == 0 or not np.isfinite(weights).all():
        raise ModelError("convolve's kernel is empty, or holds NaN or infinity.")
    made: dict[tuple[int, ...], Convolution] = {}

    def operator(shape: tuple[int, ...]) -> Matrix:
        if shape not in made:
            made[shape] = Convolution(weights, shape)
        return made[shape]

    return LinearOp(operator, None)(x)


def linear_map(operator: Any, x: Any) -> Any:
    """Apply a fixed linear operator to the flattened ``x``, without copying or densifying it.

    Parameters
    ----------
    operator : sparse matrix, array or LinearOperator
        SciPy's or PyLops's. It must have an adjoint. The result is a vector, or has the shape
        ``dimsd`` of a PyLops operator.
    x : tensor

    Examples
    --------
    >>> linear_map(sparse.eye_array(2) * 3, np.ones(2)).eval(mode="FAST_COMPILE")
    array([3., 3.])
    """
    if sparse.issparse(operator):
        matrix = sparse.csr_array(operator).astype(float, copy=False)
    elif isinstance(operator, np.ndarray) and operator.ndim == 2:
        matrix = np.asarray(operator, float)
    else:
        try:
            matrix = aslinearoperator(operator)
            matrix.rmatvec(np.zeros(matrix.shape[0]))
        except (TypeError, NotImplementedError, ValueError) as error:
            raise ModelError(
                "linear_map needs a sparse matrix, a 2-D array, or a LinearOperator with both "
                f"matvec and rmatvec; got {type(operator).__name__}."
            ) from error
    layout = tuple(int(n) for n in getattr(operator, "dimsd", matrix.shape[:1]))
    return LinearOp(lambda shape: matrix, layout)(x)
