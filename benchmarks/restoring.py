"""The recipes that only code patches, against Elad and Aharon's table and SPAMS; and the memory of a large photo."""

import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import spams
from PIL import Image
from scipy import sparse
from skimage import data

import featcore as fc
import featpipe
from benchmarks.common import Folders, peak_mib, table, timed
from featcore._images import PatchSolver, TiledImage, denoise_tiled, noise_in

_SIGMAS, _DRAWS = (15, 25, 50), 5

_LARGE = 6_144, 8_192

_PAPER = {
    "barbara": [(31.63, 32.37), (28.65, 29.60), (24.75, 25.47)],
    "house": [(33.49, 34.32), (31.03, 32.15), (27.41, 27.95)],
}
"""Table I of Elad and Aharon (2006), at each σ: the fixed DCT, and atoms learned from the noisy image."""


def run(folders: Folders) -> bool:
    paths = sorted(folders.denoising.glob("*.png")) if folders.denoising else []
    images = {path.stem: np.asarray(Image.open(path).convert("F")) for path in paths}
    images = images or {"camera": data.camera().astype(np.float32)}
    return all([_quality(images), _speed(images), _memory()])


def psnr(found: np.ndarray, truth: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.square(found - truth, dtype=np.float64).mean()))


def noisy(image: np.ndarray, sigma: float, seed: int) -> np.ndarray:
    return image + sigma * np.random.default_rng(seed).standard_normal(image.shape, np.float32)


def _quality(images: dict[str, np.ndarray]) -> bool:
    columns = "DCT, the paper's recipe", "The paper", "Fast", "The paper, adaptive"
    row, off, gains = table("Denoising: PSNR in dB", "Image", "σ", *columns), [], []
    for name, image in images.items():
        for sigma, (fixed, adaptive) in zip(_SIGMAS, _PAPER.get(name, [(np.nan, np.nan)] * 3), strict=True):
            draws = [noisy(image, sigma, seed) for seed in range(_DRAWS)]
            ways = partial(fc.denoise, model="dct", recipe="paper"), partial(fc.denoise, recipe="fast")
            dct, fast = (np.mean([psnr(way(each, sigma), image) for each in draws]) for way in ways)
            row(name, sigma, *(f"{each:.2f}" for each in (dct, fixed, fast, adaptive)))
            off.append(abs(dct - fixed))
            gains.append(fast - adaptive)
    print(f"\nThe DCT is at most {max(off):.3f} dB from the paper. Fast gains {np.mean(gains):.3f} dB on average.")
    return not (max(off) > 0.15 or np.mean(gains) < 0.15 or min(gains) < -0.1)


class _Spams(PatchSolver):
    """The same patches, first atoms, batches and stopping rules. All but the sparse coding is shared."""

    def learn(self, rows: np.ndarray, start: np.ndarray, coder: fc.OMP, epochs: int, batch: int) -> np.ndarray:
        options = {"mode": 4, "lambda1": coder.tol, "batchsize": batch, "iter": round(epochs * len(rows) / batch)}
        return spams.trainDL(rows.T, D=np.asfortranarray(start.T), numThreads=1, verbose=False, **options).T

    def coding(self, atoms: np.ndarray, coder: fc.OMP) -> Callable[[np.ndarray], sparse.csr_array]:
        D = np.asfortranarray(atoms.T)
        return lambda rows: spams.omp(rows.T, D, L=coder.n_nonzero, eps=coder.tol, lambda1=0.0, numThreads=1).T


def _speed(images: dict[str, np.ndarray]) -> bool:
    row = table("The fast recipe at σ 25: seconds and dB", "Image", "Atoms", "featcore", "On SPAMS", "Ratio")
    ratios = []
    for name, image in images.items():
        for model in (None, "dct"):

            def once(solver: PatchSolver, image: np.ndarray = image, model: str | None = model) -> tuple[float, float]:
                tiled = TiledImage.of(noisy(image, 25, 0), None, 1)
                noise = noise_in(tiled, 25, "white", None)
                seconds, found = timed(lambda: denoise_tiled(tiled, noise, model, None, "fast", None, solver))
                return seconds, psnr(found, image)

            ours, theirs = (min(once(kind(0, 1)) for _ in range(7)) for kind in (PatchSolver, _Spams))
            assert abs(ours[1] - theirs[1]) < 0.3, "the two must do the same work"
            cells = (f"{seconds:.2f} s, {quality:.2f}" for seconds, quality in (ours, theirs))
            row(name, model or "learned", *cells, f"{theirs[0] / ours[0]:.1f}×")
            ratios += [] if model else [theirs[0] / ours[0]]
    return min(ratios) >= 2


def _memory() -> bool:
    row = table(
        "A large noisy PNG, on all cores", "Image", "Recipe", "Seconds", "Peak MiB", "Noisy, dB", "Denoised, dB"
    )
    peaks = []
    grey, colour = data.camera(), data.astronaut()
    for photo, shape, recipe in [
        (grey, (3_072, 4_096), "default"),
        (grey, _LARGE, "default"),
        (grey, _LARGE, "fast"),
        (colour, _LARGE, "default"),
    ]:
        image = np.pad(photo, [(0, shape[0] - 512), (0, shape[1] - 512), (0, 0)][: photo.ndim], "symmetric")
        given = np.clip(np.rint(noisy(image, 25, 0)), 0, 255).astype(np.uint8)
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            Image.fromarray(given).save(f"{folder}/in.png", compress_level=0)
            seconds, peak = pool.submit(_denoise_file, folder, recipe).result()
            found = np.asarray(Image.open(f"{folder}/out.png"))
        row(
            "×".join(map(str, image.shape)),
            recipe,
            f"{seconds:.0f}",
            f"{peak:.0f}",
            *(f"{psnr(each, image.astype(np.float32)):.1f}" for each in (given, found)),
        )
        peaks.append(peak)
    return max(peaks) <= 2_048


def _denoise_file(folder: str, recipe: Any) -> tuple[float, float]:
    return timed(partial(featpipe.denoise, f"{folder}/in.png", f"{folder}/out.png", recipe=recipe))[0], peak_mib()
