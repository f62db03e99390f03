"""The checks on an autoencoder's arguments, and the defaults that follow from the others."""

import math
from typing import Any

import numpy as np

from featcore._base import InputError, check_choice, check_count, check_flag, check_number
from featcore._coding import ACTIVATIONS, Network
from featcore._learners.autoencoder.architecture import SELECTING, Architecture
from featcore._learners.autoencoder.sparse_problem import has_sparse_steps
from featcore._learners.autoencoder.weights import count_parameters
from featcore._model import Model

MAX_PARAMETERS = 2**30

_SMALL_ROWS, _SMALL_WORK = 2**15, 2**28
"""A job is small, and so goes to L-BFGS, up to this many rows, and rows times parameters."""

_PENALTIES_OF = {"rho": ("kl",), "beta": ("kl",), "alpha": ("l1", "jumprelu"), "k": SELECTING, "nested": SELECTING}
_SOLVER_OF = {"max_iter": "lbfgs", "max_epochs": "adam", "batch_size": "adam", "learning_rate": "adam"}


def check(given: Any) -> None:
    widths = _widths(given, 1)
    for width in widths or [given.n_components]:
        check_count("n_components, or each width in it,", width)
    if str(given.penalty).lower() in ("matryoshka", "nested"):
        raise InputError("a nested dictionary needs its sizes: set nested=(256, 1024), say, with penalty='batchtopk'")
    check_choice("penalty", "none" if given.penalty is None else given.penalty, ("none", "kl", "l1", *SELECTING))
    check_choice("activation", "relu" if given.activation is None else given.activation, ACTIVATIONS)
    check_choice("output_activation", given.output_activation, ("sigmoid", "relu", "identity"))
    check_choice("solver", given.solver, ("auto", "lbfgs", "adam"))
    for name in ("k", "max_iter", "batch_size"):
        check_count(name, getattr(given, name), optional=True)
    for name in ("beta", "alpha", "weight_decay", "tol", "validation_fraction"):
        check_number(name, getattr(given, name), optional=True)
    for name in ("rho", "max_epochs", "learning_rate"):
        check_number(name, getattr(given, name), zero=False, optional=True)
    for name in ("tied", "bias", "revive", "fine_tune", "sparse_output", "freeze_atoms"):
        check_flag(name, getattr(given, name))
    if (given.rho or 0) >= 1:
        raise InputError(f"rho is a mean activation, and must be below 1, not {given.rho!r}")
    if (given.learning_rate or 0) > 1:
        raise InputError(
            f"learning_rate is for rows of unit variance, and must be at most 1, not {given.learning_rate!r}"
        )
    if (given.validation_fraction or 0) > 0.5:
        raise InputError(f"validation_fraction must be at most 0.5, not {given.validation_fraction!r}")
    for name, penalties in _PENALTIES_OF.items():
        if getattr(given, name) is not None and given.penalty not in penalties:
            raise InputError(f"{name} needs penalty={' or '.join(map(repr, penalties))}, not {given.penalty!r}")
    if given.activation == "signed" and given.penalty not in SELECTING:
        raise InputError(f"activation='signed' needs penalty={' or '.join(map(repr, SELECTING))}")
    if given.k is not None and given.alpha is not None:
        raise InputError("k and alpha each set how sparse the codes are; take one of them out")
    for size in _nested(given):
        check_count("each size in nested", size)
    _check_depth(given, len(widths))
    if given.penalty == "kl" and given.activation not in (None, "sigmoid"):
        raise InputError(f"penalty='kl' needs activations from 0 to 1, which 'sigmoid' gives, not {given.activation!r}")
    asked = _solvers_asked_for(given)
    if len(asked) > 1:
        raise InputError(f"{asked['lbfgs']} is for L-BFGS and {asked['adam']} is for Adam; take one of them out")


def _check_depth(given: Any, depth: int) -> None:
    """Refuse the arguments that need one plain layer, if this is none."""
    if given.init is not None and given.penalty is None:
        raise InputError("init gives only the weights, so name the penalty too, such as 'topk', or 'none'")
    if given.freeze_atoms and (given.init is None or given.tied or depth > 1):
        raise InputError("freeze_atoms needs init, a model whose atoms are kept; and one layer that is not tied")
    if given.nested is not None or given.penalty in ("batchtopk", "jumprelu"):
        _check_sparse_steps(given, depth, "nested" if given.nested is not None else f"penalty={given.penalty!r}")


def _check_sparse_steps(given: Any, depth: int, what: str) -> None:
    """Refuse what `SparseProblem` does not serve, where nothing else does."""
    is_signed_by_size = given.activation != "identity" or given.penalty == "topk"
    faults = {
        "several layers": depth > 1,
        "tied=True": given.tied,
        "weight_decay": given.weight_decay,
        "L-BFGS": "lbfgs" in _solvers_asked_for(given),
        f"activation={given.activation!r}": given.activation == "sigmoid" or not is_signed_by_size,
        f"output_activation={given.output_activation!r}": given.output_activation != "identity",
    }
    if found := [name for name, is_there in faults.items() if is_there]:
        raise InputError(f"{what} cannot go with {found[0]}")


