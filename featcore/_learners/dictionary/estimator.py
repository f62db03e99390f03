"""`DictionaryLearning`: the arguments, their checks, and the fitted attributes."""

import dataclasses
import os
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from featcore import _files
from featcore._base import (
    MAX_SQUARE,
    InputError,
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_own_memory,
    check_square,
    serial_blas,
    thread_count,
)
from featcore._coding import Coder, Lasso, PreparedCache, SoftThreshold, check_coder, slow_message
from featcore._engine import Engine, Rows, State, as_matrix, checked, given_held_out, seed_of
from featcore._learners.base import CodingEstimator, Estimator, Footprint, LearnerTraits
from featcore._learners.dictionary import memory
from featcore._learners.dictionary.gradient_statistics import MAX_QUADRATIC_ATOMS
from featcore._learners.dictionary.initial_atoms import dct
from featcore._learners.dictionary.learner import DictionaryLearner
from featcore._learners.dictionary.restarts import Restarts, best_start, disagreement_message
from featcore._learners.dictionary.row_group_learner import RowGroupLearner
from featcore._learners.dictionary.rules import DictionaryState, UpdateRules
from featcore._learners.dictionary.schedule import Schedule
from featcore._model import Model, load
from featcore._torch import to_host, using_device

MAX_ATOMS = 2**18

_NAMED_STARTS = ("rows", "extremes", "dct")

_COPIES = 8
"""Of a wide dictionary's atoms in float64: in states, statistics, messages and checkpoints."""


