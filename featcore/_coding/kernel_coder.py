"""What the built-in coders have in common, and what the greedy and the penalised ones each add to that."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from featcore import _torch
from featcore._base import InputError, check_count, check_number
from featcore._coding.atoms import checked_atoms, norms_of, reciprocal, typical_norm
from featcore._coding.coder import Coder, EncodeFunction
from featcore._coding.device_encoder import SearchEncoder
from featcore._coding.encoding import encode
from featcore._coding.gram_encoder import GramEncoder
from featcore._coding.gram_limit import gram_bytes, gram_fits
from featcore._coding.memory import CoderBytes, gram_encoder_bytes
from featcore._coding.prepared import Encoder
from featcore._coding.solver import KernelSolver
from featcore._engine import Rows
from featcore._kernels import CodeBatch, StoppingRule

Total = Callable[[np.ndarray], Any]
"""Adds up a value for each non-zero coefficient: over each row, or over all rows."""


@dataclass(frozen=True)
class KernelCoder(Coder, KernelSolver):
    """Codes with a Numba kernel, through a `GramEncoder`; or on a device, with a search in PyTorch."""

    def prepare(self, atoms: np.ndarray) -> EncodeFunction:
        device = None if self._is_structured else _torch.current_device()  # those have no search in PyTorch
        atoms = atoms if device and _torch.is_on_device(atoms) else checked_atoms(_torch.to_host(atoms))
        self._check_count(len(atoms))
        if self._open_arguments:  # which `encode` settles from the rows of each call
            return lambda rows, mask=None: encode(rows, atoms, self, mask=mask, n_jobs=1)
        settled = self._with_defaults(atoms.shape[1])
        return settled._device_encoder(atoms) if device else settled._native_encoder(atoms)

    def _native_encoder(self, atoms: np.ndarray) -> Encoder:
        return GramEncoder(atoms, self)

    def _device_encoder(self, atoms: np.ndarray) -> Encoder:
        return SearchEncoder(atoms, self._search(*atoms.shape))

    def _to_torch(self, atoms: np.ndarray) -> Any:
        if type(self).prepare is not KernelCoder.prepare:  # a subclass codes in a way of its own
            return None
        return None if self._is_structured else _torch.SearchingCoder(atoms, self._search(*atoms.shape))

    def _check_row_groups(self) -> None:
        if type(self).prepare is not KernelCoder.prepare:
            raise InputError(f"row_groups would pass over {type(self).__name__}'s own prepare")
        if type(self)._joint_encoder is Coder._joint_encoder:
            super()._check_row_groups()

    def _search(self, n_atoms: int, n_features: int) -> "_torch.BatchSearch":
        """Return its counterpart in PyTorch."""
        raise NotImplementedError

    def cost(self, codes: sparse.csr_array) -> np.ndarray:
        codes = sparse.csr_array(codes, copy=True)
        codes.eliminate_zeros()
        n_rows = codes.shape[0]
        owners = np.repeat(np.arange(n_rows), np.diff(codes.indptr))
        return self._penalty(codes.data, codes.indices, lambda values: np.bincount(owners, values, n_rows))

    def _total_cost(self, codes: CodeBatch, n_atoms: int) -> float:
        if type(self).cost is not KernelCoder.cost:  # a subclass has a penalty of its own
            return super()._total_cost(codes, n_atoms)
        return float(self._penalty(codes.data, codes.indices, partial(np.sum, dtype=np.float64)))

    @abstractmethod
    def _penalty(self, coefficients: np.ndarray, atoms: np.ndarray, total: Total) -> Any:
        """Return what non-zero coefficients of these atoms add to the objective, added up by ``total``."""

    def _max_nonzeros(self, n_atoms: int, n_features: int) -> int:
        return min(n_atoms, n_features, 32) if self._uses_gram else n_atoms

    def _working_bytes(self, n_atoms: int, rows: Rows, n_rows: int) -> CoderBytes:
        is_lean = not self._uses_gram or (_torch.wanted_device() != _torch.NATIVE and not self._is_structured)
        return gram_encoder_bytes(n_atoms, rows, n_rows, is_lean)

    def _advice_when_empty(self, sample: np.ndarray, atoms: np.ndarray) -> str:
        found = np.nan_to_num(sample) @ (atoms * reciprocal(norms_of(atoms))[:, None]).T
        strongest = float(np.median((found if self._is_nonnegative else np.abs(found)).max(axis=1)))
        if strongest > 0:
            return self._suggest_setting(sample, strongest, typical_norm(atoms))
        return f"A typical row has no {'positive ' * self._is_nonnegative}correlation with any atom."

    @abstractmethod
    def _suggest_setting(self, sample: np.ndarray, strongest: float, atom_norm: float) -> str:
        """Suggest a setting that gives non-zero codes, given a typical row's best correlation with a unit atom."""


