"""Same-size, zero-padded convolution as a linear operator."""

from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy
from scipy import linalg

from .matrices import Array, Operator

_BLOCK = 32  # Rows of a band multiplied at once: enough for BLAS, with few zeros wasted.
_LONGEST_BAND = 101  # The FFT is quicker for a longer kernel, even one that separates.
_DIRECT_WORK = 200_000  # Up to this many multiplications a direct sum beats the FFT, and is exact.
_THREADED = 100_000  # Entries from which the FFT gains by threads.
_ROUNDING = 1e-14  # Of the peak: the error of an FFT, or of a separable kernel's outer product.


class Convolution(Operator):
    """Acts on flattened arrays of shape ``layout``.

    The kernel's centre is its entry ``(size - 1) // 2``, as in ``scipy.signal.convolve``. A
    separable kernel is applied an axis at a time, as banded matrix products; any other by FFT,
    with its spectrum computed once.
    """

    def __init__(self, kernel: Array, layout: tuple[int, ...]) -> None:
        size = int(np.prod(layout))
        super().__init__((size, size))
        self.layout = layout
        # With odd sides, the adjoint is the convolution with the mirrored kernel.
        self.kernel = kernel = np.pad(kernel, [(1 - side % 2, 0) for side in kernel.shape])
        if kernel.size * size <= _DIRECT_WORK:
            self._apply = Convolution._directly
        elif (
            kernel.ndim > 1 and max(kernel.shape) <= _LONGEST_BAND and (factors := _factors(kernel))
        ):
            bands = (linalg.convolution_matrix(each, _BLOCK) for each in factors)
            self.bands = [band.T[::-1, ::-1].copy() for band in bands]
            self._apply = Convolution._by_axis
        else:
            reach = [side // 2 for side in kernel.shape]
            least = np.maximum(np.add(layout, reach), 2 * np.array(reach) + 1)
            self.padded = [scipy.fft.next_fast_len(int(n), real=True) for n in least]
            spread = np.pad(kernel, [(0, n) for n in np.subtract(self.padded, kernel.shape)])
            self.spectrum = scipy.fft.rfftn(np.roll(spread, [-r for r in reach], range(len(reach))))
            self._apply = Convolution._by_fft

    @cached_property
    def _mirror(self) -> Convolution:
        return Convolution(np.flip(self.kernel), self.layout)

    def _adjoint(self) -> Convolution:
        return self._mirror

    def squares(self, weights: Array) -> Array:
        squared = Convolution(np.flip(self.kernel) ** 2, self.layout)
        sums = squared._matvec(weights)
        if squared._apply is Convolution._by_fft:
            sums[sums < _ROUNDING * sums.max(initial=0.0)] = 0.0
        return sums

    def _rmatmat(self, columns: Array) -> Array:
        return self._mirror._matmat(columns)

    def _matvec(self, vector: Array) -> Array:
        return self._apply(self, vector.reshape(1, *self.layout)).ravel()

    def _matmat(self, columns: Array) -> Array:
        images = columns.T.reshape(-1, *self.layout)
        return self._apply(self, images).reshape(len(images), -1).T

    def _directly(self, stack: Array) -> Array:
        return np.asarray(scipy.ndimage.convolve(stack, self.kernel[None], float, "constant"))

    def _by_axis(self, stack: Array) -> Array:
        for axis, band in enumerate(self.bands):
            length, reach = self.layout[axis], (band.shape[1] - _BLOCK) // 2
            after = int(np.prod(self.layout[axis + 1 :]))
            source = stack.reshape(-1, length, after) if after > 1 else stack.reshape(-1, length).T
            result = np.empty_like(source, float)
            for first in range(0, length, _BLOCK):
                last = min(first + _BLOCK, length)
                low, high = max(first - reach, 0), min(last + reach, length)
                piece = band[: last - first, low - first + reach : high - first + reach]
                np.matmul(piece, source[..., low:high, :], out=result[..., first:last, :])
            stack = (result if after > 1 else result.T).reshape(stack.shape)
        return stack

    def _by_fft(self, stack: Array) -> Array:
        workers = -1 if stack.size > _THREADED else 1
        # One axis at a time, so that rows of padding are never transformed.
        values = scipy.fft.rfft(stack, self.padded[-1], workers=workers)
        for axis, length in enumerate(self.padded[:-1], 1):
            values = scipy.fft.fft(values, length, axis, overwrite_x=True, workers=workers)
        values *= self.spectrum
        for axis, length in enumerate(self.layout[:-1], 1):
            values = scipy.fft.ifft(values, axis=axis, overwrite_x=True, workers=workers)
            values = values[(slice(None),) * axis + (slice(length),)]
        return scipy.fft.irfft(values, self.padded[-1], workers=workers)[..., : self.layout[-1]]


def _factors(kernel: Array) -> list[Array] | None:
    """Vectors whose outer product is ``kernel``, if there are any."""
    peak: Any = np.unravel_index(np.argmax(np.abs(kernel)), kernel.shape)
    if kernel[peak] == 0:
        return None
    lines = ((*peak[:axis], slice(None), *peak[axis + 1 :]) for axis in range(kernel.ndim))
    factors = [kernel[line] / kernel[peak] for line in lines]
    factors[0] = factors[0] * kernel[peak]
    product = reduce(np.multiply.outer, factors)
    exact = np.allclose(product, kernel, 0, _ROUNDING * abs(kernel[peak]))
    return factors if exact else None
