"""A TIFF page's samples as the grey or the colours that a viewer shows."""

from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

SAMPLES = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,  # the JPEG codec gives RGB
    PHOTOMETRIC.SEPARATED: 4,
}
"""In a pixel, before alpha."""


def is_known(page: Any) -> bool:
    decoded = page.photometric != PHOTOMETRIC.YCBCR or page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    return page.photometric in SAMPLES and decoded


def has_alpha(page: Any) -> bool:
    return bool(page.extrasamples) and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED


def holds_bands(page: Any) -> bool:
    """Say whether a page's samples are taken as stored: a viewer would drop some, or could not blend them."""
    kind, alpha = page.dtype.kind, has_alpha(page)
    is_ink = page.photometric == PHOTOMETRIC.SEPARATED
    if kind in "iu" and page.dtype.itemsize > 2 and (alpha or is_ink):  # which have no full scale
        return True
    if kind == "i" and (is_ink or (alpha and page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA)):
        return True
    # tifffile calls a fourth float alpha unless it is told not to.
    return page.samplesperpixel > SAMPLES[page.photometric] + (alpha and not (kind == "f" and page.parent.is_shaped))


def palette(page: Any) -> np.ndarray:
    """Return a page's palette in 16 bits. Many writers put 8 into the upper or the lower half of each entry."""
    table = page.colormap.T.astype(np.uint16)
    return table * 257 if table.max() < 256 else table if (table & 255).any() else (table >> 8) * 257


def shown(page: Any, values: np.ndarray, top: float) -> np.ndarray:
    """Convert (..., samples) to grey or RGB, and then any alpha that is yet to be applied. ``top`` is white."""
    count = SAMPLES[page.photometric]
    colours, alpha = values[..., :count], values[..., count : count + has_alpha(page)]
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = palette(page)[colours[..., 0].astype(np.intp)]
        alpha = alpha.astype(np.uint16) * (top // (2**page.bitspersample - 1))
    elif page.photometric == PHOTOMETRIC.MINISWHITE:
        colours = _inverted(colours, page.bitspersample)
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        light = (top - colours[..., :3]) * np.divide(top - colours[..., 3:], top, dtype=np.float32)
        colours = (light if values.dtype.kind == "f" else np.round(light)).astype(values.dtype)
    if not has_alpha(page):
        return colours
    if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA:  # the colours are already multiplied by it
        return (colours if values.dtype.kind == "f" else np.minimum(colours, alpha)) + (top - alpha)
    return np.concatenate([colours, alpha], axis=-1)


def _inverted(grey: np.ndarray, bits: int) -> np.ndarray:
    """Swap black and white: the ends of an integer's range, or a float's 0 and 1."""
    if grey.dtype.kind == "f":
        return 1 - grey
    return 2**bits - 1 - grey if grey.dtype.kind == "u" else ~grey