class DictionaryLearning(CodingEstimator):
    """Learn a dictionary D in which each sample x has a sparse code z, with ``x ≈ zD``.

    Training minimises the mean of the coder's objective, ``½‖x − zD‖²`` plus its penalty. It alternates between
    encoding a batch with D fixed and updating D to fit the codes.

    Parameters
    ----------
    n_components
        The number of atoms. By default it is taken from ``init``, or else from the coder's groups or weights, or else
        it is the number of features.
    coder
        The sparse coding method: any `Coder`. The default is `Lasso`, with an ``alpha`` chosen from the data. Its
        arguments can be set as nested parameters, as in ``set_params(coder__alpha=...)``.
    update
        How the dictionary is updated. ``"constrained"`` minimises ``‖X − ZD‖²`` with each atom's norm at most
        ``max_norm``. ``"ridge"`` minimises ``‖X − ZD‖² + (ridge/2)‖D‖²``, which with ``ridge=0`` is the method of
        optimal directions (MOD). ``"ksvd"`` is K-SVD, which refits each atom together with its coefficients, on all
        samples at once.
    ridge
        The penalty weight for ``update="ridge"``. It is relative to the error summed over the whole dataset, not to the
        mean error.
    max_norm
        The upper bound on the atoms' norms for ``update="constrained"``: one number, or one per atom. If the coder has
        ``sum_to_one``, the atoms are unbounded.
    positive_atoms
        Constrain the atoms to be non-negative. It needs ``update="constrained"``.
    init
        The initial dictionary: ``"rows"`` (samples of the data), ``"extremes"``, ``"dct"`` (cosines), an array of
        atoms, a `Model` or the path of a model file. ``"extremes"`` takes the most extreme samples, which in a mixture
        are the pure materials. With it, only unused and duplicate atoms are replaced.
    n_init
        The number of restarts, each initialised from different samples. The dictionary with the lowest held-out
        objective is kept, with a warning if the restarts found different atoms. `partial_fit` and warm starts do not
        restart.
    max_epochs
        The maximum number of passes over the data. It may be a fraction.
    batch_size
        The number of samples per update. ``"auto"`` grows the batches as more samples are seen. ``"full"`` makes one
        update per epoch.
    tol
        The tolerance for early stopping. Training stops when the held-out objective has not improved by this fraction
        for one epoch, or for the last third of training if that is longer. ``None`` or 0 always runs ``max_epochs``.
    validation_fraction
        The fraction of the samples to hold out, up to 16,384 samples.
    replace_atoms
        Whether to replace unused and duplicate atoms, by splitting heavily used ones.
    sparse_output
        Whether `transform` returns a ``scipy.sparse.csr_array`` instead of a dense array.
    random_state
        The seed for all random choices.
    n_jobs
        The number of threads; all cores by default. The result does not depend on it.
    device
        Where to train and encode, such as ``"cpu"`` or ``"cuda"``. See `encode`.
    verbose
        With 1, `fit` prints its progress, the objective and the time left once a second; with 2, after every step.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The dictionary, one atom per row.
    coder_
        The coder, with its defaults replaced by the values that were used.
    history_ : dict of arrays
        The training curves. Per step: ``rows`` (samples seen so far), and the batch's ``objective`` and mean
        ``n_nonzero``. At the start and per epoch: ``held_out_rows`` (samples seen so far) and ``held_out_objective``.
    n_components_, n_iter_, n_replaced_ : int
        The numbers of atoms, of steps taken, and of atoms replaced or split.
    init_objectives_, init_agreement_ : (n_init,)
        For each restart, its held-out objective, and the fraction of the final atoms that it also found.
    """

    n_init: int = 1
    _has_device = True
    _row_groups: ArrayLike | None = None  # only while `fit` runs
    _later_arguments: ClassVar = {"n_init": 1}

    def __init__(
        self,
        n_components: int | None = None,
        *,
        coder: Coder | None = None,
        update: Literal["constrained", "ridge", "ksvd"] = "constrained",
        ridge: float = 0.0,
        max_norm: ArrayLike = 1.0,
        positive_atoms: bool = False,
        init: Any = "rows",
        n_init: int = 1,
        max_epochs: float = 100,
        batch_size: int | Literal["auto", "full"] = "auto",
        tol: float | None = 1e-3,
        validation_fraction: float = 0.1,
        replace_atoms: bool = True,
        sparse_output: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.coder = coder
        self.update = update
        self.ridge = ridge
        self.max_norm = max_norm
        self.positive_atoms = positive_atoms
        self.init = init
        self.n_init = n_init
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.tol = tol
        self.validation_fraction = validation_fraction
        self.replace_atoms = replace_atoms
        self.sparse_output = sparse_output
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def fit(
        self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None, row_groups: ArrayLike | None = None
    ) -> Self:
        """Learn the dictionary from ``X``, of shape (n_samples, n_features), and return the estimator.

        ``mask`` is True where a value was observed. ``row_groups`` gives each sample a label, and samples with the same
        label use the same atoms, as in `encode`. With ``row_groups``, all of ``X`` is read into memory. ``y`` is
        ignored.
        """
        self._row_groups = row_groups
        try:
            return self._fit_rows(self._rows(X, reset=True, mask=mask))
        finally:
            del self._row_groups

    def transform(
        self, X: ArrayLike, *, mask: ArrayLike | None = None, lazy: bool = False, row_groups: ArrayLike | None = None
    ) -> Any:
        """Encode ``X``, and return codes of shape (n_samples, n_components).

        ``mask``, ``lazy`` and ``row_groups`` are as in `encode`. The codes are dense unless ``sparse_output`` is set.
        """
        if row_groups is None:
            return super().transform(X, mask=mask, lazy=lazy)
        model, rows = self.to_model(), cast(Any, self._rows(X, reset=False, mask=mask))
        codes = model.encode(rows, n_jobs=self.n_jobs, lazy=lazy, device=self._device, row_groups=row_groups)
        return codes if self.sparse_output else codes.toarray()

    def partial_fit(self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None) -> Self:
        """Update the dictionary with one pass over the batch ``X``, and return the estimator.

        It continues from `fit` or from earlier calls. ``mask`` is True where a value was observed.
        """
        self.check_arguments()
        fitted = self.__sklearn_is_fitted__()
        rows = self._rows(X, reset=not fitted, mask=mask)
        if rows.shape[0] == 0:
            return self
        if self.n_init > 1 and not fitted:
            raise InputError("a stream is seen only once, so it has one start; use fit for n_init, or leave it out")
        learner = self._one_start(rows, self._seed if fitted else None)
        if self.update == "ksvd":
            raise InputError("update='ksvd' needs all rows at once, so it cannot learn from a stream")
        if fitted and learner.schedule.n_atoms != self.n_components_:
            raise InputError(f"the stream began with n_components={self.n_components_}; use fit to start again")
        state, new_coder = (self._state, self._coder != learner.rules.coder) if fitted else (None, False)
        with serial_blas(), using_device(self._device):
            state = learner.stream(state, rows, thread_count(self.n_jobs), new_coder)
        self.set_fitted(learner, state, rows)
        return self

    def fit_transform(
        self, X: ArrayLike, y: object = None, *, mask: ArrayLike | None = None, row_groups: ArrayLike | None = None
    ) -> Any:
        more: dict[str, Any] = (
            {} if row_groups is None else {"row_groups": row_groups}
        )  # which a subclass's methods may not take
        return self.fit(X, mask=mask, **more).transform(X, mask=mask, **more)

    def _takes_mask(self, fitting: bool) -> bool:
        return True

    def _given_coder(self) -> Coder:
        coder = Lasso() if self.coder is None else self.coder
        check_coder(coder)
        return coder

    def make_learner(self, rows: Rows) -> DictionaryLearner | Restarts:
        learner = self._one_start(rows)
        if self._row_groups is not None:
            learner.rules.coder._check_row_groups()
            if self.update == "ksvd":
                raise InputError("update='ksvd' refits each row's coefficients apart, so it takes no row_groups")
            learner = RowGroupLearner.of(learner, rows, self._row_groups, thread_count(self.n_jobs))
        return learner if self.n_init == 1 else Restarts(learner, int(self.n_init))

    def _one_start(self, rows: Rows, seed: int | None = None) -> DictionaryLearner:
        if rows.shape[0] == 0:
            raise InputError("there is nothing to learn from: there are no rows")
        given, coder = self._given_atoms(rows.shape[1]), self._given_coder()
        n_atoms = int(self.n_components or ((coder._n_atoms or rows.shape[1]) if given is None else len(given)))
        coder._check_count(n_atoms)
        self._check_size(n_atoms)
        if n_atoms > MAX_SQUARE:
            copies = _COPIES + 2 * (self.n_init - 1)
            check_own_memory(copies * 8 * n_atoms * rows.shape[1], f"{n_atoms:,} atoms of {rows.shape[1]:,} features")
        if given is not None and len(given) != n_atoms:
            raise InputError(f"init has {len(given)} atoms, but n_components is {n_atoms}")
        if isinstance(self.init, str) and self.init == "dct":
            given = dct(n_atoms, rows.shape[1])
        rules = UpdateRules(
            coder=coder,
            update=self.update,
            ridge=float(self.ridge),
            bounds=self._bounds(n_atoms),
            positive_atoms=bool(self.positive_atoms),
            init=given,
            replace_atoms=bool(self.replace_atoms),
            n_features=rows.shape[1],
            dtype=rows.dtype,
            has_missing=rows.has_missing,
            diagonal=self._is_diagonal(n_atoms),
            from_extremes=isinstance(self.init, str) and self.init == "extremes",
        )
        whole = self.update == "ksvd"
        batch_size = "full" if whole else self.batch_size if isinstance(self.batch_size, str) else int(self.batch_size)
        seed = seed_of(self.random_state) if seed is None else seed
        share, n_given = self.validation_fraction, given_held_out(rows)
        schedule = Schedule(
            rows.shape, n_atoms, seed, batch_size, self.max_epochs, share, whole, n_given, self._start is not None
        )
        return DictionaryLearner(rules, schedule, self.tol or None, self._in_run)

    def continue_from(self, model: Model, replace_atoms: bool) -> None:
        self._start_from(model)
        self.n_init = 1
        self.init, self.replace_atoms, coder = model.atoms, replace_atoms, self._given_coder()
        if coder._open_arguments and type(model.coder) is type(coder):
            settled = model.coder._arguments()
            self.coder = dataclasses.replace(coder, **{name: settled[name] for name in coder._open_arguments})

    def memory_needed(self, learner: DictionaryLearner | Restarts, rows: Rows) -> int:
        return memory.shared_bytes(_first_start(learner), rows)

    def _footprint(self, learner: DictionaryLearner | Restarts, rows: Rows) -> Footprint:
        return memory.footprint(_first_start(learner), rows)

    def check_arguments(self) -> None:
        check_count("n_components", self.n_components, optional=True)
        check_count("n_init", self.n_init)
        if self.n_init > 1 and not (isinstance(self.init, str) and self.init == "rows"):
            raise InputError("n_init needs init='rows', since any other init is the same for every start")
        check_choice("update", self.update, ("constrained", "ridge", "ksvd"))
        check_number("ridge", self.ridge)
        check_number("max_epochs", self.max_epochs, zero=False)
        check_number("tol", self.tol, optional=True)
        check_number("validation_fraction", self.validation_fraction)
        for name in ("positive_atoms", "replace_atoms", "sparse_output"):
            check_flag(name, getattr(self, name))
        if isinstance(self.batch_size, str):
            check_choice("batch_size, unless it is a count,", self.batch_size, ("auto", "full"))
        else:
            check_count("batch_size", self.batch_size)
        if self.validation_fraction > 0.5:
            raise InputError(f"validation_fraction must be at most 0.5, not {self.validation_fraction!r}")
        if self.ridge and self.update != "ridge":
            raise InputError(f"ridge={self.ridge!r} needs update='ridge', not {self.update!r}")
        if self.update != "constrained" and (self.positive_atoms or not np.array_equal(self.max_norm, 1)):
            raise InputError(f"max_norm and positive_atoms need update='constrained', not {self.update!r}")
        if self.update == "ksvd" and not isinstance(self.batch_size, str):
            raise InputError("update='ksvd' refits from all rows at once, so it takes no batch_size")
        self._check_size(self.n_components or 0)
        if isinstance(self.coder, Coder):
            self._check_structure(self.coder)

    def _check_structure(self, coder: Coder) -> None:
        if self.n_components:
            coder._check_count(self.n_components)
        if coder._is_structured and self.update == "ksvd":
            raise InputError(f"update='ksvd' refits one atom at a time, which {coder} does not allow")
        if coder._sums_to_one and getattr(coder, "weights", None) is not None:
            raise InputError(
                "with sum_to_one, atoms have no bound and would grow to escape their weights; leave those out"
            )
        if coder._sums_to_one and not np.array_equal(self.max_norm, 1):
            raise InputError("with sum_to_one, atoms are in the rows' units and have no bound; leave max_norm out")

    def _is_diagonal(self, n_atoms: int) -> bool:
        return n_atoms > MAX_QUADRATIC_ATOMS and self.update == "constrained" and self.batch_size != "full"

    def _check_size(self, n_atoms: int) -> None:
        if n_atoms > MAX_ATOMS:
            raise InputError(f"{n_atoms:,} atoms are too many; the limit is {MAX_ATOMS:,}")
        if not self._is_diagonal(n_atoms):
            check_square(n_atoms, "atoms", "Learn fewer, or leave update and batch_size at their defaults.")

    def _advice_beforehand(self, rows: Rows) -> str | None:
        return slow_message(self._given_coder(), self.n_components or 0, rows)

    def _check_out_of_core(self) -> None:
        if self.update == "ksvd":
            raise InputError(
                "update='ksvd' is sequential and works only in memory, in DictionaryLearning; use 'constrained' here"
            )

    def _model_files(self) -> dict[str, str | os.PathLike[str]]:
        is_path = isinstance(self.init, str | os.PathLike) and self.init not in _NAMED_STARTS
        return {"init": self.init} if is_path else {}

    def _bounds(self, n_atoms: int) -> np.ndarray:
        bounds = np.asarray(self.max_norm, dtype=object)
        if bounds.shape not in ((), (n_atoms,)):
            raise InputError(f"max_norm must be one number, or one for each of the {n_atoms} atoms")
        for bound in bounds.flat:
            check_number("max_norm", bound, zero=False)
        return np.full(n_atoms, bounds, np.float64)

    def _given_atoms(self, n_features: int) -> np.ndarray | None:
        init = self.init
        if isinstance(init, str) and init in _NAMED_STARTS:
            return None
        if isinstance(init, str | os.PathLike):
            if not _files.kind_of(_files.absolute(init)):
                raise InputError(
                    f"init must be 'rows', 'extremes', 'dct', atoms or a model file, and there is no file {str(init)!r}"
                )
            init = load(init)
        if isinstance(init, Estimator):
            init = init.to_model()
        atoms = as_matrix(init.atoms if isinstance(init, Model) else init, "init")
        if len(atoms) == 0 or atoms.shape[1] != n_features:
            raise InputError(f"init must have the shape (n_components, {n_features}), not {atoms.shape}")
        return checked(atoms, np.dtype(np.float64), "init", 0)

    def set_fitted(self, learner: DictionaryLearner | Restarts, state: State, rows: Rows) -> None:
        states, learner = learner.states(state) if isinstance(learner, Restarts) else [state], _first_start(learner)
        state, self.init_objectives_, self.init_agreement_ = best_start(states, not learner.rules.coder._is_nonnegative)
        now = DictionaryState.of(state)
        self._state, self._seed, self._cache = state, learner.schedule.seed, PreparedCache()
        self.components_ = to_host(now.atoms.astype(rows.dtype))
        self._coder, self.coder_ = learner.rules.coder, learner.rules.settled_coder(now)
        self.n_components_, self.n_iter_, self.n_replaced_ = len(now.atoms), len(now.steps), now.replaced
        names = "rows", "objective", "n_nonzero", "held_out_rows", "held_out_objective"
        self.history_ = dict(zip(names, [*now.steps.T, *now.scores.T], strict=True))

    def advice(self, learner: DictionaryLearner | Restarts, state: State, engine: Engine) -> list[str | None]:
        disagreement = disagreement_message(self.init_objectives_, self.init_agreement_)
        return [*_first_start(learner).advice(engine, self._state), disagreement]

    def make_model(self) -> Model:
        return Model(self.components_, self.coder_)

    def _history(self) -> dict[str, np.ndarray]:
        return self.history_

    def _n_replaced(self) -> int:
        return self.n_replaced_

    @classmethod
    def _traits(cls, model: Model) -> LearnerTraits:
        return LearnerTraits(
            spends_atoms_on_mean=not model.settings["learner"].get("positive_atoms"),
            seeks_sparse_atoms=True,
            reconstructs=not isinstance(model.coder, SoftThreshold),
        )


def _first_start(learner: DictionaryLearner | Restarts) -> DictionaryLearner:
    return learner.learner if isinstance(learner, Restarts) else learner
