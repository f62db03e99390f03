"""What is particular to denoising a file: finding its noise first, and a map of σ in another file."""

from dataclasses import dataclass
from typing import Any

from featcore._images import (
    ChannelAxis,
    Lengths,
    Noise,
    PatchSolver,
    TiledImage,
    denoise_tiled,
    noise_in,
    units_remark,
    without_alpha,
)
from featpipe._commands.images.image_array import ImageArray
from featpipe._commands.images.patch_axes import fitted_patches
from featpipe._data import StoredArray


@dataclass(frozen=True)
class FileDenoiser:
    sigma: Any  # numbers, an array, or the `StoredArray` of a map
    noise: str | Noise
    model: Any
    patch_size: Lengths | None
    recipe: str

    def estimate(self, stored: StoredArray, channel_axis: ChannelAxis, threads: int) -> tuple[str, Noise]:
        """Find a file's noise. Returns its path too."""
        with ImageArray(stored, channel_axis, limited=False).unpacked() as image:
            size = fitted_patches(stored, image.axis, self.model, self.patch_size)[1]
            return stored.path, noise_in(self._tiled(image, threads)[0], None, self.noise, size)

    def __call__(self, image: ImageArray, out: Any, solver: PatchSolver) -> dict[str, Any]:
        model, size = fitted_patches(image.stored, image.axis, self.model, self.patch_size)
        tiled, remark = self._tiled(image, solver.threads)
        sigma = (
            ImageArray(self.sigma, image.axis if len(self.sigma.shape) == len(image.shape) else None, limited=False)
            if self._has_map
            else self.sigma
        )
        noise = noise_in(tiled, sigma, self.noise, size)
        denoise_tiled(tiled, noise, model, size, self.recipe, out, solver)
        remarks = " ".join(filter(None, [remark, units_remark(tiled, noise)]))
        return {"sigma": noise.sigma.tolist(), "noise": str(noise), "warning": remarks}

    @property
    def _has_map(self) -> bool:
        return isinstance(self.sigma, StoredArray)

    def _tiled(self, image: ImageArray, threads: int) -> tuple[TiledImage, str | None]:
        is_declared = image.has_alpha and image.stored.kind == "photo"
        tiled = TiledImage.of(image, image.axis, threads)
        return without_alpha(tiled, image.has_alpha, self.sigma, self.noise, is_declared)
