"""The orthonormal DCT of patches."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import fft


def basis(length: int) -> np.ndarray:
    """Return the orthonormal DCT, as rows. Across colours, it gives brightness and two differences."""
    return fft.dct(np.eye(length), axis=0, norm="ortho")


def patch_basis(size: Sequence[int]) -> np.ndarray:
    """Return the DCT of flattened patches, as rows."""
    return reduce(np.kron, map(basis, size))


def frequencies(size: Sequence[int]) -> np.ndarray:
    """Return the frequency of each row of `patch_basis` along each axis, as (axes, rows). Nyquist's is 1."""
    return np.indices(size).reshape(len(size), -1) / np.reshape(size, (-1, 1))
