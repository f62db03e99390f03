"""The steps of coding from short lists of candidate atoms. In a list, -1 marks an empty place."""

import numpy as np

from featcore._kernels.jit import kernel, part
from featcore._kernels.parts import CodeBatch
from featcore._kernels.simd import lanes, largest, load, total, zeros


@part
def dot(left: np.ndarray, right: np.ndarray) -> float:
    whole = len(left) - len(left) % lanes(left)
    products = zeros(left)
    for at in range(0, whole, lanes(left)):
        products = products + load(left, at) * load(right, at)
    result = total(products)
    for at in range(whole, len(left)):
        result += left[at] * right[at]
    return result


@kernel
def nominate(scores: np.ndarray, lists: np.ndarray, used: int, best: np.ndarray) -> None:
    """Fill each list, from place ``used`` on, with the unlisted atoms of highest positive score."""
    for row in range(len(lists)):
        merit, new = scores[row], lists[row, used:]
        for place in range(used):
            if lists[row, place] >= 0:
                merit[lists[row, place]] = 0
        best[:] = 0
        for at in range(0, len(merit), lanes(merit)):
            if largest(load(merit, at)) <= best[-1]:
                continue
            for j in range(at, at + lanes(merit)):
                if merit[j] > best[-1]:
                    place = len(best) - 1
                    while place > 0 and best[place - 1] < merit[j]:
                        best[place], new[place] = best[place - 1], new[place - 1]
                        place -= 1
                    best[place], new[place] = merit[j], j


@kernel
def gather_candidates(
    atoms: np.ndarray,
    lists: np.ndarray,
    rows: np.ndarray,
    observed: np.ndarray,
    unseen: float,
    unit: np.ndarray,
    scales: np.ndarray,
    correlations: np.ndarray,
) -> None:
    """Copy each listed atom, cut to the row's observed entries and scaled to unit norm there."""
    for row in range(len(lists)):
        seen = observed[row]
        for place in range(lists.shape[1]):
            out, j = unit[row, place], lists[row, place]
            if j < 0:
                out[:] = 0
                continue
            atom = atoms[j]
            for f in range(len(out)):
                out[f] = atom[f]
            whole = dot(out, out)
            for f in range(len(out)):
                out[f] *= seen[f]
            energy = dot(out, out)
            scale = 1 / np.sqrt(energy) if energy > unseen * whole else 0.0
            for f in range(len(out)):
                out[f] *= scale
            scales[row, place], correlations[row, place] = scale, dot(out, rows[row])


@kernel
def subtract_codes(
    atoms: np.ndarray, lists: np.ndarray, codes: CodeBatch, rows: np.ndarray, observed: np.ndarray, out: np.ndarray
) -> None:
    """Renumber the codes from places in the lists to atoms, and set ``out`` to the residuals."""
    for row in range(len(lists)):
        residual, seen, x = out[row], observed[row], rows[row]
        for f in range(len(residual)):
            residual[f] = x[f]
        for entry in range(codes.indptr[row], codes.indptr[row + 1]):
            codes.indices[entry] = lists[row, codes.indices[entry]]
            atom, z = atoms[codes.indices[entry]], codes.data[entry]
            for f in range(len(residual)):
                residual[f] -= z * atom[f] * seen[f]
