"""The default denoiser on each kind of noise, against BM3D and BM4D. Both sides use all cores."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from warnings import catch_warnings

import bm3d
import bm4d
import numpy as np
from nilearn.datasets import load_mni152_template
from PIL import Image
from scipy import special
from skimage import data
from threadpoolctl import threadpool_limits

import featcore as fc
from benchmarks.common import Folders, table, timed
from benchmarks.restoring import noisy, psnr

_HELD_OUT = 20
"""The last photos of the folder. Settings were chosen on the first hundred."""


def run(folders: Folders) -> bool:
    paths = sorted(folders.photos.glob("*.png"))[-_HELD_OUT:] if folders.photos else []
    photos = [_grey(path) for path in paths] or [data.camera()[::2, ::2].astype(np.float32)]
    named = {path.stem: [_grey(path)] for path in sorted(folders.denoising.glob("*.png"))} if folders.denoising else {}
    fc.denoise(noisy(photos[0], 25, 0))  # which compiles the kernels
    with threadpool_limits(2), catch_warnings(action="ignore", category=fc.FeatcoreWarning):
        return all([_white(photos, named), _clean(photos), _poisson(photos), _rician(), _camera(folders.camera)])


def _grey(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("F"))


def _scored(way: Callable[[np.ndarray], np.ndarray], given: list[np.ndarray], truths: list[np.ndarray]) -> np.ndarray:
    """Return the seconds and the PSNR for each image, as two rows."""
    results = [timed(partial(way, each)) for each in given]
    return np.transpose(
        [(seconds, psnr(found, truth)) for (seconds, found), truth in zip(results, truths, strict=True)]
    )


def _white(photos: list[np.ndarray], named: dict[str, list[np.ndarray]]) -> bool:
    columns = "BM3D", "Default", "Noise estimated", "Its worst loss", "Fast", "Seconds: BM3D, default, fast"
    row, reached = table("White noise: mean PSNR in dB", "Images", "σ", *columns), []
    cases = [(f"{len(photos)} photos", photos, sigma) for sigma in (15, 25, 50)]
    for name, images, sigma in [*cases, *((name, images, 25) for name, images in named.items())]:
        given = [noisy(image, sigma, seed) for seed, image in enumerate(images)]
        ways = partial(bm3d.bm3d, sigma_psd=sigma), partial(fc.denoise, sigma=sigma), fc.denoise
        peer, ours, blind, fast = (
            _scored(way, given, images) for way in (*ways, partial(fc.denoise, sigma=sigma, recipe="fast"))
        )
        quality = [each[1].mean() for each in (peer, ours, blind)] + [(ours[1] - blind[1]).max(), fast[1].mean()]
        seconds = ", ".join(f"{each[0].mean():.2f}" for each in (peer, ours, fast))
        row(name, sigma, *(f"{each:.2f}" for each in quality), seconds)
        reached.append(quality[1] > quality[0] + 0.1 and quality[2] > quality[1] - 0.1)
        reached.append(ours[0].sum() < peer[0].sum() / 2)
    return all(reached)


def _clean(photos: list[np.ndarray]) -> bool:
    found = _scored(fc.denoise, photos, photos)[1]
    row = table("Clean photos, with no argument: PSNR against themselves", "Median", "Least")
    row(f"{np.median(found):.1f}", f"{found.min():.1f}")
    return bool(np.median(found) > 40)


def _bm3d_of_counts(image: np.ndarray, gain: float) -> np.ndarray:
    """Apply Anscombe's transform with the true gain, and the closed form of its unbiased inverse."""
    D = np.maximum(bm3d.bm3d(2 * np.sqrt(image / gain + 3 / 8), 1), 2 * np.sqrt(3 / 8))
    root = np.sqrt(3 / 2)
    return gain * (D**2 / 4 + root / (4 * D) - 11 / (8 * D**2) + 5 * root / (8 * D**3) - 1 / 8)


def _poisson(photos: list[np.ndarray]) -> bool:
    row, gains = table("Photon counts: mean PSNR in dB", "Peak", "BM3D, true transform", "Default, gain unknown"), []
    photos = [255 * photo / photo.max() for photo in photos]
    for peak in (2, 20, 200):
        gain = 255 / peak
        given = [gain * np.random.default_rng(seed).poisson(photo / gain) for seed, photo in enumerate(photos)]
        peer, ours = (
            _scored(way, given, photos)[1].mean() for way in (partial(_bm3d_of_counts, gain=gain), fc.denoise)
        )
        row(peak, f"{peer:.2f}", f"{ours:.2f}")
        gains.append(ours - peer)
    return min(gains) > 0


def _bm4d_of_magnitudes(volume: np.ndarray, sigma: float) -> np.ndarray:
    """Denoise with the true σ, and invert the Rician mean."""
    levels = np.linspace(0, 100, 4_001)
    means = np.sqrt(np.pi / 2) * special.hyp1f1(-0.5, 1, -(levels**2) / 2)
    return sigma * np.interp(bm4d.bm4d(volume, sigma) / sigma, means, levels)


def _rician() -> bool:
    columns = "BM4D, true σ", "Default, σ unknown", "In the head: BM4D, default", "Air ÷ σ: BM4D, default", "Seconds"
    row, reached = table("A Rician MRI volume: PSNR in dB", "σ", *columns), []
    volume = np.asarray(load_mni152_template(resolution=1).dataobj, np.float32)[115:187, 90:162, 60:108]
    volume = 255 * volume / volume.max()
    head = volume > 0
    for sigma in (8, 20):
        given = np.hypot(noisy(volume, sigma, 0), noisy(0 * volume, sigma, 1))
        seconds, found = zip(
            *(timed(partial(way, given)) for way in (partial(_bm4d_of_magnitudes, sigma=sigma), fc.denoise)),
            strict=True,
        )
        peer, ours = (psnr(each, volume) for each in found)
        pairs = (
            [psnr(each[head], volume[head]) for each in found],
            [each[~head].mean() / sigma for each in found],
            seconds,
        )
        row(sigma, f"{peer:.2f}", f"{ours:.2f}", *(f"{first:.2f}, {second:.2f}" for first, second in pairs))
        reached.append(ours > peer and found[1][~head].mean() < 0.1 * sigma)
    return all(reached)


def _camera(folder: Path | None) -> bool:
    if folder is None:
        return True
    row, scores = table("Real photos, with no argument: PSNR in dB", "Photo", "Noisy", "Default", "Fast", "Seconds"), []
    for path in sorted(folder.glob("*_real.png")):
        given, truth = (
            np.asarray(Image.open(each).convert("RGB")) for each in (path, str(path).replace("_real", "_mean"))
        )
        seconds, found = timed(partial(fc.denoise, given))
        results = given, found, fc.denoise(given, recipe="fast")
        scores.append([*(psnr(each, truth.astype(np.float32)) for each in results), seconds])
        row(path.stem, *(f"{each:.2f}" for each in scores[-1]))
    row("mean", *(f"{each:.2f}" for each in np.mean(scores, axis=0)))
    return bool(np.mean(scores, axis=0)[1] > 36.3)
