"""Listing each row's most promising atoms from a product of bytes.

Rows and atoms are rounded to integer vectors whose squared norms fit in 16 bits, and so, by Cauchy–Schwarz, do their
products. The rounding moves a cosine by about 0.002, at any width.
"""

from typing import Any, NamedTuple

import numpy as np

from featcore._kernels.byte_product import GROUP_ROWS, PANEL_ATOMS, multiply_panels
from featcore._kernels.candidates import dot
from featcore._kernels.jit import kernel, part
from featcore._kernels.selection import best_of_lanes, enter_lanes, tag_mask
from featcore._kernels.simd import lanes, largest, load, load_integers, magnitude, maximum, store, zeros

_LARGEST_SUM = 2**15 - 1
_ATOM_ZERO = 64
"""An atom's bytes have no sign, so they count from here. Two of their products must fit in 16 bits."""

_CACHED_BYTES = 3 * 2**16
"""All rows meet so many bytes of atoms before the next, which then come from the second-level cache."""


class RoundedAtoms(NamedTuple):
    """Holds atoms as bytes. A score is a row's product times ``steps``, plus its weight times ``offsets``."""

    panels: np.ndarray  # (padded / PANEL_ATOMS, n_pairs, PANEL_ATOMS), uint16
    steps: np.ndarray  # (padded,), float32; NaN for padding, which is then never listed
    offsets: np.ndarray


class RoundedRows(NamedTuple):
    groups: np.ndarray  # (n_groups, n_pairs, GROUP_ROWS), int32
    starts: np.ndarray  # (n_groups, GROUP_ROWS), int16: what takes `_ATOM_ZERO` out of the products again
    weights: np.ndarray  # (n_rows,), float32, in the row's own steps


class Rounding(NamedTuple):
    """Holds scratch space for one vector, padded with zeros."""

    direction: np.ndarray  # float32; a unit vector along which nothing is rounded, or zeros
    values: np.ndarray  # float32
    octets: np.ndarray  # int8
    pairs: np.ndarray  # the same memory, as uint16


@part
def _round(vector: np.ndarray, factor: float, most: int, work: Rounding) -> tuple[float, float, Any]:
    """Round ``factor · vector``, less its part along the direction. Returns the step, that part, and the bytes' sum."""
    values, octets, scale = work.values, work.octets, vector.dtype.type(factor)
    for f in range(len(vector)):
        values[f] = vector[f] * scale
    along, peaks = dot(values, work.direction), zeros(values)
    for at in range(0, len(values), lanes(values)):
        rest = load(values, at) - load(work.direction, at) * along
        store(values, at, rest)
        peaks = maximum(magnitude(rest), peaks)
    norm, room = np.sqrt(dot(values, values)), np.sqrt(0.98 * _LARGEST_SUM - len(vector) / 12)
    step = max(norm / room, largest(peaks) / most, 1e-4 * abs(along) / room, 1e-18)
    for _ in range(64):  # once, unless the rounding happens to lengthen it much
        inverse, energy, added = np.float32(1 / step), np.int32(0), np.int32(0)
        for f in range(len(values)):
            whole = np.int32(np.rint(values[f] * inverse))
            octets[f], energy, added = whole, np.int32(energy + whole * whole), np.int32(added + whole)
        if energy <= _LARGEST_SUM:
            break
        step *= 1.02
    return step, along, added


@part
def round_atom(atom: np.ndarray, factor: float, j: int, work: Rounding, out: RoundedAtoms) -> None:
    """Round atom j, times a factor. Its offset becomes its part along the direction."""
    out.steps[j], out.offsets[j], _ = _round(atom, factor, _ATOM_ZERO - 1, work)
    for f in range(len(work.octets)):
        work.octets[f] += _ATOM_ZERO
    panel, place = out.panels[j // PANEL_ATOMS], np.uint64(j % PANEL_ATOMS)
    for pair in range(len(panel)):
        panel[pair, place] = work.pairs[pair]


@kernel
def round_atoms(atoms: np.ndarray, factors: np.ndarray, work: Rounding, out: RoundedAtoms) -> None:
    for j in range(len(atoms)):
        round_atom(atoms[j], factors[j], j, work, out)


@kernel
def round_rows(rows: np.ndarray, factors: np.ndarray, bias: float, work: Rounding, out: RoundedRows) -> None:
    """Round rows, each times its factor. A weight is the row's part along the direction, plus ``bias``."""
    for row in range(len(rows)):
        step, along, added = _round(rows[row], factors[row], 127, work)
        group, place = out.groups[row // GROUP_ROWS], np.uint64(row % GROUP_ROWS)
        out.starts[row // GROUP_ROWS, place] = -_ATOM_ZERO * added
        out.weights[row] = (along + bias * factors[row]) / step
        for pair in range(len(group)):
            group[pair, place] = np.uint32(work.pairs[pair]) * np.uint32(0x10001)


@kernel
def list_best(
    rows: RoundedRows, atoms: RoundedAtoms, by_size: bool, sums: np.ndarray, best: np.ndarray, lists: np.ndarray
) -> None:
    """List each row's atoms of highest score, or of the largest size. ``sums`` is scratch, and ``best`` is all -inf."""
    width, n_atoms = 2 * PANEL_ATOMS, len(atoms.steps)
    cached, mask = width * max(_CACHED_BYTES // (2 * width * atoms.panels.shape[1]), 1), tag_mask(n_atoms // width)
    for start in range(0, n_atoms, cached):
        for group in range(len(rows.groups)):
            for at in range(start, min(start + cached, n_atoms), width):
                multiply_panels(rows.groups[group], rows.starts[group], atoms.panels[at // PANEL_ATOMS :], sums)
                for row in range(group * GROUP_ROWS, min((group + 1) * GROUP_ROWS, len(lists))):
                    products = load_integers(sums, (row - group * GROUP_ROWS) * width)
                    found = products * load(atoms.steps, at) + load(atoms.offsets, at) * rows.weights[row]
                    enter_lanes(best[row], magnitude(found) if by_size else found, mask, at // width)
    for row in range(len(lists)):
        best_of_lanes(best[row], mask, lists[row])
