"""Settling how each patch's own mean and contrast are taken away."""

from functools import partial

import numpy as np

from featcore._engine import MIXED_BLOCKS, Rows, mixed_blocks
from featcore._model import EPSILON_SHARE, ContrastNormalization
from featpipe._cluster import DaskEngine, StageContext
from featpipe._data import PatchSpec


def settle_contrast(context: StageContext, rows: Rows, spec: PatchSpec, seed: int) -> ContrastNormalization | None:
    """Return the normalisation that ``[patches]`` asks for. The default ε is measured on a few blocks of the rows."""
    if not (patches := spec.patches).normalize_contrast:
        return spec.contrast(None) if patches.remove_mean else None
    if patches.contrast_epsilon is not None:
        return spec.contrast(float(patches.contrast_epsilon))
    blocks = mixed_blocks(rows.shape, seed, 0)[:MIXED_BLOCKS]
    total, count = DaskEngine(context, rows).reduce(partial(_energy, spec.contrast(None)), blocks)
    return spec.contrast(float(EPSILON_SHARE * total / max(count, 1)))


def _energy(contrast: ContrastNormalization, rows: np.ndarray, start: int) -> np.ndarray:
    return np.array([np.nansum(np.square(contrast.apply(rows), dtype=np.float64)), (~np.isnan(rows)).sum()])
