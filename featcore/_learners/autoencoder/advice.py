"""What to tell the user about a trained autoencoder."""

from typing import cast

import numpy as np

from featcore._coding import Network, PreparedCoder, to_csr
from featcore._learners.autoencoder.objective import AutoencoderProblem
from featcore._learners.base import NotConvergedWarning
from featcore._model import Model

_RANGES = {"sigmoid": (0, 1), "relu": (0, np.inf)}


def not_converged(solver: str, n_iter: int) -> NotConvergedWarning:
    if solver == "lbfgs":
        return NotConvergedWarning(
            f"The autoencoder did not converge in {n_iter:,} iterations. Raise max_iter, or tol."
        )
    return NotConvergedWarning(
        f"The autoencoder did not converge in {n_iter:,} steps: its objective was still falling. "
        "Raise max_epochs, or tol."
    )


def about_rows(model: Model, problem: AutoencoderProblem, sample: np.ndarray, threads: int) -> list[str]:
    architecture, rows = problem.architecture, sample[: 512 if problem.is_wide else 4_096]
    spread = float(rows.var(axis=0, dtype=np.float64).sum())
    output = cast(Network, model.coder).decoder[-1].activation
    if output in _RANGES and np.square(rows - np.clip(rows, *_RANGES[output]), dtype=np.float64).sum() > (
        0.01 * spread * len(rows)
    ):
        return [
            f"The rows run from {rows.min():.3g} to {rows.max():.3g}, beyond what output_activation={output!r} "
            "can give. Rescale them, or use 'identity'."
        ]
    codes = to_csr(PreparedCoder(model.atoms, model.coder).code(model.preprocessing.apply(rows)), len(model.atoms))
    error = float(np.square(model.decode(codes) - rows, dtype=np.float64).sum()) / len(rows)
    if error < 0.97 * spread or len(rows) < 20:
        return []
    changes = []
    if architecture.alpha and architecture.has_thresholds:
        changes.append("lower alpha, or give k in its place")
    elif architecture.alpha:
        changes.append(f"leave alpha out for a default of {problem.suited_alpha():.2g}")
    changes += [f"lower {name}" for name in ("beta", "weight_decay") if getattr(architecture, name)]
    change = ", or ".join(changes) or "try more steps, a wider code, or for Adam a lower learning_rate"
    return [f"The autoencoder explains next to none of the variance; {change}."]
