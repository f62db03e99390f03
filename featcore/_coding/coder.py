"""The `Coder` interface, which the built-in coders, networks and other packages' coders all implement."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from featcore._base import InputError, construct
from featcore._coding.arguments import comparable, from_stored, plain_value, shown_value, to_stored
from featcore._coding.atom_groups import AtomGroups
from featcore._coding.batches import times_matrix, to_csr
from featcore._coding.memory import CoderBytes, gram_encoder_bytes
from featcore._engine import Rows
from featcore._kernels import CodeBatch

EncodeFunction = Callable[..., sparse.csr_array]
"""``encode(rows, mask=None)``, as `Coder.prepare` returns it."""


@dataclass(frozen=True, eq=False, repr=False)
class Coder(ABC):
    """The base class of the sparse coding methods, which compute each sample's code for given atoms.

    To add one, subclass it as a frozen dataclass and implement `prepare`. The fields are the coder's arguments, in run
    files and in model files. Each may be a number, a string, a bool, None, a numeric array, or a list or a tuple of
    those. Coders of one class with equal arguments compare equal. Register the class in the entry-point group
    `featcore.coders` so that run files and model files can name it.
    """

    _takes_any_atoms: ClassVar[bool] = True
    """False for a network, which is trained together with its atoms, and takes no missing values."""

    _shrinks: ClassVar[bool] = False
    """Whether it minimises a penalty on the coefficients' size, so that an atom's length bears on the objective."""

    _is_built_in: ClassVar[bool] = False
    """Whether featcore itself defines the class, so that it is known to leave the atoms as they are."""

    _later_arguments: ClassVar[tuple[str, ...]] = ()
    """Those that are stored only when they are set, so that models and runs without them keep their ids."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._is_built_in = cls.__module__.startswith(f"{__package__}.")
        # @dataclass writes these only into a class that lacks them, and its own would fail on arrays.
        for name in ("__eq__", "__hash__", "__repr__"):
            setattr(cls, name, getattr(cls, name))

    @abstractmethod
    def prepare(self, atoms: np.ndarray) -> EncodeFunction:
        """Precompute what depends only on the atoms, and return a function ``encode(rows, mask=None)``.

        ``atoms`` has shape (n_components, n_features). The function receives ``rows`` of shape (n_rows, n_features),
        finite and in float32 or float64, and must return a ``scipy.sparse.csr_array`` of shape (n_rows, n_components).
        ``mask`` is passed only if values may be missing. It is True where a value was observed, and the missing values
        are 0 in ``rows``.

        The function is called from several threads at once. ``atoms`` and ``rows`` are the coder's own copies.
        """

    def cost(self, codes: sparse.csr_array) -> np.ndarray:
        """Return the penalty that the objective adds to ``½‖x − zD‖²``, with shape (n_samples,). By default it is 0."""
        return np.zeros(codes.shape[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Coder) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        given, defaults = self._arguments(), {each.name: each.default for each in dataclasses.fields(self)}
        shown = [
            f"{name}={shown_value(value)}"
            for name, value in given.items()
            if comparable(value) != comparable(defaults[name])
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _arguments(self) -> dict[str, Any]:
        return {each.name: plain_value(getattr(self, each.name)) for each in dataclasses.fields(self) if each.init}

    def _recorded_arguments(self) -> dict[str, Any]:
        given = self._arguments().items()
        is_unset = {name: (value is None or value is False) and name in self._later_arguments for name, value in given}
        return {name: value for name, value in given if not is_unset[name]}

    def _identity(self) -> tuple[Any, ...]:
        return type(self), comparable(list(self._arguments().values()))

    # What follows suits any coder, and the built-in ones refine it.

    def _to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the arguments as a model file holds them: JSON, and the tensors that it refers to."""
        tensors: dict[str, np.ndarray] = {}
        given = self._recorded_arguments().items()
        return {name: to_stored(value, f"coder.{name}", tensors) for name, value in given}, tensors

    @classmethod
    def _from_stored(cls, arguments: dict[str, Any], tensors: dict[str, np.ndarray]) -> Self:
        """Rebuild a coder from a model file, and take its own tensors out of ``tensors``."""
        return construct(cls, {name: from_stored(value, tensors) for name, value in arguments.items()})

    @property
    def _format_version(self) -> int:
        """The first version of the model file that can hold it, if it is built in."""
        return 1

    def _check_atoms(self, atoms: np.ndarray) -> None:
        """Refuse atoms that this coder cannot be used with."""
        self._check_count(len(atoms))

    def _check_count(self, n_atoms: int) -> None:
        if (own := self._n_atoms) not in (None, n_atoms):
            raise InputError(f"{self} is for {own:,} atoms, and there are {n_atoms:,}")

    @property
    def _n_atoms(self) -> int | None:
        """The number of atoms that its arguments are for, if they are for any one."""
        return None

    @property
    def _is_structured(self) -> bool:
        """Whether it has groups, weights or a constraint, so that no atom can be treated apart from the rest."""
        return False

    @property
    def _sums_to_one(self) -> bool:
        """Whether a row's coefficients do, so that the atoms are in the rows' units."""
        return False

    def _atom_groups(self, n_atoms: int) -> AtomGroups | None:
        """Return the groups in which it uses so many atoms, if it has any."""
        return None

    def _check_row_groups(self) -> None:
        """Refuse to code groups of rows, unless it has a `_joint_encoder`."""
        raise InputError(f"row_groups needs the coder OMP or Lasso, not {self}")

    def _joint_encoder(self, atoms: np.ndarray) -> Any:
        """Return the `JointEncoder` for groups of rows that share their atoms."""
        raise NotImplementedError

    def _joint_cost(self, codes: CodeBatch, starts: np.ndarray, n_atoms: int) -> float:
        """Sum the penalty over groups of rows."""
        return self._total_cost(codes, n_atoms)

    def _with_defaults(self, n_features: int) -> Self:
        """Return this coder with the defaults that follow from the rows' width filled in."""
        return self

    @property
    def _open_arguments(self) -> tuple[str, ...]:
        """The arguments that were left out, and whose defaults depend on the rows' values."""
        return ()

    def _choose_arguments(self, sample: np.ndarray, atom_norm: float) -> dict[str, float]:
        """Return the arguments that may depend on the rows: as given, or else to suit this sample."""
        return {}

    @property
    def _is_nonnegative(self) -> bool:
        """Whether no coefficient is below zero, so that an atom's negative is a different atom."""
        return False

    def _max_nonzeros(self, n_atoms: int, n_features: int) -> int:
        """Estimate the most non-zeros in a row's code, by which tasks are sized."""
        return n_atoms

    def _usual_nonzeros(self, n_atoms: int, n_features: int) -> int:
        """Estimate the non-zeros in a row's code, by which memory is estimated."""
        return self._max_nonzeros(n_atoms, n_features)

    def _working_bytes(self, n_atoms: int, rows: Rows, n_rows: int) -> CoderBytes:
        """Estimate the memory that it takes to code so many of these rows, beside them and their codes."""
        return gram_encoder_bytes(n_atoms, rows, n_rows, lean=True)

    def _total_cost(self, codes: CodeBatch, n_atoms: int) -> float:
        """Sum `cost` over a batch."""
        costs = np.asarray(self.cost(to_csr(codes, n_atoms)), np.float64)
        if costs.size != len(codes.status) and costs.any():
            raise InputError(
                f"the cost of {self} must be one number for each of {len(codes.status):,} rows, not {costs.shape}"
            )
        return float(costs.sum())

    def _decode(self, codes: Any, atoms: np.ndarray) -> np.ndarray:
        """Reconstruct rows from their sparse or dense codes."""
        return times_matrix(codes, atoms)

    def _to_torch(self, atoms: np.ndarray) -> Any:
        """Return a module with ``encode`` and ``decode``, or None if it can code only in NumPy."""
        return None

    def _advice_when_empty(self, sample: np.ndarray, atoms: np.ndarray) -> str:
        """Say what to change when nearly every code is zero."""
        return "Are these rows in the units that the model was trained in?"

    def _advice_when_wide(self, n_atoms: int, dtype: np.dtype) -> str | None:
        """Say what to change if so many atoms put it on a slow path."""
        return None

    def _advice_when_unfinished(self) -> str:
        """Say what to change when rows have run out of steps."""
        return "Ask for sparser codes"


def working_bytes(coder: Coder | None, n_atoms: int, rows: Rows, n_rows: int) -> CoderBytes:
    """Estimate the memory that a coder takes for so many of these rows. None stands for one that is not known yet."""
    return (
        coder._working_bytes(n_atoms, rows, n_rows) if coder else gram_encoder_bytes(n_atoms, rows, n_rows, lean=True)
    )


def check_coder(coder: object) -> None:
    """Refuse anything but a coder that works with whichever atoms it is given."""
    if not (isinstance(coder, Coder) and coder._takes_any_atoms):
        raise InputError(f"coder must be a coder such as OMP(n_nonzero=10) or Lasso(alpha=0.1), not {coder!r}")
    check_coder_class(type(coder))


@cache
def check_coder_class(kind: type[Coder]) -> None:
    """Refuse a class with arguments that a model file would lose."""
    fields = {each.name for each in dataclasses.fields(kind) if each.init}
    if others := [name for name in inspect.signature(kind).parameters if name not in fields]:
        raise InputError(
            f"the argument {others[0]!r} of {kind.__name__} is not a field, so a model would not store it; "
            "make the class a frozen dataclass, with an annotated field for each argument"
        )
