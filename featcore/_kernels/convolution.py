"""Kernels for convolutional codes, over a signal of any number of axes that lies flat, one channel after another.

An atom at a *place*, the flat index of its first value, covers short runs of the signal. So a coefficient is updated
from the residual itself, at a few vector instructions a run. That is far less than keeping all correlations in step,
which costs as much for each atom and each overlapping place.
"""

from typing import Any, NamedTuple

import numpy as np

from featcore._kernels.jit import kernel, part
from featcore._kernels.simd import SHORT, halves, lanes, load, load_short, magnitude, rolled, store, total, where_above

ATOMS_AT_ONCE = 4

_TURNS = 8
"""Over a zone's coefficients, before its neighbours get theirs."""


class PlacedAtoms(NamedTuple):
    """Holds atoms in the two layouts that the kernels read, for a signal of one shape."""

    pieces: np.ndarray  # (n_atoms, n_pieces × SHORT): each run in pieces, the last of which is padded with zeros
    piece_offsets: np.ndarray  # from an atom's place to each piece
    taps: np.ndarray  # (n_atoms, padded to ATOMS_AT_ONCE; n_taps)
    tap_offsets: np.ndarray
    energies: np.ndarray  # (n_atoms,)
    inverse_norms: np.ndarray  # padded as ``taps`` is


class Coefficients(NamedTuple):
    """Holds a working set of coefficients, in the order of their places."""

    places: np.ndarray
    atoms: np.ndarray
    values: np.ndarray


@part
def _correlation(signal: np.ndarray, place: int, pieces: np.ndarray, offsets: np.ndarray) -> Any:
    even = load_short(signal, place + offsets[0]) * load_short(pieces, 0)
    odd = even * 0
    for at in range(1, len(offsets) - 1, 2):  # two sums, so that neither waits for the other
        rolled()
        odd = odd + load_short(signal, place + offsets[at]) * load_short(pieces, at * SHORT)
        even = even + load_short(signal, place + offsets[at + 1]) * load_short(pieces, (at + 1) * SHORT)
    if len(offsets) % 2 == 0:
        odd = odd + load_short(signal, place + offsets[len(offsets) - 1]) * load_short(pieces, len(pieces) - SHORT)
    return total(even + odd)


@part
def _add_atom(signal: np.ndarray, place: int, pieces: np.ndarray, offsets: np.ndarray, weight: Any) -> None:
    for at in range(len(offsets)):
        rolled()
        first = place + offsets[at]
        store(signal, first, load_short(signal, first) + load_short(pieces, at * SHORT) * weight)


@kernel
def add_atoms(signal: np.ndarray, atoms: PlacedAtoms, codes: Coefficients, sign: float) -> None:
    for i in range(len(codes.places)):
        _add_atom(signal, codes.places[i], atoms.pieces[codes.atoms[i]], atoms.piece_offsets, sign * codes.values[i])


@kernel
def descend_coordinates(
    residual: np.ndarray,
    atoms: PlacedAtoms,
    codes: Coefficients,
    edges: np.ndarray,
    is_awake: np.ndarray,
    has_changed: np.ndarray,
    alpha: float,
    positive: bool,
    tol: float,
    relaxation: float,
    budget: int,
) -> bool:
    """Update coefficients in turn until none is further than ``tol`` from its optimality condition. Says whether so.

    ``edges`` splits them into zones, each of which overlaps only the two beside it. A zone is visited while it is
    awake. ``is_awake`` and ``has_changed`` have a spare entry at each end.
    """
    for _ in range(budget):
        is_done = True
        for zone in range(len(edges) - 1):
            if not is_awake[zone + 1]:
                continue
            turns = 0
            while turns < _TURNS and _sweep(
                residual, atoms, codes, edges[zone], edges[zone + 1], alpha, positive, tol, relaxation
            ):
                turns += 1
            is_awake[zone + 1] = turns == _TURNS
            if turns:
                is_done, is_awake[zone], is_awake[zone + 2] = False, True, True
                has_changed[zone], has_changed[zone + 1], has_changed[zone + 2] = True, True, True
        if is_done:
            return True
    return False


@part
def _sweep(
    residual: np.ndarray,
    atoms: PlacedAtoms,
    codes: Coefficients,
    start: int,
    stop: int,
    alpha: float,
    positive: bool,
    tol: float,
    relaxation: float,
) -> bool:
    has_moved = False
    for i in range(start, stop):
        atom, place, old = codes.atoms[i], codes.places[i], np.float64(codes.values[i])
        pieces = atoms.pieces[atom]
        pull = np.float64(_correlation(residual, place, pieces, atoms.piece_offsets))
        violation = abs(pull - np.copysign(alpha, old)) if old else (pull if positive else abs(pull)) - alpha
        if violation * atoms.inverse_norms[atom] <= tol:
            continue
        # Neighbouring shifts are nearly parallel, and so settle far sooner if each step goes past its own best.
        step = (relaxation if old else 1.0) / atoms.energies[atom]
        moved = old + step * pull
        new = max(moved - step * alpha, 0.0) + (0.0 if positive else min(moved + step * alpha, 0.0))
        codes.values[i] = new
        change = old - codes.values[i]
        if change != 0:
            _add_atom(residual, place, pieces, atoms.piece_offsets, change)
            has_moved = True
    return has_moved


@part
def _contest(best: Any, owner: Any, pull: Any, atom: int, atoms: PlacedAtoms, alpha: float, positive: bool) -> Any:
    excess = ((pull if positive else magnitude(pull)) - alpha) * atoms.inverse_norms[atom]
    return where_above(excess, best, excess, best), where_above(excess, best, atom, owner)


