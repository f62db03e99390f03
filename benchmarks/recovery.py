"""Recovering the planted dictionary of Aharon, Elad and Bruckstein (2006): mean atoms found of 50, in ten draws."""

from pathlib import Path
from typing import Any

import numpy as np

import featcore as fc
from benchmarks.common import table
from tests.oracles import n_found, planted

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


def run(photos: Path | None) -> bool:
    row = table("Recovery", "Update", "20 dB", "10 dB")
    found = {name: [_mean_found(snr, arguments) for snr in (20, 10)] for name, arguments in _UPDATES.items()}
    for name, counts in found.items():
        row(name, *counts)
    return min(found["constrained (default)"]) >= 49
