"""From an array to its patches and back. A patch is ``runs`` of values in a flat array."""

import numpy as np

from featcore._kernels.jit import kernel


@kernel
def gather_patches(values: np.ndarray, starts: np.ndarray, runs: np.ndarray, out: np.ndarray) -> None:
    length = np.uint64(out.shape[1] // len(runs))
    for row in range(len(starts)):
        patch, at = out[row], np.uint64(0)
        for run in runs:
            first = np.uint64(starts[row] + run)
            for i in range(length):
                patch[at + i] = values[first + i]
            at += length


@kernel
def scatter_patches(
    patches: np.ndarray, weights: np.ndarray, window: np.ndarray, starts: np.ndarray, runs: np.ndarray, sums: np.ndarray
) -> None:
    """Add weighted patches to ``sums[0]``, and their weights to ``sums[1]``."""
    length, values, totals = np.uint64(patches.shape[1] // len(runs)), sums[0], sums[1]
    for row in range(len(starts)):
        patch, weight, at = patches[row], weights[row], np.uint64(0)
        for run in runs:
            first = np.uint64(starts[row] + run)
            for i in range(length):
                share = weight * window[at + i]
                values[first + i] += share * patch[at + i]
                totals[first + i] += share
            at += length
