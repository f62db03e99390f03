"""A coder together with its atoms: the one way in which learners, models and runs code rows."""

from abc import ABC, abstractmethod
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from featcore._base import InputError, ProcessLocks, serial_blas
from featcore._coding.atoms import writable_view
from featcore._coding.batches import from_csr, to_csr
from featcore._coding.coder import Coder, EncodeFunction
from featcore._engine import ArrayRows
from featcore._kernels import CodeBatch
from featcore._torch import is_on_device, to_host, wanted_device


class Encoder(ABC):
    """Codes rows against fixed atoms. It is the function that a built-in coder's `prepare` returns.

    Beside the public call it has `code`, which trusts its rows and also says how each row ended.
    """

    def __init__(self, atoms: np.ndarray) -> None:
        self.atoms = atoms

    def __call__(self, rows: ArrayLike, mask: ArrayLike | None = None) -> sparse.csr_array:
        given = ArrayRows.of(rows, mask)
        if given.shape[1] != self.atoms.shape[1]:
            raise InputError(f"the atoms have {self.atoms.shape[1]} features, and these rows have {given.shape[1]}")
        return to_csr(self.code(given.read(0, given.shape[0]), given.has_missing), len(self.atoms))

    @abstractmethod
    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        """Code rows that have been checked. With ``has_missing``, a NaN is a missing value."""


class JointEncoder(Encoder):
    """Can also code groups of rows that share their atoms."""

    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        return self.code_groups(rows, np.arange(len(rows) + 1), has_missing)

    @abstractmethod
    def code_groups(self, rows: np.ndarray, starts: np.ndarray, has_missing: bool = False) -> CodeBatch:
        """Code rows that are sorted by group. ``starts`` says where each group begins, and the last ends."""


class _CheckedEncoder(Encoder):
    """Wraps any other function that `prepare` returns, and checks its codes before a kernel or a store trusts them."""

    def __init__(self, atoms: np.ndarray, coder: Coder, encode: EncodeFunction) -> None:
        super().__init__(atoms)
        self._coder, self._encode = coder, encode

    def code(self, rows: np.ndarray, has_missing: bool = False) -> CodeBatch:
        shape = len(rows), len(self.atoms)
        if len(rows) == 0:
            return from_csr(sparse.csr_array(shape, dtype=rows.dtype))
        if has_missing:
            observed = ~np.isnan(rows)
            found = self._encode(np.where(observed, rows, 0), mask=observed)
        else:
            found = self._encode(rows.copy())  # which may be the user's array
        is_matrix = sparse.issparse(found) or isinstance(found, np.ndarray)
        if not is_matrix or found.shape != shape or found.dtype.kind not in "biuf":
            gave = f"{found.dtype} of the shape {found.shape}" if is_matrix else f"a {type(found).__name__}"
            raise InputError(f"{self._coder} must give a csr_array of real numbers of the shape {shape}, not {gave}")
        codes = sparse.csr_array(found, dtype=rows.dtype, copy=True)
        try:
            codes.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"{self._coder} gave a malformed csr_array: {error}") from None
        codes.sum_duplicates()
        if not np.isfinite(codes.data).all():
            raise InputError(f"{self._coder} gave codes that hold NaN or infinity")
        codes.eliminate_zeros()
        return from_csr(codes)


class PreparedCoder:
    """Codes rows against fixed atoms. Threads may share it.

    `Coder.prepare` is called on first use, and what it made is never pickled. So this travels to a worker at the size
    of its atoms, and is prepared again there.
    """

    def __init__(self, atoms: np.ndarray, coder: Coder) -> None:
        self.atoms, self.coder = atoms if is_on_device(atoms) else writable_view(atoms), coder
        self._encoder: Encoder | None = None
        self._joint: JointEncoder | None = None
        self._locks = ProcessLocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedCoder, (self.atoms, self.coder)

    def code(self, rows: np.ndarray, has_missing: bool = False, starts: np.ndarray | None = None) -> CodeBatch:
        """Code rows that have been checked. With ``has_missing``, a NaN is a missing value.

        With ``starts``, the rows from each to the next share their atoms.
        """
        with serial_blas():
            if starts is None:
                return self.encoder().code(rows, has_missing)
            with self._locks.mine():
                joint = self._joint = self._joint or self.coder._joint_encoder(to_host(self.atoms))
            return joint.code_groups(rows, starts, has_missing)

    def encoder(self) -> Encoder:
        """Return what the coder has prepared."""
        with self._locks.mine():
            if self._encoder is None:
                made = self.coder.prepare(self.atoms if self.coder._is_built_in else np.array(self.atoms))
                if not callable(made):
                    raise InputError(
                        f"{type(self.coder).__name__}.prepare must return a function encode(rows, mask=None)"
                    )
                is_trusted = isinstance(made, Encoder) and made.atoms.shape == self.atoms.shape
                self._encoder = cast(Encoder, made) if is_trusted else _CheckedEncoder(self.atoms, self.coder, made)
            return self._encoder

    def total_cost(self, codes: CodeBatch, starts: np.ndarray | None = None) -> float:
        """Sum the coder's penalty over a batch, whose rows may have been coded in groups."""
        if starts is not None:
            return self.coder._joint_cost(codes, starts, len(self.atoms))
        return self.coder._total_cost(codes, len(self.atoms))

    def objective(self, rows: np.ndarray, codes: sparse.csr_array) -> float:
        """Sum ``½‖x − decoded‖²`` and the penalty over the rows. A missing value has no error."""
        error = float(np.nansum(np.square(rows - self.coder._decode(codes, self.atoms))))
        return error / 2 + self.total_cost(from_csr(codes))

    @property
    def max_nonzeros(self) -> int:
        """The most non-zeros in a row's code, as a rule."""
        return max(self.coder._max_nonzeros(*self.atoms.shape), self.usual_nonzeros)

    @property
    def usual_nonzeros(self) -> int:
        return self.coder._usual_nonzeros(*self.atoms.shape)


class PreparedCache:
    """Keeps the latest `PreparedCoder` for as long as its coder, its device and its atoms' values stay the same.

    Atoms may be changed in place, as when one is switched off to see its effect. A copy or a pickle of this is empty.
    """

    def __init__(self) -> None:
        self._latest: tuple[bytes, PreparedCoder] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedCache, ()

    def reuse(self, new: PreparedCoder) -> PreparedCoder:
        """Return an earlier one that is equal to this, if there is one."""
        if not new.coder._takes_any_atoms:  # a network prepares nothing
            return new
        with serial_blas(), np.errstate(all="ignore"):
            mark = (new.atoms @ np.cos(np.arange(new.atoms.shape[1], dtype=new.atoms.dtype))).tobytes()
        mark += wanted_device().encode()
        latest = self._latest
        if latest is None or latest[0] != mark or latest[1].coder != new.coder:
            latest = self._latest = mark, PreparedCoder(new.atoms.copy(), new.coder)  # which nobody else can change
        return latest[1]
