"""What is particular to deblurring a file: its point spread function (PSF), which may be a file too."""

import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from featcore._images import Lengths, PatchSolver, TiledImage, checked_psf, deblur_tiled, whole, without_alpha
from featpipe._commands.images.image_array import ImageArray
from featpipe._commands.images.image_files import lone_image
from featpipe._commands.images.patch_axes import check_same_turn, fitted_patches, on_patch_axes
from featpipe._data import StoredArray


@dataclass(frozen=True, eq=False)
class Psf:
    values: np.ndarray
    stored: StoredArray | None = None
    has_colours: bool = False  # as its last axis

    @classmethod
    def of(cls, given: Any) -> Self:
        """Take an array, or read a picture or an array from a path."""
        if not isinstance(given, str | os.PathLike):
            return cls(checked_psf(given))
        pixels = ImageArray(stored := lone_image(given, "psf must be one picture or array file"), None)
        values = np.ma.filled(pixels[whole(pixels.shape)].astype(np.float64), np.nan)
        if stored.kind != "photo":
            return cls(checked_psf(values), stored)
        if has_colours := pixels.axis == values.ndim - 1:
            values = values[..., :-1] * values[..., -1:] if pixels.has_alpha else values
            if not (has_colours := bool(np.ptp(values, axis=-1).any())):
                values = values[..., 0]
        return cls(checked_psf(values), stored, has_colours)

    def for_image(self, image: ImageArray) -> np.ndarray:
        if self.stored:
            check_same_turn(image.stored, self.stored, "PSF")
        if not self.has_colours:
            return on_patch_axes(self.values, image.stored, image.axis)
        if image.axis is None or image.shape[image.axis] - image.has_alpha != self.values.shape[-1]:
            return self.values.mean(axis=-1)
        values = self.values.reshape((1,) * (len(image.shape) - self.values.ndim) + self.values.shape)
        if image.has_alpha:
            values = np.concatenate([values, values.mean(axis=-1, keepdims=True)], axis=-1)
        return np.moveaxis(values, -1, image.axis)


@dataclass(frozen=True, eq=False)
class FileDeblurrer:
    psf: Psf
    sigma: Any
    model: Any
    patch_size: Lengths | None
    recipe: str

    def __call__(self, image: ImageArray, out: Any, solver: PatchSolver) -> dict[str, Any]:
        model, size = fitted_patches(image.stored, image.axis, self.model, self.patch_size)
        is_declared = image.has_alpha and image.stored.kind == "photo"
        tiled = TiledImage.of(image, image.axis, solver.threads)
        tiled, remark = without_alpha(tiled, image.has_alpha, self.sigma, is_declared=is_declared)
        _, sigmas = deblur_tiled(tiled, self.psf.for_image(image), self.sigma, model, size, self.recipe, out, solver)
        return {"sigma": sigmas.tolist(), "warning": remark}