def architecture_of(given: Any, n_features: int, start: Model | None = None) -> Architecture:
    """Settle the defaults. A model to ``start`` from gives the widths and k, and with frozen atoms, the signs."""
    widths, penalty = tuple(map(int, _widths(given, n_features))), None if given.penalty == "none" else given.penalty
    if start and given.n_components is None:
        layers = start.coder.encoder if isinstance(start.coder, Network) else ()
        widths = tuple(len(layer.bias) for layer in layers) or (len(start.atoms),)
        _check_depth(given, len(widths))
    inherited = _nonzeros_of(start, given) if start and penalty in SELECTING and not given.k else None
    k = int(given.k or min(inherited or max(n_features // 10, 1), *widths)) if penalty in SELECTING else None
    if k and k > min(widths):
        raise InputError(f"k={k} units cannot be kept of a layer of {min(widths)}")
    if (nested := tuple(sorted({*map(int, _nested(given))} - {widths[0]}))) and nested[-1] > widths[0]:
        raise InputError(f"nested has a size of {nested[-1]:,}, and there are only {widths[0]:,} units")
    usual = "relu" if penalty in ("l1", *SELECTING) else "sigmoid"
    if start and penalty in SELECTING and _stays_signed(start, bool(given.freeze_atoms)):
        usual = "signed"
    architecture = Architecture(
        widths=widths,
        activation=given.activation or usual,
        output_activation=given.output_activation,
        tied=bool(given.tied),
        bias=bool(given.bias),
        penalty=penalty,
        rho=float(given.rho or 0.05),
        beta=_plain(given.beta),
        alpha=_plain(given.alpha),
        k=k,
        weight_decay=_plain(given.weight_decay),
        revive=bool(given.revive and not given.freeze_atoms),
        nested=nested,
        freeze_atoms=bool(given.freeze_atoms),
    )
    if (count := count_parameters(architecture, n_features)) > MAX_PARAMETERS:
        raise InputError(f"this autoencoder has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}")
    return architecture


def _nonzeros_of(start: Model, given: Any) -> int | None:
    """Return the non-zeros that a model was made for. One with thresholds must say, since they would be moved."""
    last = start.coder.encoder[-1] if isinstance(start.coder, Network) else None
    count = last.k or start.settings.get("learner", {}).get("k") if last else getattr(start.coder, "n_nonzero", None)
    if not (count or given.alpha is not None) and last and last.threshold is not None:
        raise InputError("init does not say how many non-zeros its thresholds were trained for; give k")
    return count


def _stays_signed(start: Model, is_frozen: bool) -> bool:
    """Say whether codes need both signs: as a network's had, or because atoms that had them cannot be turned round."""
    if isinstance(start.coder, Network):
        activation = start.coder.encoder[-1].activation
        return activation == "signed" or (is_frozen and activation == "identity")
    return is_frozen and not start.coder._is_nonnegative


def solver_of(given: Any, architecture: Architecture, shape: tuple[int, int]) -> str:
    small = shape[0] <= _SMALL_ROWS and shape[0] * count_parameters(architecture, shape[1]) <= _SMALL_WORK
    return next(iter(_solvers_asked_for(given)), "lbfgs" if small and architecture.k is None else "adam")


def batch_size_of(given: Any, architecture: Architecture) -> int:
    """Return the rows of Adam's first batches."""
    # A batch must see each unit fire several times, or its mean activation is mostly chance.
    return int(given.batch_size or max(256, math.ceil(10 / architecture.rho) if architecture.penalty == "kl" else 0))


def learning_rate_of(given: Any, architecture: Architecture, n_features: int, is_trained: bool) -> float:
    """Return Adam's rate.

    Sparse steps bear a higher one while each unit fires several times in a batch, unless thresholds must keep up.
    """
    usual = 0.03
    if has_sparse_steps(architecture) and architecture.k and not architecture.freeze_atoms:
        most = 0.04 if architecture.penalty == "jumprelu" else 0.07
        usual = min(max(0.5 * math.sqrt(architecture.k / architecture.widths[0]), usual), most)
    return float(given.learning_rate or (0.01 if is_trained else usual) / math.sqrt(n_features))


def _solvers_asked_for(given: Any) -> dict[str, str]:
    """Return the solvers that the arguments ask for, each with an argument that asks for it."""
    asked = {solver: name for name, solver in _SOLVER_OF.items() if getattr(given, name) is not None}
    return asked if given.solver == "auto" else {**asked, given.solver: f"solver={given.solver!r}"}


def _widths(given: Any, n_features: int) -> list[Any]:
    return _listed(n_features if given.n_components is None else given.n_components)


def _nested(given: Any) -> list[Any]:
    return _listed(() if given.nested is None else given.nested)


def _listed(sizes: Any) -> list[Any]:
    return list(sizes) if isinstance(sizes, list | tuple) or np.ndim(sizes) == 1 else [sizes]


def _plain(number: Any) -> float | None:
    return None if number is None else float(number)
