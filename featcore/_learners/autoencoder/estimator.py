"""`SparseAutoencoder`: the arguments, and the fitted attributes."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from featcore._base import InputError, check_own_memory, serial_blas, thread_count
from featcore._coding import CODERS, Network
from featcore._engine import Engine, Learner, Rows, Sample, State, given_held_out, seed_of
from featcore._learners.autoencoder import arguments
from featcore._learners.autoencoder.advice import about_rows, not_converged
from featcore._learners.autoencoder.architecture import SELECTING, Architecture
from featcore._learners.autoencoder.layerwise import LayerwiseTraining
from featcore._learners.autoencoder.objective import AutoencoderProblem
from featcore._learners.autoencoder.sparse_problem import has_sparse_steps, judged_rows
from featcore._learners.autoencoder.starting import FirstWeights, check_start, first_weights
from featcore._learners.autoencoder.stream import AutoencoderStream, FittedNetwork
from featcore._learners.autoencoder.weights import check_layers, count_parameters, network_as_type
from featcore._learners.base import CodingEstimator, Footprint, LearnerTraits, refuse_missing
from featcore._learners.descent import FullBatchLbfgs, MiniBatchAdam, adam_bytes, lbfgs_bytes, shares_wide_steps
from featcore._model import ORIGIN, Affine, Model, Preprocessing, as_model
from featcore._torch import using_device

_MANY_WEIGHTS, _COPIES = 2**28, 4
"""Past so many, the least that the driver needs is checked too: a few copies of them, some in float64."""


class SparseAutoencoder(CodingEstimator):
    """Learn an encoder ``h = activation(xW + b)`` and a decoder ``x̂ = output_activation(hD + c)``.

    It lowers the mean of ``½‖x̂ − x‖²``, plus the penalty, plus ``½·weight_decay·(‖W‖² + ‖D‖²)``.
    Strengths that are given are in the rows' own units; those left out follow the data's scale.

    Parameters
    ----------
    n_components
        The width of the code; by default, of a row. A tuple of widths stacks layers, the code's last.
    penalty
        ``None`` is plain compression. ``"kl"`` adds ``beta·Σ KL(rho ‖ mean of h_j)``. ``"l1"`` adds
        ``alpha‖h‖₁``. ``"topk"`` keeps each row's ``k`` largest activations. ``"batchtopk"`` keeps ``k`` a row on
        average over a batch, and then codes by one threshold. ``"jumprelu"`` learns a threshold for each unit: under
        the penalty ``alpha‖h‖₀``, or else for ``k`` non-zeros on average.
    rho, beta, alpha, k
        Each for its own penalty. By default ``rho`` is 0.05, and ``k`` a tenth of the features.
    nested
        Sizes, such as ``(256, 1024)``. The first so many units must also reconstruct by themselves (Matryoshka), and
        the error is the mean over all sizes. It needs one of the three penalties that take ``k``.
    init
        Any model, its path or a fitted estimator, for the same raw rows. Training starts from its network if that has
        units of this kind, and otherwise from its atoms. It gives the defaults of ``n_components`` and ``k``, but not
        the ``penalty``.
    freeze_atoms
        Keep the atoms of ``init``, and train only the encoder and the biases.
    tied
        Whether W is ``Dᵀ``. For sigmoid units and an unbounded output, that over the rows' mean variance.
    activation
        ``"sigmoid"``, ``"relu"``, ``"identity"``, or ``"signed"``: the identity, with units kept for their size. By
        default sigmoid without a penalty and for ``"kl"``, signed for frozen atoms whose codes were, and else ReLU.
    output_activation
        ``"identity"``; or ``"sigmoid"`` for rows within 0 and 1, or ``"relu"`` for rows that are never negative.
    bias
        Whether there are b and c.
    weight_decay
        By default none, but for sigmoid units under ``"kl"`` or ``"l1"``, which need some.
    solver
        ``"lbfgs"`` uses all rows for a step, and ``"adam"`` mini-batches. ``"auto"`` takes the one
        whose arguments are given, and otherwise L-BFGS for a small job without top-k.
    max_iter
        For L-BFGS: the most iterations; 2,000 by default.
    max_epochs, batch_size, learning_rate
        For Adam. By default at most 100 passes, or 20,000 steps if that is more; batches of 256 rows
        that grow on a long run; and a rate that suits the width of a row.
    tol
        L-BFGS stops when ten iterations lower the objective by less than this share (1e-5). Adam slows
        to a stop once the last third of training has lowered the held-out objective by less (0.01).
    validation_fraction
        The share of rows that is held out, up to 16,384 rows. By default 0.1 for Adam, and none for L-BFGS.
    revive
        Point rarely used units at the rows that are reconstructed worst.
    fine_tune
        Train a stack as a whole, after its layers have been trained one by one.
    sparse_output
        Whether `transform` returns a ``csr_array``.
    random_state, n_jobs
        A seed, and a number of threads (all cores by default). The result does not depend on ``n_jobs``.
    device
        Where it learns and codes, as in `encode`.
    verbose
        As for `DictionaryLearning`.

    Attributes
    ----------
    components_ : (n_components, n_features)
        D. For a stack, the product of the decoder's matrices.
    encoder_, decoder_ : lists of (weight, bias)
        Layer by layer, ``activation(rows @ weight + bias)``, from ``X − mean_`` and back to it.
    mean_ : (n_features,)
        Zero without biases, or with a bounded output.
    solver_ : str
    history_ : dict of arrays
        Of the last phase: ``rows`` seen and the ``objective``, which for Adam is on the held-out rows.
        Adam also has a ``training_objective``, of 2,048 training rows.
    n_components_, n_iter_, n_revived_ : int
        The code's width; the last phase's iterations or steps; units that were started afresh.
    converged_ : bool
        Never after `partial_fit`, whose ``history_`` scores rows before it learns from them.
    """

    _stream: AutoencoderStream | None = None
    _fitted_rows: tuple[int, State | None] = (0, None)
    """The number of the rows that `fit` took, and their moments. An older pickle lacks them."""

    _lineage: Mapping[str, Any] = MappingProxyType({})
    """The settings that its model has from ``init``."""

    _has_device = True
    _later_arguments: ClassVar = {"nested": None, "init": None, "freeze_atoms": False}

    def __init__(
        self,
        n_components: int | Sequence[int] | None = None,
        *,
        penalty: Literal["kl", "l1", "topk", "batchtopk", "jumprelu", "none"] | None = None,
        rho: float | None = None,
        beta: float | None = None,
        alpha: float | None = None,
        k: int | None = None,
        nested: Sequence[int] | None = None,
        init: Any = None,
        freeze_atoms: bool = False,
        tied: bool = False,
        activation: Literal["sigmoid", "relu", "identity", "signed"] | None = None,
        output_activation: Literal["identity", "sigmoid", "relu"] = "identity",
        bias: bool = True,
        weight_decay: float | None = None,
        solver: Literal["auto", "lbfgs", "adam"] = "auto",
        max_iter: int | None = None,
        max_epochs: float | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        tol: float | None = None,
        validation_fraction: float | None = None,
        revive: bool = True,
        fine_tune: bool = True,
        sparse_output: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.n_components = n_components
        self.penalty = penalty
        self.rho = rho
        self.beta = beta
        self.alpha = alpha
        self.k = k
        self.nested = nested
        self.init = init
        self.freeze_atoms = freeze_atoms
        self.tied = tied
        self.activation = activation
        self.output_activation = output_activation
        self.bias = bias
        self.weight_decay = weight_decay
        self.solver = solver
        self.max_iter = max_iter
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.tol = tol
        self.validation_fraction = validation_fraction
        self.revive = revive
        self.fine_tune = fine_tune
        self.sparse_output = sparse_output
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def check_arguments(self) -> None:
        arguments.check(self)

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from the next rows of a stream, in batches of any size, going on from `fit` or from earlier calls.

        It always uses Adam, and holds no rows out. It keeps a sample of the stream, of about 64 MiB, and replays it
        less and less as the stream grows. ``max_epochs`` fixes how often a row is used on average: 1 replays nothing.
        """
        self.check_arguments()
        fitted = self.__sklearn_is_fitted__()
        rows = self._rows(X, reset=not fitted)
        if rows.shape[0] == 0:
            return self
        earlier = FittedNetwork(self._network, self.mean_, *self._fitted_rows) if fitted else None
        if (stream := self._stream) is None:
            stream = AutoencoderStream(seed_of(self.random_state), earlier, init := self._init_model)
            self._lineage = _lineage_of(init)
        with serial_blas(), using_device(self._device):
            if stream.learn(self, rows, thread_count(self.n_jobs)):
                self._set_network(*stream.result())
                self.history_, self.n_iter_, self.n_revived_ = stream.progress()
                self.solver_, self.converged_ = "adam", False
        self._stream = stream
        return self

    def make_learner(self, rows: Rows) -> LayerwiseTraining:
        refuse_missing(rows, "an autoencoder")
        if rows.shape[0] < 2:
            raise InputError(f"an autoencoder needs at least 2 rows, and there is {rows.shape[0]} sample to learn from")
        architecture, first = self._settled(rows)
        adam = arguments.solver_of(self, architecture, rows.shape) == "adam"
        if (count := count_parameters(architecture, rows.shape[1])) > _MANY_WEIGHTS:
            check_own_memory(_COPIES * count * rows.dtype.itemsize, f"{count:,} weights")
        held = 0.1 * adam if self.validation_fraction is None else self.validation_fraction
        seed = seed_of(self.random_state)
        n_units = max(architecture.widths)
        if has_sparse_steps(architecture):  # one worker holds the sample, so it has no more rows than reviving needs
            n_units = judged_rows(architecture, rows.shape[1]) // 32
        sample = Sample.for_learner(rows.shape, seed, n_units, held, given_held_out(rows))
        solver = partial(self._adam if adam else self._lbfgs, sample, rows.dtype)
        return LayerwiseTraining(architecture, sample, bool(self.fine_tune), solver, *first)

    def _settled(self, rows: Rows) -> tuple[Architecture, FirstWeights]:
        """Return the architecture for such rows, and the weights that it starts from, if they are given."""
        if self._start:
            network = cast(Network, self._start.coder)
            return arguments.architecture_of(self, rows.shape[1], self._init_model and self._start), FirstWeights(
                network
            )
        architecture = arguments.architecture_of(self, rows.shape[1], model := self._init_model)
        if model is None:
            return architecture, FirstWeights()
        check_start(model, architecture, rows)
        return architecture, first_weights(model, architecture, rows)

    @property
    def _init_model(self) -> Model | None:
        return None if self.init is None else as_model(self.init)

    def _model_files(self) -> dict[str, str | os.PathLike[str]]:
        return {"init": self.init} if isinstance(self.init, str | os.PathLike) else {}

    def _recorded_arguments(self) -> dict[str, Any]:
        found = super()._recorded_arguments()
        return found if self.nested is None else found | {"nested": [int(size) for size in np.ravel(self.nested)]}

    def continue_from(self, model: Model, replace_atoms: bool) -> None:
        self._start_from(model)
        self.revive, n_features = replace_atoms, model.atoms.shape[1]
        check_layers(
            cast(Network, model.coder), arguments.architecture_of(self, n_features, self._init_model and model)
        )

    def memory_needed(self, learner: LayerwiseTraining, rows: Rows) -> int:
        architecture, sample, width = learner.architecture, learner.sample, rows.shape[1]
        count, n_units = count_parameters(architecture, width), max(architecture.widths)
        n_rows = min(judged_rows(architecture, width), sample.size - sample.n_held)
        starting = n_rows * (4 * width + 2 * n_units) * rows.dtype.itemsize
        if arguments.solver_of(self, architecture, rows.shape) == "adam":
            if has_sparse_steps(architecture):  # its codes are never dense
                shares = shares_wide_steps(*self._budget_and_batch(architecture, sample))
                return adam_bytes(rows, sample, count, 3 * n_rows * width * rows.dtype.itemsize, True, shares)
            return adam_bytes(rows, sample, count, starting)
        return lbfgs_bytes(rows, sample, count, count, starting)

    def _footprint(self, learner: LayerwiseTraining, rows: Rows) -> Footprint:
        architecture = learner.architecture
        gradients = 3 * count_parameters(architecture, rows.shape[1]) * rows.dtype.itemsize
        return Footprint(gradients, architecture.widths[-1], architecture.k or architecture.widths[-1])

    def _lbfgs(self, sample: Sample, dtype: np.dtype, problem: AutoencoderProblem) -> Learner:
        return FullBatchLbfgs(
            problem, sample, dtype, int(self.max_iter or 2_000), 1e-5 if self.tol is None else self.tol
        )

    def _budget_and_batch(self, architecture: Architecture, sample: Sample) -> tuple[int, int]:
        """Return the most rows that Adam may see, and those of its first batches."""
        size = min(arguments.batch_size_of(self, architecture), sample.n_train)
        budget = self.max_epochs * sample.n_train if self.max_epochs else max(100 * sample.n_train, 20_000 * size)
        return math.ceil(budget), size

    def _adam(self, sample: Sample, dtype: np.dtype, problem: AutoencoderProblem) -> Learner:
        budget, size = self._budget_and_batch(problem.architecture, sample)
        rate = arguments.learning_rate_of(
            self, problem.architecture, len(problem.scaling.mean), problem.start is not None
        )
        tol = 0.01 if self.tol is None else self.tol
        return MiniBatchAdam(problem, sample, dtype, budget, size, self.batch_size is None, rate, tol)

    def set_fitted(self, learner: LayerwiseTraining, state: State, rows: Rows) -> None:
        states = learner.states(state)
        trainings = learner.trainings(states)
        self._set_network(learner.network(states), learner.origin(states), rows.dtype)
        self._lineage = _lineage_of(self._init_model)
        self._stream, self._fitted_rows = None, (rows.shape[0], states[0])
        problem, last = trainings[-1]
        self.solver_ = "adam" if "n_steps" in last else "lbfgs"
        objectives = zip(
            ("objective", "training_objective"), last["history"].T[1:] * problem.scaling.scale**2, strict=False
        )
        self.history_ = {"rows": last["history"][:, 0], **dict(objectives)}
        self.n_iter_ = int(last.get("n_steps", len(last["history"])))
        self.n_revived_ = sum(int(state["revived"]) for _, state in trainings)
        self.converged_ = all(state["converged"] for _, state in (trainings[-1:] if problem.start else trainings))

    def _set_network(self, network: Network, origin: np.ndarray, dtype: np.dtype) -> None:
        self._network = network_as_type(network, dtype)
        self.encoder_ = [(layer.weight, layer.bias) for layer in self._network.encoder]
        self.decoder_ = [(layer.weight, layer.bias) for layer in self._network.decoder]
        self.components_, self.mean_ = self._network._atoms(), origin
        self.n_components_ = len(self.components_)

    def advice(self, learner: LayerwiseTraining, state: State, engine: Engine) -> list[Any]:
        problem = learner.trainings(learner.states(state))[-1][0]
        notes = engine.on_selection(learner.sample, partial(about_rows, self.make_model(), problem))
        return [None if self.converged_ else not_converged(self.solver_, self.n_iter_), *notes]

    def make_model(self) -> Model:
        widths = {"n_components": [len(bias) for _, bias in self.encoder_]} if len(self.encoder_) > 1 else {}
        centring = Preprocessing(affine=Affine.shift(self.mean_) if self.mean_.any() else None)
        settings = {**self._lineage, "learner": self._lineage.get("learner", {}) | widths}
        return Model(self.components_, self._network, settings=settings, preprocessing=centring)

    def _history(self) -> dict[str, np.ndarray]:
        return self.history_

    def _n_replaced(self) -> int:
        return self.n_revived_

    @classmethod
    def _traits(cls, model: Model) -> LearnerTraits:
        return LearnerTraits(seeks_sparse_atoms=model.settings["learner"].get("penalty") in SELECTING)


def _lineage_of(init: Model | None) -> dict[str, Any]:
    """Record which model was the start, and which language model and hook it was imported for."""
    if init is None:
        return {}
    named = {"learner": {"init": init.id}} if CODERS.name_of(type(init.coder)) else {}  # or else it has no id
    return named | {name: keys for name, keys in init.settings.items() if name == ORIGIN}
