"""The inner loop of Adam."""

import numpy as np

from featcore._kernels.jit import kernel


@kernel
def adam(gradient: np.ndarray, mean: np.ndarray, square: np.ndarray, rate: float, count: int) -> None:
    """Update the running means, and turn the gradient into Adam's step (Kingma and Ba 2015), all in place."""
    real = gradient.dtype.type
    pace = real(-rate * np.sqrt(1 - 0.999**count) / (1 - 0.9**count))
    for i in range(len(gradient)):
        # The tiny terms keep an unused unit's means from decaying into subnormal numbers, which are very slow.
        mean[i] += real(0.1) * (gradient[i] - mean[i]) + real(1e-30)
        square[i] += real(0.001) * (gradient[i] * gradient[i] - square[i]) + real(1e-30)
        gradient[i] = pace * mean[i] / (np.sqrt(square[i]) + real(1e-10))
