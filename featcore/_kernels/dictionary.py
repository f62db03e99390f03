"""The inner loops of the dictionary update."""

import numpy as np

from featcore._kernels.candidates import dot
from featcore._kernels.jit import kernel
from featcore._kernels.parts import CodeBatch
from featcore._kernels.simd import lanes, load, store


@kernel
def accumulate(rows: np.ndarray, codes: CodeBatch, A: np.ndarray, B: np.ndarray, x: np.ndarray) -> float:
    """Add ZᵀZ to the lower triangle of ``A`` and ZᵀX to ``B``, and return ‖X‖². ``B`` and ``x`` are padded."""
    energy = 0.0
    for row in range(len(rows)):
        values = rows[row]
        for f in range(len(values)):
            x[f] = values[f]
        energy += dot(x, x)
        first, last = np.uint64(codes.indptr[row]), np.uint64(codes.indptr[row + 1])
        for entry in range(first, last):
            atom, z = np.uint32(codes.indices[entry]), np.float64(codes.data[entry])
            for at in range(0, len(x), lanes(x)):
                store(B[atom], at, load(B[atom], at) + load(x, at) * z)
            for other in range(first, entry + np.uint64(1)):
                A[atom, np.uint32(codes.indices[other])] += z * codes.data[other]
    return energy


@kernel
def descend(A: np.ndarray, slack: np.ndarray, atoms: np.ndarray, bounds: np.ndarray, positive: bool) -> None:
    """Move each of a few atoms in turn to its best place within its bound. ``slack`` is their rows of B − AD."""
    for j in range(len(atoms)):
        if A[j, j] <= 0:
            continue
        atom, new = atoms[j], slack[j]
        for f in range(len(atom)):
            new[f] = atom[f] + new[f] / A[j, j]
        if positive:
            for f in range(len(atom)):
                new[f] = max(new[f], 0.0)
        norm = np.sqrt(dot(new, new))
        shrink = bounds[j] / norm if norm > bounds[j] else 1.0
        for f in range(len(atom)):
            atom[f], new[f] = new[f] * shrink, new[f] * shrink - atom[f]
        for later in range(j + 1, len(atoms)):
            target, weight = slack[later], A[later, j]
            for f in range(len(atom)):
                target[f] -= weight * new[f]
