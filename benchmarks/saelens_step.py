"""Print SAELens's seconds for a row of a top-k training step, at two batch sizes. It runs in SAELens's own Python."""

import sys
import time

import numpy as np
import torch
from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.training.sae_trainer import SAETrainer


def seconds_a_row(rows: torch.Tensor, n_units: int, k: int, batch: int) -> float:
    sae = TopKTrainingSAE(TopKTrainingSAEConfig(d_in=rows.shape[1], d_sae=n_units, k=k))
    trainer = SAETrainer(SAETrainerConfig(len(rows), batch, lr_end=3e-5), sae, iter(()))
    times = []
    for some in rows.split(batch)[:12]:
        began = time.perf_counter()
        trainer.step(some)
        times.append(time.perf_counter() - began)
    return float(np.median(times[1:])) / batch


if __name__ == "__main__":
    torch.set_num_threads(1)
    given = torch.from_numpy(np.load(sys.argv[1]))
    print(*(seconds_a_row(given, int(sys.argv[2]), int(sys.argv[3]), batch) for batch in (256, 4_096)))
