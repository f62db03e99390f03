"""Groups of similar patches: finding them, and regressing each patch on the others. All values are float32.

A patch is the values at ``offsets`` from its start, in a flat array. A group has as many patches as a vector has lanes.
"""

import numpy as np

from featcore._kernels.jit import kernel, part
from featcore._kernels.simd import SHORT, count_lanes, first_lane, lanes_above, load, load_short, rolled, store, zeros

GROUP_SIZE = 64

_ONE = np.uint64(1)
_FARTHEST = np.float32(1e37).view(np.int32)
_WORST_CONDITION = 1e7
"""Beyond this ratio of a group's energy to its ridge, float32 cannot factor its Gram matrix."""


@kernel
def match_patches(
    guide: np.ndarray,
    offsets: np.ndarray,
    references: np.ndarray,
    corners: np.ndarray,
    lines: np.ndarray,
    blank: np.ndarray,
    scores: np.ndarray,
    origin: int,
    taken: np.ndarray,
    groups: np.ndarray,
) -> int:
    """List the starts of the nearest patches to each reference that is in no group yet. Return the number of groups.

    A reference's candidates start at ``corner + line + lane``, for `SHORT` lanes. ``lines`` come in fours, and
    ``blank`` is 0 for each candidate that exists, and -inf for the others. ``taken`` begins at the index ``origin``.
    """
    count = 0
    for at in range(len(references)):
        reference, corner = references[at], corners[at]
        if taken[reference - origin]:
            continue
        _score(guide, offsets, reference, corner, lines, blank, scores)
        least, group, found = _threshold(scores, groups.shape[1]), groups[count], 1
        group[0] = reference
        for first in range(0, len(scores), GROUP_SIZE):
            bits = lanes_above(load(scores, first), least)
            while bits and found < len(group):
                candidate = first + first_lane(bits)
                bits &= bits - _ONE
                start = corner + lines[candidate // SHORT] + candidate % SHORT
                if start != reference:
                    group[found], taken[start - origin] = start, True
                    found += 1
        for rest in range(found, len(group)):
            group[rest] = reference
        count += 1
    return count


@part
def _score(
    guide: np.ndarray,
    offsets: np.ndarray,
    reference: int,
    corner: int,
    lines: np.ndarray,
    blank: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Give each candidate minus its squared distance. Four lines go side by side, so that none waits for its sum."""
    for line in range(0, len(lines), 4):
        at = line * SHORT
        a, b = load_short(blank, at), load_short(blank, at + SHORT)
        c, d = load_short(blank, at + 2 * SHORT), load_short(blank, at + 3 * SHORT)
        starts = corner + lines[line], corner + lines[line + 1], corner + lines[line + 2], corner + lines[line + 3]
        for offset in offsets:
            value = guide[np.uint64(reference + offset)]
            gap = load_short(guide, starts[0] + offset) - value
            a = a - gap * gap
            gap = load_short(guide, starts[1] + offset) - value
            b = b - gap * gap
            gap = load_short(guide, starts[2] + offset) - value
            c = c - gap * gap
            gap = load_short(guide, starts[3] + offset) - value
            d = d - gap * gap
        store(scores, at, a)
        store(scores, at + SHORT, b)
        store(scores, at + 2 * SHORT, c)
        store(scores, at + 3 * SHORT, d)


@part
def _threshold(scores: np.ndarray, wanted: int) -> np.float32:
    """Find a score that so many exceed, or more if they tie, by bisection on its bits."""
    near, far = 0, int(_FARTHEST)
    while far - near > 1:
        middle, count = (near + far) // 2, 0
        least = -np.int32(middle).view(np.float32)
        for at in range(0, len(scores), GROUP_SIZE):
            count += count_lanes(lanes_above(load(scores, at), least))
        if count == wanted:
            return least
        near, far = (near, middle) if count > wanted else (middle, far)
    return -np.int32(far).view(np.float32)


@kernel
def add_group_noise(
    noisy: np.ndarray,
    guide: np.ndarray,
    ridges: np.ndarray,
    offsets: np.ndarray,
    groups: np.ndarray,
    work: np.ndarray,
    origin: int,
    sums: np.ndarray,
) -> None:
    """Add each patch's estimated noise, ``Λ (PPᵀ + Λ)⁻¹ Z``, to ``sums``, which begins at the flat index ``origin``.

    The rows of Z and P are a group's noisy patches and its guide's, less their mean patch. Λ holds the ``ridges`` at
    their starts. A patch has at most `GROUP_SIZE` values, and ``work`` is three square matrices of that side.
    """
    rows, columns, factor = work[0], work[1], work[2]
    for group in groups:
        _gather_centred(guide, offsets, group, rows)
        for i in range(len(group)):
            for j in range(len(offsets)):
                columns[np.uint64(j * GROUP_SIZE + i)] = rows[np.uint64(i * GROUP_SIZE + j)]
        is_factored = _factor_gram(columns, len(offsets), ridges, group, factor)
        if is_factored:
            _gather_centred(noisy, offsets, group, rows)
            _solve(factor, len(group), rows)
        for i in range(len(group)):
            start, ridge = group[i], ridges[group[i]]
            for j in range(len(offsets)):
                at = np.uint64(start + offsets[j])
                noise = ridge * rows[np.uint64(i * GROUP_SIZE + j)] if is_factored else noisy[at] - guide[at]
                sums[np.uint64(start + offsets[j] - origin)] += noise


@part
def _gather_centred(values: np.ndarray, offsets: np.ndarray, group: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(group)):
        start = group[i]
        for j in range(len(offsets)):
            rows[np.uint64(i * GROUP_SIZE + j)] = values[np.uint64(start + offsets[j])]
    mean = zeros(rows)
    for i in range(len(group)):
        rolled()
        mean = mean + load(rows, i * GROUP_SIZE)
    mean = mean / np.float32(len(group))
    for i in range(len(group)):
        rolled()
        store(rows, i * GROUP_SIZE, load(rows, i * GROUP_SIZE) - mean)


@part
def _factor_gram(columns: np.ndarray, width: int, ridges: np.ndarray, group: np.ndarray, factor: np.ndarray) -> bool:
    """Find the upper Cholesky factor of ``PPᵀ + Λ`` from Pᵀ, with its diagonal inverted. Say whether float32 could."""
    for i in range(len(group)):
        row, ridge = zeros(columns), ridges[group[i]]
        for j in range(width):
            rolled()
            row = row + load(columns, j * GROUP_SIZE) * columns[np.uint64(j * GROUP_SIZE + i)]
        diagonal = i * (GROUP_SIZE + 1)
        store(factor, i * GROUP_SIZE, row)
        if not factor[diagonal] * len(group) < _WORST_CONDITION * ridge:
            return False
        for j in range(i):
            rolled()
            row = row - load(factor, j * GROUP_SIZE) * factor[np.uint64(j * GROUP_SIZE + i)]
        store(factor, i * GROUP_SIZE, row)
        scale = np.float32(1) / np.sqrt(max(factor[diagonal], np.float32(0)) + ridge)
        store(factor, i * GROUP_SIZE, row * scale)
        factor[diagonal] = scale
    return True


@part
def _solve(factor: np.ndarray, size: int, rows: np.ndarray) -> None:
    """Solve ``UᵀU x = rows`` in place."""
    for i in range(size):
        row = load(rows, i * GROUP_SIZE)
        for j in range(i):
            rolled()
            row = row - load(rows, j * GROUP_SIZE) * factor[np.uint64(j * GROUP_SIZE + i)]
        store(rows, i * GROUP_SIZE, row * factor[i * (GROUP_SIZE + 1)])
    for i in range(size - 1, -1, -1):
        row = load(rows, i * GROUP_SIZE)
        for j in range(i + 1, size):
            rolled()
            row = row - load(rows, j * GROUP_SIZE) * factor[np.uint64(i * GROUP_SIZE + j)]
        store(rows, i * GROUP_SIZE, row * factor[i * (GROUP_SIZE + 1)])
