"""ICA beside FastICA and picard, each with its defaults, on one thread: the Amari distance, and the time."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from picard import picard
from scipy.io import wavfile
from sklearn.decomposition import FastICA

import featcore as fc
from benchmarks.common import Folders, headlines, table, timed
from tests.oracles import amari, mixture

_SEEDS = range(3)
_VOICES = 4


def _picard(X: np.ndarray, seed: int) -> np.ndarray:
    whitening, rotation, _ = picard(X.T, random_state=seed)
    return np.asarray(rotation @ whitening)


_TOOLS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "featcore": lambda X, seed: fc.ICA(random_state=seed, n_jobs=1).fit(X).components_,
    "FastICA": lambda X, seed: FastICA(random_state=seed).fit(X).components_,
    "picard": _picard,
}


def _speech(folder: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The recordings, shuffled and joined into a few tracks, under a Gaussian mixing."""
    r, files = np.random.default_rng(seed), sorted(folder.glob("*.wav"))
    groups = np.array_split(r.permutation(len(files)), _VOICES)
    tracks = [np.concatenate([wavfile.read(files[number])[1] for number in group]) for group in groups]
    sources = np.transpose([track[: min(map(len, tracks))] / track.std() for track in tracks])
    mixing = r.standard_normal((_VOICES, _VOICES))
    return sources @ mixing.T, mixing


def _planted(n_flat: int, dtype: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    X, mixing, _ = mixture(seed, 200_000, 64 - n_flat, n_flat)
    return X.astype(dtype), mixing


def _cases(speech: Path | None) -> Iterator[tuple[str, Callable[[int], tuple[np.ndarray, np.ndarray]]]]:
    if speech:
        yield f"{_VOICES} tracks of speech", partial(_speech, speech)
    for dtype in ("float32", "float64"):
        yield f"64 Laplace, {dtype}", partial(_planted, 0, dtype)
        yield f"32 Laplace and 32 uniform, {dtype}", partial(_planted, 32, dtype)


def run(folders: Folders) -> bool:
    row, right = table("ICA", "Sources", *(f"{name}: {what}" for what in ("Amari", "s") for name in _TOOLS)), True
    for label, draw in _cases(folders.speech):
        found = np.empty((len(_SEEDS), len(_TOOLS), 2))
        for seed in _SEEDS:
            X, mixing = draw(seed)
            for number, tool in enumerate(_TOOLS.values()):
                with warnings.catch_warnings(action="ignore"):
                    seconds, unmixing = timed(partial(tool, X, seed))
                found[seed, number] = amari(unmixing, mixing), seconds
        distances, times = found.mean(axis=0).T
        row(label, *(f"{distance:.5f}" for distance in distances), *(f"{seconds:.2f}" for seconds in times))
        if label == "64 Laplace, float32":
            headlines.append(("ICA, 200,000×64", "FastICA", times[1] / times[0]))
        right &= bool(distances[0] <= 1.1 * distances[1:].min())
    return right
