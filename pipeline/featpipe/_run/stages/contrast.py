"""Settling how each patch's own mean and contrast are taken away."""

from functools import partial

import numpy as np

from featcore._engine import MIXED_BLOCKS, Rows, mixed_blocks
from featcore._model import EPSILON_SHARE, ContrastNormalization
from featpipe._cluster import DaskEngine, StageContext
from featpipe._config import Patches


def settle_contrast(context: StageContext, rows: Rows, patches: Patches, seed: int) -> ContrastNormalization | None:
    """Return the normalisation that ``[patches]`` asks for. The default ε is measured on a few blocks of the rows."""
    if not patches.normalize_contrast:
        return ContrastNormalization(True, None) if patches.remove_mean else None
    if patches.contrast_epsilon is not None:
        return ContrastNormalization(patches.remove_mean, float(patches.contrast_epsilon))
    blocks = mixed_blocks(rows.shape, seed, 0)[:MIXED_BLOCKS]
    total, count = DaskEngine(context, rows).reduce(
        partial(_energy, ContrastNormalization(patches.remove_mean, None)), blocks
    )
    return ContrastNormalization(patches.remove_mean, float(EPSILON_SHARE * total / max(count, 1)))


def _energy(contrast: ContrastNormalization, rows: np.ndarray, start: int) -> np.ndarray:
    return np.array([np.nansum(np.square(contrast.apply(rows), dtype=np.float64)), (~np.isnan(rows)).sum()])