@kernel
def strongest_atoms(
    residual: np.ndarray,
    atoms: PlacedAtoms,
    spans: np.ndarray,
    alpha: float,
    positive: bool,
    excesses: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Find, for each place in these spans, the atom whose correlation exceeds ``alpha`` most, and by how much."""
    width = lanes(residual) // 2
    for span in spans:
        for place in range(span[0], span[1], width):
            nothing = halves(load(residual, place))[0] * 0
            best = owner = nothing
            for first in range(0, len(atoms.energies), ATOMS_AT_ONCE):
                a = b = c = d = nothing
                taps = atoms.taps[first], atoms.taps[first + 1], atoms.taps[first + 2], atoms.taps[first + 3]
                for tap in range(len(atoms.tap_offsets)):
                    rolled()
                    values = halves(load(residual, place + atoms.tap_offsets[tap]))[0]
                    a, b = a + values * taps[0][tap], b + values * taps[1][tap]
                    c, d = c + values * taps[2][tap], d + values * taps[3][tap]
                best, owner = _contest(best, owner, a, first, atoms, alpha, positive)
                best, owner = _contest(best, owner, b, first + 1, atoms, alpha, positive)
                best, owner = _contest(best, owner, c, first + 2, atoms, alpha, positive)
                best, owner = _contest(best, owner, d, first + 3, atoms, alpha, positive)
            store(excesses, place, best)
            store(owners, place, owner)


@kernel
def local_peaks(values: np.ndarray, is_free: np.ndarray, neighbours: np.ndarray, least: float, out: np.ndarray) -> int:
    """List the free places whose value is above ``least`` and above their free neighbours'. A tie goes to the first."""
    count = 0
    for place in range(len(out)):
        value = values[np.uint64(place)]
        is_peak, at = value > least and is_free[np.uint64(place)], 0
        while is_peak and at < len(neighbours):
            other, at = place + neighbours[at], at + 1
            if 0 <= other < len(out) and is_free[other]:
                is_peak = values[other] < value or (values[other] == value and other > place)
        if is_peak:
            out[count] = place
            count += 1
    return count


@kernel
def merge_keys(keys: np.ndarray, values: np.ndarray, new: np.ndarray, out: np.ndarray, out_values: np.ndarray) -> int:
    """Merge the rising keys whose value is not zero with ``new`` ones, whose value is. Returns their number."""
    count = at = 0
    for i in range(len(keys) + 1):
        if i < len(keys) and values[i] == 0:
            continue
        while at < len(new) and (i == len(keys) or new[at] <= keys[i]):
            if i == len(keys) or new[at] < keys[i]:
                out[count], out_values[count], count = new[at], 0, count + 1
            at += 1
        if i < len(keys):
            out[count], out_values[count], count = keys[i], values[i], count + 1
    return count


@kernel
def add_windows(signal: np.ndarray, codes: Coefficients, run_offsets: np.ndarray, out: np.ndarray) -> None:
    """Add the signal's window at each coefficient, times that, to its atom's sum: (n_atoms, n_runs, run length)."""
    for i in range(len(codes.places)):
        sums, value = out[codes.atoms[i]], np.float64(codes.values[i])
        for run in range(len(run_offsets)):
            first, line = np.uint64(codes.places[i] + run_offsets[run]), sums[run]
            for at in range(np.uint64(len(line))):
                line[at] += value * signal[first + at]


@kernel
def add_pairs(codes: Coefficients, line_offsets: np.ndarray, out: np.ndarray) -> None:
    """Add the product of each two coefficients that overlap to ``out[first's atom, line, lag, second's atom]``.

    The second lies in a line of places that begins so far after the first's place, and is as long as ``out`` has lags.
    """
    n_codes, n_lags = len(codes.places), out.shape[2]
    for line in range(len(line_offsets)):
        near = 0
        for i in range(n_codes):
            start, sums, value = codes.places[i] + line_offsets[line], out[codes.atoms[i], line], codes.values[i]
            while near < n_codes and codes.places[near] < start:
                near += 1
            j = near
            while j < n_codes and codes.places[j] - start < n_lags:
                lag = np.uint64(codes.places[j] - start)
                sums[lag, np.uint64(codes.atoms[j])] += np.float64(value) * codes.values[j]
                j += 1


@kernel
def largest_alike(
    codes: Coefficients, line_offsets: np.ndarray, cosines: np.ndarray, least: float, out: np.ndarray
) -> None:
    """Point each coefficient at the largest one whose waveform has a cosine above ``least`` with its own.

    ``cosines`` is laid out as the sums of `add_pairs` are. ``out`` begins with each one pointing at itself.
    """
    n_codes, n_lags = len(codes.places), cosines.shape[2]
    for line in range(len(line_offsets)):
        near = 0
        for i in range(n_codes):
            start = codes.places[i] + line_offsets[line]
            while near < n_codes and codes.places[near] < start:
                near += 1
            j = near
            while j < n_codes and codes.places[j] - start < n_lags:
                size, best = abs(codes.values[j]), abs(codes.values[out[i]])
                cosine = cosines[codes.atoms[i], line, codes.places[j] - start, codes.atoms[j]]
                is_alike = (cosine if (codes.values[i] > 0) == (codes.values[j] > 0) else -cosine) > least
                if is_alike and (size > best or (size == best and j < out[i])):
                    out[i] = j
                j += 1