@dataclass(frozen=True)
class GreedyCoder(KernelCoder):
    """Takes one atom at a time until a stopping rule is met."""

    n_nonzero: int | None = None
    tol: float | None = None

    def __post_init__(self) -> None:
        check_count("n_nonzero", self.n_nonzero, optional=True)
        check_number("tol", self.tol, optional=True)

    def _stop(self) -> StoppingRule:
        count = 2**62 if self.n_nonzero is None else min(int(self.n_nonzero), 2**62)
        return StoppingRule(count, -math.inf if self.tol is None else float(self.tol), 0.0)

    def _penalty(self, coefficients: np.ndarray, atoms: np.ndarray, total: Total) -> Any:
        # Under tol the error is fixed by design, and better atoms show as shorter codes.
        return float(self.tol or 0) / 2 * total(np.ones(len(coefficients)))

    def _usual_nonzeros(self, n_atoms: int, n_features: int) -> int:
        return min(int(self.n_nonzero), n_atoms) if self.n_nonzero else self._max_nonzeros(n_atoms, n_features)

    def _with_defaults(self, n_features: int) -> Self:
        if self.n_nonzero is not None or self.tol is not None:
            return self
        return dataclasses.replace(self, n_nonzero=max(1, n_features // 10))

    def _suggest_setting(self, sample: np.ndarray, strongest: float, atom_norm: float) -> str:
        energy = typical_norm(sample) ** 2
        if self.tol is not None and self.tol > energy / 2:
            return f"A typical row's squared norm is {energy:.3g}; try tol={energy / 10:.2g}."
        return "The atoms hardly correlate with the rows."

    def _advice_when_unfinished(self) -> str:
        return "Raise tol, or set n_nonzero"

    def _advice_when_wide(self, n_atoms: int, dtype: np.dtype) -> str | None:
        if gram_fits(n_atoms, dtype) or _torch.wanted_device() != _torch.NATIVE:
            return None
        return (
            f"{self} is slow with {n_atoms:,} atoms, because their Gram matrix of "
            f"{gram_bytes(n_atoms, dtype) / 2**30:,.1f} GiB is past the limit, by default a quarter of the memory."
        )


@dataclass(frozen=True)
class PenalisedCoder(KernelCoder):
    """Sets the codes' sparsity by a weight, ``alpha``."""

    alpha: float | None = None

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, optional=True)

    def _alpha(self) -> float:
        if self.alpha is None:
            raise InputError(f"{self} needs its alpha, since there are no rows to choose one from")
        return float(self.alpha)

    def _alpha_for(self, threshold: float, atom_norm: float) -> float:
        """Return the alpha under which a lone atom is used once its correlation, at unit norm, passes ``threshold``."""
        return threshold * atom_norm

    @property
    def _open_arguments(self) -> tuple[str, ...]:
        return ("alpha",) if self.alpha is None else ()

    def _choose_arguments(self, sample: np.ndarray, atom_norm: float) -> dict[str, float]:
        if self.alpha is not None:
            return {"alpha": float(self.alpha)}
        threshold = typical_norm(sample) * self._default_threshold(sample.shape[1])
        return {"alpha": float(f"{self._alpha_for(threshold, atom_norm):.6g}")}

    def _default_threshold(self, n_features: int) -> float:
        """Return a little more than a unit atom's correlation with an unrelated unit row, ``1/√n_features``."""
        return min(1.2 / math.sqrt(n_features), 0.25)

    def _suggest_setting(self, sample: np.ndarray, strongest: float, atom_norm: float) -> str:
        return (
            f"A typical row's largest correlation with an atom is {strongest * atom_norm:.3g}; "
            f"try alpha={self._alpha_for(strongest / 4, atom_norm):.2g}."
        )

    def _advice_when_unfinished(self) -> str:
        return "Raise alpha"
