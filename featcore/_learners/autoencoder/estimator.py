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
    """Train a sparse autoencoder: encoder ``h = activation(xW + b)`` and decoder ``x̂ = output_activation(hD + c)``.

    Training minimises the mean of ``½‖x̂ − x‖²``, plus the sparsity penalty, plus ``½·weight_decay·(‖W‖² + ‖D‖²)``.
    Penalty weights that you give are in the units of the data. Their defaults adapt to its scale.

    Parameters
    ----------
    n_components
        The number of hidden units; by default, the number of features. A tuple of widths gives a stacked autoencoder,
        whose last layer is the code.
    penalty
        How the codes are made sparse. ``None`` adds no penalty. ``"kl"`` adds ``beta·Σ KL(rho ‖ mean of h_j)``.
        ``"l1"`` adds ``alpha‖h‖₁``. ``"topk"`` keeps each sample's ``k`` largest activations. ``"batchtopk"`` keeps an
        average of ``k`` per sample over each training batch, and afterwards encodes with a single threshold.
        ``"jumprelu"`` learns a threshold per unit, either under the penalty ``alpha‖h‖₀`` or, without ``alpha``, to
        give ``k`` non-zeros on average.
    rho
        The target mean activation for ``"kl"``; 0.05 by default.
    beta
        The weight of the ``"kl"`` penalty.
    alpha
        The weight of the ``"l1"`` or ``"jumprelu"`` penalty.
    k
        The number of active units per sample for ``"topk"``, ``"batchtopk"`` and ``"jumprelu"``. The default is a tenth
        of the number of features.
    nested
        The prefix sizes of a Matryoshka autoencoder, such as ``(256, 1024)``. The first 256 units, and the first 1,024,
        must then also reconstruct the input on their own, and the error is averaged over all sizes. It needs one of the
        three penalties that take ``k``.
    init
        A model to start from, trained on the same raw features: a `Model`, its path or a fitted estimator. Training
        starts from its network if that has the same kind of units, and otherwise from its atoms. It sets the defaults
        of ``n_components`` and ``k``, but ``penalty`` must still be given.
    freeze_atoms
        Keep the atoms of ``init`` fixed, and train only the encoder and the biases.
    tied
        Whether to tie the weights, so that W is ``Dᵀ``. With sigmoid units and an unbounded output, W is ``Dᵀ`` divided
        by the data's mean variance.
    activation
        The hidden units' activation: ``"sigmoid"``, ``"relu"``, ``"identity"`` or ``"signed"``, which is the identity
        with units selected by absolute value. The default is sigmoid for no penalty and for ``"kl"``, and otherwise
        ReLU. For the penalties that take ``k``, it is ``"signed"`` if ``init`` has signed units, or if its atoms are
        frozen and its codes can be negative.
    output_activation
        The decoder's activation: ``"identity"``, ``"sigmoid"`` for data between 0 and 1, or ``"relu"`` for non-negative
        data.
    bias
        Whether to learn the biases b and c.
    weight_decay
        The weight of the ℓ2 penalty on W and D. By default there is none, except for sigmoid units under ``"kl"`` or
        ``"l1"``, which need some.
    solver
        ``"lbfgs"`` is full-batch L-BFGS, and ``"adam"`` is mini-batch Adam. ``"auto"`` picks the solver whose arguments
        you gave. If you gave none, it picks L-BFGS for small problems without top-k, and otherwise Adam.
    max_iter
        The maximum number of L-BFGS iterations; 2,000 by default.
    max_epochs
        The maximum number of passes over the data for Adam. The default is 100, or 20,000 steps if that is more.
    batch_size
        The number of samples per Adam step. By default it starts at 256 (more for ``"kl"`` with a small ``rho``), and
        grows during a long fit.
    learning_rate
        Adam's learning rate. The default depends on the number of features.
    tol
        The stopping tolerance, as a fraction of the objective. L-BFGS stops when ten iterations improve the objective
        by less (default 1e-5). Adam slows to a stop once the last third of training has improved the held-out objective
        by less (default 0.01).
    validation_fraction
        The fraction of the samples to hold out, up to 16,384 samples. The default is 0.1 for Adam, and 0 for L-BFGS.
    revive
        Whether to reinitialise rarely active units towards the samples with the largest reconstruction error.
    fine_tune
        Whether to train a stacked autoencoder end to end, after training it layer by layer.
    sparse_output
        Whether `transform` returns a ``scipy.sparse.csr_array`` instead of a dense array.
    random_state
        The seed for all random choices.
    n_jobs
        The number of threads; all cores by default. The result does not depend on it.
    device
        Where to train and encode, such as ``"cpu"`` or ``"cuda"``. See `encode`.
    verbose
        With 1, `fit` prints its progress once a second; with 2, after every step.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The decoder's weights D. For a stacked autoencoder, the product of the decoder's matrices.
    encoder_, decoder_ : lists of (weight, bias)
        The layers, each of which computes ``activation(input @ weight + bias)``. The encoder takes ``X − mean_``, and
        the decoder reconstructs it.
    mean_ : (n_features,)
        The mean that is subtracted before encoding. It is zero with ``bias=False`` or a bounded output activation.
    solver_ : str
        The solver that was used, ``"lbfgs"`` or ``"adam"``.
    history_ : dict of arrays
        The curves of the last training phase: ``rows`` (samples seen so far) and ``objective``. For Adam, ``objective``
        is on the held-out samples, and ``training_objective`` on 2,048 training samples. After `partial_fit`, samples
        are scored before they are trained on.
    n_components_, n_iter_, n_revived_ : int
        The numbers of units in the code, of iterations or steps in the last phase, and of units reinitialised.
    converged_ : bool
        Whether training converged. It is always False after `partial_fit`.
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
        """Train on the batch ``X``, which may have any number of samples, and return the estimator.

        It continues from `fit` or from earlier calls, always uses Adam, and holds no samples out. It keeps a replay
        buffer of about 64 MiB of past samples, and replays less as the stream grows. ``max_epochs`` sets how often a
        sample is used on average, so 1 turns replay off.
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
