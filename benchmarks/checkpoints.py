"""What checkpoints cost a run, and how much work a kill could lose."""

import tempfile
import time
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from distributed import Client

import featpipe
from benchmarks.common import N_ATOMS, Folders, patches, table
from featflows._demo import sample_photos
from featpipe._cluster import cluster
from featpipe._resume import Checkpoints, checkpoints

_TURNS = 4


def _with_checkpoints(settings: featpipe.Settings, client: Client) -> tuple[float, float, float]:
    """The run's seconds, those in which a checkpoint was being written, and the longest time between two."""
    spans, save = [], checkpoints.save_checkpoint

    def timed_save(location: str, value: Any) -> None:
        began = time.monotonic()
        save(location, value)
        spans.append((began, time.monotonic()))

    with mock.patch.object(checkpoints, "save_checkpoint", timed_save):
        seconds = featpipe.run(settings, client, fresh=True)["seconds"]["total"]
    return seconds, sum(end - began for began, end in spans), max(b[1] - a[1] for a, b in pairwise(spans))


def _without(settings: featpipe.Settings, client: Client) -> float:
    with mock.patch.object(Checkpoints, "offer", lambda self, name, value, then=None: then and then()):
        return featpipe.run(settings, client, fresh=True)["seconds"]["total"]


def run(folders: Folders) -> bool:
    row, right = (
        table(
            "Checkpoints",
            "Job",
            "Seconds",
            "Without",
            "Ratio",
            "Spread without",
            "Share spent writing",
            "Longest gap, s",
        ),
        True,
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(workers=2) as workers,
        warnings.catch_warnings(action="ignore"),
    ):
        np.save(rows := Path(folder) / "rows.npy", patches(folders.photos)[0])
        photos, omp = folders.photos or sample_photos(), {"method": "omp", "n_nonzero": 10}
        small, large = ({"n_components": count, "max_epochs": 1} for count in (N_ATOMS, 2_048))
        topk = {"method": "autoencoder", "penalty": "topk", "k": 10, **small}
        jobs: dict[str, dict[str, Any]] = {
            "2 million 8×8 patches, 256 atoms": {"patches": {"count": 2_000_000}, "learner": small, "coder": omp},
            "200,000 16×16 patches, 2,048 atoms": {
                "patches": {"size": 16, "count": 200_000},
                "learner": large,
                "coder": omp,
            },
            "a million rows, top-k autoencoder": {"source": rows, "learner": topk},
        }
        for name, job in jobs.items():
            settings = featpipe.Settings(**{"source": photos, "output": Path(folder) / "out", "whitening": {}, **job})
            turns, plain = [], []
            for turn in range(2 * _TURNS):  # with, without, without, with: neither always comes first
                if turn % 4 in (0, 3):
                    turns.append(_with_checkpoints(settings, workers.client))
                else:
                    plain.append(_without(settings, workers.client))
            (seconds, writing, _), gap = min(turns), max(turn[2] for turn in turns)
            spread = max(plain) / min(plain) - 1
            cells = f"{seconds:.1f}", f"{min(plain):.1f}", f"{seconds / min(plain):.3f}", f"{spread:.0%}"
            row(name, *cells, f"{writing / seconds:.1%}", f"{gap:.1f}")
            right &= writing < 0.05 * seconds
    return right
