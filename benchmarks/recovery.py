"""Recovering planted dictionaries: that of Aharon, Elad and Bruckstein (2006), and one for the top-k autoencoder."""

from functools import partial
from typing import Any

import numpy as np

import featcore as fc
from benchmarks.common import Folders, table, timed
from tests.oracles import n_found, planted, planted_parts

_UPDATES: dict[str, dict[str, Any]] = {
    "constrained (default)": {},
    "K-SVD": {"update": "ksvd"},
    "MOD, full batch": {"update": "ridge", "batch_size": "full"},
    "K-SVD, no replacement": {"update": "ksvd", "replace_atoms": False},
    "MOD, full batch, no replacement": {"update": "ridge", "batch_size": "full", "replace_atoms": False},
}


def _mean_found(snr: float, arguments: dict[str, Any]) -> float:
    learner = fc.DictionaryLearning(50, coder=fc.OMP(3), max_epochs=80, random_state=0, **arguments)
    draws = (planted(seed, snr=snr) for seed in range(100, 110))
    return float(np.mean([n_found(atoms, learner.fit(X).components_) for X, atoms in draws]))


def _top_k(seed: int, revive: bool) -> tuple[float, float]:
    X, atoms = planted_parts(seed, 200_000)
    learner = fc.SparseAutoencoder(len(atoms), penalty="topk", k=4, revive=revive, random_state=0, n_jobs=1)
    seconds, _ = timed(partial(learner.fit, X))
    return ((atoms @ learner.components_.T).max(axis=1) > 0.95).mean(), seconds


def run(folders: Folders) -> bool:
    row = table("Recovery", "Update", "20 dB", "10 dB")
    found = {name: [_mean_found(snr, arguments) for snr in (20, 10)] for name, arguments in _UPDATES.items()}
    for name, counts in found.items():
        row(name, *counts)
    right = min(found["constrained (default)"]) >= 49
    row = table("Recovery by the top-k autoencoder", "Revival", "Mean found", "Least found", "Seconds")
    for revive in (True, False):
        shares, seconds = np.transpose([_top_k(seed, revive) for seed in range(100, 105)])
        row("on" if revive else "off", f"{shares.mean():.1%}", f"{shares.min():.1%}", f"{np.median(seconds):.1f}")
        right &= not revive or shares.min() >= 0.9
    return right
