"""Inpainting against scikit-image's biharmonic, deblurring against the best Wiener filter, MRI against zero filling.

The photos are the central 256×256 of scikit-image's, and of any PNGs in ``--denoising``. The last five PNGs of
``--photos`` join them. Seconds are CPU time on one thread.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator
from skimage import color, data
from skimage.restoration import inpaint_biharmonic, wiener

import featcore as fc
from benchmarks.common import Folders, table

_INPAINTED = {"barbara": 34.7, "house": 38.7}

Images = dict[str, np.ndarray]


def run(folders: Folders) -> bool:
    whole = _read(sorted(folders.denoising.glob("*.png")) if folders.denoising else [])
    samples = {"camera": data.camera(), "astronaut": 255 * color.rgb2gray(data.astronaut()), "moon": data.moon()}
    others = _read(sorted(folders.photos.glob("*.png"))[-5:] if folders.photos else [])
    photos = {name: _centre(image) for name, image in (samples | whole | others).items()}
    return all([_half_missing(whole), _inpainting(photos), _volume(), _deblurring(photos), _mri(photos)])


def _read(paths: list[Path]) -> Images:
    return {path.stem: np.asarray(Image.open(path).convert("F"), np.float64) for path in paths}


def _centre(image: np.ndarray) -> np.ndarray:
    return image[tuple(slice(max(length // 2 - 128, 0), length // 2 + 128) for length in image.shape)].astype(float)


def _psnr(found: np.ndarray, truth: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.square(found - truth).mean()))


def _cpu(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.process_time()
    found = work()
    return time.process_time() - start, found


def _gains(title: str, peer: str) -> Callable[[str, list[tuple[float, float, float]]], np.ndarray]:
    """Start a table. Its function takes each image's seconds, our PSNR and the peer's, and returns the gains."""
    row = table(f"{title}: PSNR in dB", "Case", "featcore", peer, "Mean gain", "Least", "Most", "Seconds")

    def add(name: str, results: list[tuple[float, float, float]]) -> np.ndarray:
        seconds, ours, theirs = np.transpose(results)
        gains = ours - theirs
        spread = (f"{each:+.2f}" for each in (gains.mean(), gains.min(), gains.max()))
        row(name, f"{ours.mean():.2f}", f"{theirs.mean():.2f}", *spread, f"{seconds.mean():.1f}")
        return gains

    return add


def _inpainted(image: np.ndarray, mask: np.ndarray) -> tuple[float, float, float]:
    seconds, found = _cpu(partial(fc.inpaint, image * mask, mask, n_jobs=1))
    return seconds, _psnr(found, image), _psnr(inpaint_biharmonic(image * mask, ~mask), image)


def _random(share: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda at: np.random.default_rng(0).random(at.shape[1:]) >= share


def _half_missing(images: Images) -> bool:
    add, reached = _gains("Inpainting half of the pixels of whole images", "Biharmonic"), []
    for name, image in images.items():
        add(name, [result := _inpainted(image, _random(0.5)(np.indices(image.shape)))])
        reached.append(result[1] >= _INPAINTED.get(name, 0))
    return all(reached)


def _inpainting(photos: Images) -> bool:
    masks = {f"{share:.0%} at random": _random(share) for share in (0.5, 0.75, 0.9, 0.99)} | {
        "every other row": lambda at: at[0] % 2 == 0,
        "all but 1 of 2×2": lambda at: (at % 2 == 0).all(axis=0),
        "all but 1 of 3×3": lambda at: (at % 3 == 0).all(axis=0),
        "a chequerboard of 8×8 blocks": lambda at: (at // 8).sum(axis=0) % 2 == 0,
    }
    add = _gains(f"Inpainting {len(photos)} photos", "Biharmonic")
    least = [
        add(name, [_inpainted(image, mask(np.indices(image.shape))) for image in photos.values()]).min()
        for name, mask in masks.items()
    ]
    return bool(min(least) > -0.3)


def _volume() -> bool:
    scan = nibabel.load(Path(nibabel.__file__).parent / "tests" / "data" / "anatomical.nii").get_fdata()[
        4:28, 8:32, :24
    ]
    masks = {f"{share:.0%} at random": _random(share) for share in (0.5, 0.9)} | {
        "every other slice": lambda at: at[2] % 2 == 0,
        "all but 1 of 2×2×2": lambda at: (at % 2 == 0).all(axis=0),
    }
    add, scan = _gains("Inpainting 24×24×24 of nibabel's anatomical MRI", "Biharmonic"), 255 * scan / scan.max()
    return bool(
        min(add(name, [_inpainted(scan, mask(np.indices(scan.shape)))])[0] for name, mask in masks.items()) > -0.3
    )


def _deblurring(photos: Images) -> bool:
    gaussian = np.exp(-np.square(np.indices((15, 15)) - 7).sum(axis=0) / (2 * 1.6**2))
    along, shake = np.linspace(0, 1, 400), np.zeros((17, 17))
    np.add.at(shake, (np.rint(8 + 6 * np.sin(5 * along)).astype(int), np.rint(1 + 14 * along**1.5).astype(int)), 1)
    cases = {
        "Gaussian of 1.6, σ 2": (gaussian, 2),
        "9×9 box, σ 0.56": (np.ones((9, 9)), 0.56),
        "17×17 shake, σ 2.55": (shake, 2.55),
        "17×17 shake, σ 7.65": (shake, 7.65),
    }
    add, means = _gains(f"Deblurring {len(photos)} photos, σ estimated", "Best Wiener filter"), []
    for name, (psf, sigma) in cases.items():
        for how, is_cut in (("wrapped round", False), ("from outside the frame", True)):
            results = [_deblurred(image, psf / psf.sum(), sigma, is_cut) for image in photos.values()]
            means.append(add(f"{name}, {how}", results).mean())
    return bool(np.mean(means[::2]) >= 2)  # the rows where both see the same image


def _deblurred(image: np.ndarray, psf: np.ndarray, sigma: float, is_cut: bool) -> tuple[float, float, float]:
    """The Wiener filter always sees the whole periodic image, and is tuned on the truth. featcore may see a cut."""
    blurred = ndimage.convolve(image, psf, mode="wrap") + np.random.default_rng(0).normal(0, sigma, image.shape)
    frame = np.s_[10:-10, 10:-10] if is_cut else np.s_[:, :]
    filtered = (wiener(blurred, psf, balance, clip=False)[frame] for balance in np.geomspace(1e-5, 3, 30))
    seconds, found = _cpu(partial(fc.deblur, blurred[frame], psf, n_jobs=1))
    return seconds, _psnr(found, image[frame]), max(_psnr(each, image[frame]) for each in filtered)


def _mri(photos: Images) -> bool:
    add, means = _gains(f"A quarter of k-space of {len(photos)} photos, σ estimated", "Zero filling"), []
    for name, axes, sigma in (("points", 2, 0), ("points", 2, 5), ("lines", 1, 1)):
        means.append(add(f"{name}, σ {sigma}", [_sampled(image, axes, sigma) for image in photos.values()]).mean())
    return bool(min(means) >= 3)


def _sampled(image: np.ndarray, n_axes: int, sigma: float) -> tuple[float, float, float]:
    """Sample the centre of k-space fully, and the rest the more thinly the farther out, along one axis or two."""
    random = np.random.default_rng(0)
    radii = np.linalg.norm(np.meshgrid(*map(fft.fftfreq, image.shape[:n_axes]), indexing="ij"), axis=0)
    ranks = random.random(radii.shape) * (radii + 0.02) ** n_axes * (radii > 0.04)
    kept = np.broadcast_to((ranks <= np.quantile(ranks, 0.25)).reshape(len(image), -1), image.shape)

    def zero_filled(samples: np.ndarray) -> np.ndarray:
        spectrum = np.zeros(image.shape, complex)
        spectrum[kept] = samples
        return fft.ifft2(spectrum, norm="ortho")

    operator = LinearOperator(
        (kept.sum(), image.size),
        lambda x: fft.fft2(x.reshape(image.shape), norm="ortho")[kept],
        zero_filled,
        dtype=complex,
    )
    samples = operator @ image.ravel() + random.normal(0, sigma, (kept.sum(), 2)) @ [1, 1j]
    seconds, found = _cpu(partial(fc.restore, samples, operator, image.shape, n_jobs=1))
    return seconds, _psnr(found, image), _psnr(np.abs(zero_filled(samples)), image)
